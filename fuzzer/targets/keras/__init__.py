"""Keras 2 and 3, on any of its backends."""
