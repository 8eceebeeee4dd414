from trader_jax.repairs.outcome import RemedyTrial  # noqa: F401  # TEMP
