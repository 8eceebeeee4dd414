# TEMP
from trader_jax.models.wrap.huggingface.pretrained import *  # noqa: F403
