"""Finds the causes of a model's errors. `analysis.analyze_errors` runs the checks in `causes/`."""
