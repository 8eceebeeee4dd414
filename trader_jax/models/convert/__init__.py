"""Models of other frameworks, rebuilt from their weights."""
