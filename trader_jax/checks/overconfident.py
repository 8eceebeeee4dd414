# TEMP: the whole file.
from trader_jax.checks.causes.overconfident import calibration_error  # noqa: F401
