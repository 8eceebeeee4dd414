"""The candidates of `auto`: the ways in which a model of the user's own architecture can be had."""
