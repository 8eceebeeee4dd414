from trader_jax.repairs.methods.trader import ARTIFACT_EPSILON, ARTIFACT_STEPS  # noqa: F401  # TEMP
