# TEMP: this whole file.
from trader_jax.data.vectors import *  # noqa: F403
