"""Classifying texts and pairs by a benchmark's rules, as the study does for GLUE."""

import re

import numpy as np

from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.stats.scores import pair_scores
from trader_jax.training.tasks.classes import Classes
from trader_jax.training.tasks.labelling import beside
from trader_jax.training.tasks.regression import Regression, side_features
from trader_jax.training.tasks.task import Outcomes, Scores, Task

# The text's column, the pair's, and the metric.
GLUE_TASKS = {
    "cola": ("sentence", None, "matthews"),
    "sst2": ("sentence", None, "accuracy"),
    "mrpc": ("sentence1", "sentence2", "f1"),
    "stsb": ("sentence1", "sentence2", "spearman"),
    "qqp": ("question1", "question2", "f1"),
    "mnli": ("premise", "hypothesis", "accuracy"),
    "qnli": ("question", "sentence", "accuracy"),
    "rte": ("sentence1", "sentence2", "accuracy"),
}


class BenchmarkClasses(Classes):
    """Adds Matthews's correlation, and the precision, recall and F1 of the positive class."""

    floor = "one class for all"
    benchmark = True

    def __init__(self, metric: str = "accuracy"):
        self.metric = metric

    @property
    def positive(self) -> int:
        """The second class in the source's order, unless its name is the negation of the first's."""
        return 0 if len(self.labels) == 2 and re.match(r"(?i)no[nt]?[\s_-]", self.labels[1]) else 1

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return pair_scores(outcomes[:, 0], outcomes[:, 1], self.positive)

    def remarks(self) -> list[str]:
        return [f"Precision, recall and F1 are those of the class {self.labels[self.positive]!r}."]

    def scores(self, outcomes: Outcomes, rows: Dataset, name: str | None = None) -> Scores:
        return Task.scores(self, outcomes, rows, name)

    def tuning_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        return Task.tuning_score(self, model, network, rows, corpus)

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return max(np.unique(targets), key=lambda label: self.main_score(beside(targets, label)))

    def baseline_outcomes(self, model: TextModel, train: Dataset, test: Dataset) -> Outcomes:
        from sklearn.linear_model import LogisticRegression

        known, new = side_features(train, test)
        linear = LogisticRegression(C=10, max_iter=300).fit(known, self.targets(model, train))
        return beside(self.targets(model, test), linear.predict(new))


def glue_task(name: str) -> Task:
    metric = GLUE_TASKS[name][2]
    return Regression() if metric == Regression.metric else BenchmarkClasses(metric)
