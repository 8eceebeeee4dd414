"""Repairing a model. Start at `pipeline.repair`; the default method is in `methods/auto.py`."""
