# TEMP: delete this file.
# ruff: noqa
from trader_jax.training.tasks.text_classification import ClassificationTask as Labelling, text_columns, text_dataset
from trader_jax.training.tasks.scoring import stack_outcomes as beside, is_correct as is_right
