# TEMP: delete this file.
# ruff: noqa
from trader_jax.training.tasks.losses import CrossEntropy, class_loss, cross_entropy, link_for
