"""One file for each kind of cause. Each registers its check with `register_check`."""
