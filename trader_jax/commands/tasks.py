# TEMP: delete this file.
# ruff: noqa
from trader_jax.training.tasks.task import TASKS, task_of
