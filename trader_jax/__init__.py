"""trader-jax: check, repair and audit text models.

Names load on first use, so importing the package is quick and leaves JAX untouched.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

_HOMES = {
    "UserError": "errors",
    "Architecture": "models.networks.rnn",
    "Cell": "models.networks.cells",
    "RNNClassifier": "models.networks.rnn",
    "init_network": "models.networks.rnn",
    "Batch": "data.corpus",
    "Corpus": "data.corpus",
    "trace": "diagnosis.traces",
    "fit_machines": "diagnosis.machines",
    "divergence": "diagnosis.divergence",
    "faulty_dimensions": "diagnosis.divergence",
    "diagnose": "diagnosis.analysis",
    "divergence_loss": "repairs.regulation",
    "regulate": "repairs.regulation",
    "mask_tokens": "probes.masking",
    "sis_collection": "probes.sis",
    "fast_sis": "probes.sis",
    "search_subsets": "probes.search",
    "run": "commands.catalogue",
    "train": "commands.train",
    "check": "commands.check",
    "repair": "commands.repair",
    "audit": "commands.audit",
    "explain": "commands.explain",
    "wrap": "models.wrap",
    "Result": "commands.result",
    "load_model": "storage.opening",
    "save_model": "storage.saved_models",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
