# TEMP: this whole file.
from trader_jax.storage.owned_files import *  # noqa: F403
