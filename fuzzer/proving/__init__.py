"""Answer the question that `verify` is asked: its verdict, extremes and violating ranges."""
