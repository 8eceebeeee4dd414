"""One file for each kind of cause. `base` is their interface, and `registry` runs them."""
