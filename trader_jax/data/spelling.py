# TEMP: this whole file.
from trader_jax.data.tokenizer import *  # noqa: F403
