"""TRADER's trace divergence analysis: which state dimensions set a network's mistakes apart from its right answers."""
