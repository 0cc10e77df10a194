"""The search: one coordinator that remembers, and steps that do not."""
