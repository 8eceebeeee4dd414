"""Text classifiers: their common interface, our JAX networks, and the importing and wrapping of users' models."""
