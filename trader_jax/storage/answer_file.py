# TEMP: this whole file.
from trader_jax.storage.function_answers import *  # noqa: F403
