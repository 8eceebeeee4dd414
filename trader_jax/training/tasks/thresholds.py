# TEMP: delete this file.
# ruff: noqa
from trader_jax.training.tasks.selection import best_thresholds, label_scores, apply_thresholds as decide
