"""The command line: its entry point, its flags, and the cache of compiled programs."""
