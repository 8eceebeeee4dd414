"""trader-jax: check, repair and audit text models.

Names load on first use, so importing the package is quick and leaves JAX untouched.
"""

import importlib
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "UserError": "errors",
    "Architecture": "networks.rnn",
    "Cell": "networks.cells",
    "RNNClassifier": "networks.rnn",
    "init_network": "networks.rnn",
    "Batch": "training.corpus",
    "Corpus": "training.corpus",
    "trace": "diagnosis.traces",
    "fit_machines": "diagnosis.machines",
    "divergence": "diagnosis.divergence",
    "faulty_dimensions": "diagnosis.divergence",
    "diagnose": "diagnosis.analysis",
    "divergence_loss": "remedies.regulation",
    "regulate": "remedies.regulation",
    "mask_tokens": "probes.masking",
    "sis_collection": "probes.sis",
    "fast_sis": "probes.sis",
    "search_subsets": "probes.search",
    "run": "verbs",
    "train": "verbs",
    "check": "verbs",
    "repair": "verbs",
    "audit": "verbs",
    "explain": "verbs",
    "wrap": "io.wrapping",
    "Result": "jobs.result",
    "load_model": "io.opening",
    "save_model": "io.saved_models",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
