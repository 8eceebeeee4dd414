"""Infers the tokens, padding and output format of `encode`, a user's function from texts to network arguments."""
