"""Neural networks: lowering, bounds, attack and branching. docs/networks.md gives the methods."""
