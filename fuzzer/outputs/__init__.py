"""What outputs mean, and when two differ. `run`, `verify` and `certify` share this reading."""
