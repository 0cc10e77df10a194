"""A user's own Python function or adapter."""
