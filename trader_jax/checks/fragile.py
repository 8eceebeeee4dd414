# TEMP: the whole file.
from trader_jax.checks.causes.fragile import EDITS  # noqa: F401
