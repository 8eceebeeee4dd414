"""Each system's task, and GLUE's."""

import dataclasses
from pathlib import Path

from trader_jax.config import StudyConfig
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.networks.system import System
from trader_jax.systems.duplicates import Duplicates
from trader_jax.systems.search import CodeSearch
from trader_jax.systems.sentences import Classes, Values
from trader_jax.systems.summary import Summarization
from trader_jax.systems.task import Task

_TASKS: dict[str, type[Task]] = {
    "deepcs": CodeSearch,
    "codebert": CodeSearch,
    "transformer_summary": Summarization,
    "codenn": Summarization,
    "hindbr": Duplicates,
    "dwen": Duplicates,
    "classifier": Classes,
    "regressor": Values,
}
# The text's column, the pair's, and the metric.
_GLUE = {
    "cola": ("sentence", None, "matthews"),
    "sst2": ("sentence", None, "accuracy"),
    "mrpc": ("sentence1", "sentence2", "f1"),
    "stsb": ("sentence1", "sentence2", "spearman"),
    "qqp": ("question1", "question2", "f1"),
    "mnli": ("premise", "hypothesis", "accuracy"),
    "qnli": ("question", "sentence", "accuracy"),
    "rte": ("sentence1", "sentence2", "accuracy"),
}


def task_named(system: str | None) -> Task:
    return _TASKS[system or "classifier"]()


def is_classifier(model: TextModel) -> bool:
    """Whether it gives a class for a text or a pair, which is what `diagnose`, `repair` and the suspects are for."""
    return not (isinstance(model.classifier, System) or model.is_regression)


def task_of(model: TextModel) -> Task:
    if isinstance(model.classifier, System):
        return task_named(model.classifier.architecture.system)
    return Values() if model.is_regression else Classes()


def glue_task(config: StudyConfig, name: str) -> tuple[Task, StudyConfig]:
    """`--data` is GLUE's name on the hub, or a folder that holds `glue_NAME` for each task."""
    text, pair, metric = _GLUE[name]
    system = "regressor" if name == "stsb" else "classifier"
    task = task_named(system)
    task.metric = metric
    data = f"{config.data}:{name}" if config.data.startswith("hf:") else str(Path(config.data) / f"glue_{name}")
    return task, dataclasses.replace(config, data=data, system=system, text_column=text, pair_column=pair)
