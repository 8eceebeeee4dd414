"""Ways to make a model better, and their controls."""
