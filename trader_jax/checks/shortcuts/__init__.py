"""The search for shortcuts, which `check` and `audit` share. `finder.find_shortcuts` is its entry point."""
