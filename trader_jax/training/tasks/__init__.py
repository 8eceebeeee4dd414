"""Tasks: the labels, loss, confidence and metrics of each kind of problem. Start with `task.py`."""
