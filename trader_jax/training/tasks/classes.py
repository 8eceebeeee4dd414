# TEMP: delete this file.
# ruff: noqa
from trader_jax.training.tasks.single_label import SingleLabelTask as Classes
