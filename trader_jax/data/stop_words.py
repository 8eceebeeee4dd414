# TEMP: this whole file.
from trader_jax.data.words import *  # noqa: F403
