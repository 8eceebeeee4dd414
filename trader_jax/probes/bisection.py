from trader_jax.probes.large_models import bisect_subsets  # noqa: F401  # TEMP
