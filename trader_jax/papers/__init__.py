"""The experiments of the two papers. They register their own tasks, which the core looks up by name."""
