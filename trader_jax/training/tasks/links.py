# TEMP: delete this file.
# ruff: noqa
from trader_jax.training.tasks.losses import LinkFunction as Link, Sigmoid, Softmax
