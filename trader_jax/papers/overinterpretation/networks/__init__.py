"""The six systems' networks."""
