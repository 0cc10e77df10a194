"""Repairs of a model that gives NaN at full precision."""
