"""Runs users' Flax, Keras, PyTorch and scikit-learn models. A module is imported only when `tj.wrap` needs it."""
