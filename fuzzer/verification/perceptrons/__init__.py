"""Proofs about scikit-learn's linear models and MLPs, alone or at the end of a pipeline.

A linear model is a perceptron without hidden layers. Each column adds its own term to the first
layer, so a linear bound is minimised column by column, and is exact on categories and gaps.
"""
