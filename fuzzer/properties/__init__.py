"""Conditions and properties, parsed to one formula type."""
