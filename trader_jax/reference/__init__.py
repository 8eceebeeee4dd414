"""Simple models of the same rows, which a model is compared with."""
