"""The overinterpretation study: how little of its input does a model need? Start with `study.py`."""
