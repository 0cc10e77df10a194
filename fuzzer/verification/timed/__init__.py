"""A zone-based model checker for UPPAAL's networks of timed automata."""
