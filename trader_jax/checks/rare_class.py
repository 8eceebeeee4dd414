# TEMP: the whole file.
from trader_jax.checks.causes.rare_class import rare_classes  # noqa: F401
