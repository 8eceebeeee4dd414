# TEMP: this whole file.
from trader_jax.storage.older_formats import *  # noqa: F403
