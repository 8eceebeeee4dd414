# TEMP: this whole file.
from trader_jax.storage.tables import *  # noqa: F403
