"""A campaign's life: create, open, search, merge, bundle, and compare with a baseline."""
