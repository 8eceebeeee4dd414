from trader_jax.probes.large_models import grow_subsets  # noqa: F401  # TEMP
