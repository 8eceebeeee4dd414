"""The experiments of the TRADER and overinterpretation papers. They register their own tasks by name."""
