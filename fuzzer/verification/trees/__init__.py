"""Proofs about tree ensembles, as their own libraries compute them.

Each library's trees are read directly. Proofs need the exact base margin, and each split's rule for
missing values, which treelite gets wrong for `zero_as_missing`.
"""
