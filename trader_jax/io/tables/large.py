"""Kept for data/examples.py."""

Stored = str
