"""Formats results as an HTML report and as a short text summary."""
