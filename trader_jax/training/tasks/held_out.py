# TEMP: delete this file.
# ruff: noqa
from trader_jax.training.tasks.selection import MACRO_WEIGHT, held_out_scores, selection_score as merit_of
