"""The two papers' own experiments. Only the edge imports them."""
