from trader_jax.probes.masking import ConfidenceFn as Judge  # noqa: F401  # TEMP
