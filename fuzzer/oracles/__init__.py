"""Provers behind one protocol."""
