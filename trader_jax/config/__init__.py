"""Each command's config class. Its fields are the command's flags."""

import importlib
from typing import Any

from trader_jax.config.base import Config
from trader_jax.config.commands import (
    AuditConfig,
    CheckConfig,
    CompareConfig,
    DemoConfig,
    DiagnoseConfig,
    ExplainConfig,
    ExportConfig,
    ImportConfig,
    InspectConfig,
    PredictConfig,
    RepairConfig,
    TrainConfig,
)

__all__ = [
    "AuditConfig",
    "CheckConfig",
    "CompareConfig",
    "Config",
    "DemoConfig",
    "DiagnoseConfig",
    "ExplainConfig",
    "ExportConfig",
    "ImportConfig",
    "InspectConfig",
    "PredictConfig",
    "RepairConfig",
    "TrainConfig",
]


def __getattr__(name: str) -> Any:
    """The papers' commands define their own configs, such as `StudyConfig`."""
    if not name.startswith("__") and name in (papers := importlib.import_module("trader_jax.papers.config")).__all__:
        return getattr(papers, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
