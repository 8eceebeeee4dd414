"""Models: texts go in, and answers come out."""
