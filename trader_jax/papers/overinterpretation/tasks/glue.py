"""GLUE's tasks, and classification with GLUE's metrics.

`outcomes` hold each row's true class at `[:, 0]`, and its predicted class at `[:, 1]`.
"""

import re

import numpy as np

from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.stats.scores import pair_scores
from trader_jax.training.tasks.regression import RegressionTask, pair_tfidf_features
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.single_label import SingleLabelBaselines, SingleLabelTask
from trader_jax.training.tasks.task import Outcomes, Task, TrainingRecipe
from trader_jax.training.tasks.text_classification import ClassifierBaselines, ClassifierRecipe

# For each task: the column of the text, the column of the second text, and the main metric.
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


class GlueTask(SingleLabelTask):
    """Single-label classification that also reports Matthews's correlation, and the positive class's F1."""

    # As for the study's other tasks, the test rows stay as given and every score is bootstrapped.
    classifies_texts = False

    @property
    def recipe(self) -> TrainingRecipe:
        return GlueRecipe(self)

    @property
    def baselines(self) -> ClassifierBaselines:
        return GlueBaselines(self)

    @property
    def positive_class(self) -> int:
        """The second class, unless its name is a negation such as "not_duplicate"."""
        if len(self.labels) == 2 and re.match(r"(?i)no[nt]?[\s_-]", self.labels[1]):
            return 0
        return 1

    @property
    def notes(self) -> list[str]:
        return [f"Precision, recall and F1 are those of the class {self.labels[self.positive_class]!r}."]

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return pair_scores(outcomes[:, 0], outcomes[:, 1], self.positive_class)


class GlueRecipe(ClassifierRecipe):
    def validation_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        """The main metric alone, without the term for macro-F1 that other classifiers add."""
        return TrainingRecipe.validation_score(self, model, network, rows, corpus)


class GlueBaselines(SingleLabelBaselines):
    floor_name = "one class for all"

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        """The class with the best main metric. For F1, that need not be the commonest."""
        return max(np.unique(targets), key=lambda label: self.task.main_score(stack_outcomes(targets, label)))

    def baseline_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        from sklearn.linear_model import LogisticRegression

        train_features, test_features = pair_tfidf_features(train, test)
        linear = LogisticRegression(C=10, max_iter=300).fit(train_features, self.task.targets(model, train))
        return stack_outcomes(self.task.targets(model, test), linear.predict(test_features))


def glue_task(name: str) -> Task:
    """The task for a name in `GLUE_TASKS`."""
    _, _, metric = GLUE_TASKS[name]
    return RegressionTask() if metric == RegressionTask.metric else GlueTask(metric)
