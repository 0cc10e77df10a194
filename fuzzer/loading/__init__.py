"""Turn what a user names into a model, its seeds and their domain."""
