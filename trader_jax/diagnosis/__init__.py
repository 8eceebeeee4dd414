"""TRADER's trace divergence analysis: finds the hidden-state dimensions that are linked to a network's errors."""
