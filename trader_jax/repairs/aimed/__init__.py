"""Remedies that are aimed at one cause. Each changes how a model is trained, and never the user's data."""
