# TEMP
from trader_jax.models.wrap.huggingface.native import *  # noqa: F403
