"""Every task, by the name that `--system` and saved models know it under."""

import functools
from collections.abc import Callable

from trader_jax.models.model import Model
from trader_jax.papers.overinterpretation.duplicates import Duplicates
from trader_jax.papers.overinterpretation.pair_search import PairSearch
from trader_jax.papers.overinterpretation.search import CodeSearch
from trader_jax.papers.overinterpretation.summary import Summarization
from trader_jax.training.tasks.classes import Classes
from trader_jax.training.tasks.multi_label import MultiLabel
from trader_jax.training.tasks.regression import Regression
from trader_jax.training.tasks.task import Task

TASKS: dict[str, Callable[[], Task]] = {
    "classifier": Classes,
    "multi_label": MultiLabel,
    "regressor": Regression,
    **{name: functools.partial(CodeSearch, name) for name in ("deepcs", "codebert")},
    "codebert_pair": functools.partial(PairSearch, "codebert_pair"),
    **{name: functools.partial(Summarization, name) for name in ("transformer_summary", "codenn")},
    **{name: functools.partial(Duplicates, name) for name in ("hindbr", "dwen")},
}


def task_of(model: Model) -> Task:
    return TASKS[model.task_name]().of(model)
