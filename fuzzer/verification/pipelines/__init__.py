"""Proofs through scikit-learn's preprocessing, in the user's own columns.

Every step that is read makes each of its features from one column, and is monotone between known
breaks. Nothing here repeats a step's arithmetic: values come from running the real steps, so their
rounding is the pipeline's own.
"""
