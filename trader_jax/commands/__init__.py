"""One file for each command. It opens what the flags name, does the work, and returns a `Result`."""
