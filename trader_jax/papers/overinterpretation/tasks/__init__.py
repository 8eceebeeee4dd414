"""The study's tasks. Each module registers its own under their values of `--system`."""
