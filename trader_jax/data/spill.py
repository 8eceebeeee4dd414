# TEMP: this whole file.
from trader_jax.data.corpus import *  # noqa: F403
