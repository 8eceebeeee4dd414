"""Settings. Each command has a config class, whose fields are its flags. A step takes only its own options."""

from trader_jax.config.audit import AuditConfig, ExplainConfig, TaskOptions
from trader_jax.config.base import Config, Settings, WorkOptions, convert, nearest, option, require
from trader_jax.config.check import CheckConfig
from trader_jax.config.data import DataOptions, DecodingOptions, InspectConfig, PredictConfig, TableOptions
from trader_jax.config.frameworks import ExportConfig, ImportConfig
from trader_jax.config.papers import GLUE, PAPER_DATASETS, PAPER_EMBEDDINGS, GridConfig, ReplayConfig, StudyConfig
from trader_jax.config.repair import (
    METHODS,
    CompareConfig,
    DemoConfig,
    DiagnoseConfig,
    DiagnosisOptions,
    MethodOptions,
    RepairConfig,
    parse_theta,
)
from trader_jax.config.training import (
    ADVERSARIAL,
    CELLS,
    SYSTEMS,
    FieldOptions,
    ModelOptions,
    SystemOptions,
    TrainConfig,
    TrainingOptions,
)

__all__ = [
    "ADVERSARIAL",
    "CELLS",
    "GLUE",
    "METHODS",
    "PAPER_DATASETS",
    "PAPER_EMBEDDINGS",
    "SYSTEMS",
    "AuditConfig",
    "CheckConfig",
    "CompareConfig",
    "Config",
    "DataOptions",
    "DecodingOptions",
    "DemoConfig",
    "DiagnoseConfig",
    "DiagnosisOptions",
    "ExplainConfig",
    "ExportConfig",
    "FieldOptions",
    "GridConfig",
    "ImportConfig",
    "InspectConfig",
    "MethodOptions",
    "ModelOptions",
    "PredictConfig",
    "RepairConfig",
    "ReplayConfig",
    "Settings",
    "StudyConfig",
    "SystemOptions",
    "TableOptions",
    "TaskOptions",
    "TrainConfig",
    "TrainingOptions",
    "WorkOptions",
    "convert",
    "nearest",
    "option",
    "parse_theta",
    "require",
]
