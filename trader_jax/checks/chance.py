# TEMP: the whole file.
from trader_jax.checks.significance import sign_test as more_wins  # noqa: F401
