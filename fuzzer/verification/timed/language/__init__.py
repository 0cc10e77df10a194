"""UPPAAL's files and language, read into a flat network of processes over integer variables."""
