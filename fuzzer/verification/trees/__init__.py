"""Proofs about tree ensembles, as their own libraries compute them."""
