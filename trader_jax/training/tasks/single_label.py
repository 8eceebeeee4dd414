"""Classification with one class for each text or pair of texts.

A "sufficient subset" is a set of words that alone keeps a prediction. `outcomes` hold each row's true class at `[:,
0]`, and its predicted class at `[:, 1]`.
"""

from collections.abc import Sequence

import jax
import numpy as np
from scipy.special import expit, logit

from trader_jax.config.audit import TaskOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import joint_resampler
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.probes.search import class_odds
from trader_jax.reference.ngrams import fit_ngrams
from trader_jax.stats.scores import macro_f1, min_recall, scores
from trader_jax.training.tasks.losses import Softmax
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.task import TASKS, Confidence, Outcomes
from trader_jax.training.tasks.text_classification import ClassificationTask, ClassifierBaselines, texts_and_targets


@TASKS.register("classifier")
class SingleLabelTask(ClassificationTask):
    """One class for each row. A sufficient subset has to keep the predicted class's probability.

    Args:
        metric: The main metric: "accuracy", "macro_f1" or "min_recall".
    """

    link = Softmax()
    single_label = True

    def __init__(self, metric: str = "accuracy"):
        self.metric = metric

    @property
    def baselines(self) -> ClassifierBaselines:
        return SingleLabelBaselines(self)

    def label_names(self, model: Model, labels: np.ndarray) -> list[str]:
        return list(map(model.name_of, labels.tolist()))

    def with_metric(self, metric: str) -> ClassificationTask:
        return self if metric == "accuracy" else SingleLabelTask(metric)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        labels, predictions = outcomes.T
        metrics = scores(labels, predictions)
        if self.metric != "accuracy":
            metrics["min_recall"] = min_recall(labels, predictions)
        return metrics

    def main_score(self, outcomes: Outcomes) -> float:
        if self.metric == "min_recall":
            return min_recall(*outcomes.T)
        if self.metric == "macro_f1":
            return macro_f1(*outcomes.T)
        return super().main_score(outcomes)

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        network = model.classifier
        predicted = self.answers([network], corpus, replacement, beam=1).argmax(axis=-1)
        if replacement is None:
            replacement = network.table[...].mean(axis=0)
        scorer = network.scorer(replacement)
        return Confidence(
            judge=jax.tree_util.Partial(class_odds, scorer),
            corpus=corpus.relabelled(predicted),
            threshold=logit(options.kept_probability),
            meaning="probability",
            answers=self.label_names(model, predicted),
            unit=expit,
            recurrence=scorer.recurrence(),
        )


class SingleLabelBaselines(ClassifierBaselines):
    floor_name = "the commonest class"

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets).argmax())

    def linear_answers(self, model: Model, train: Sequence[Dataset], test: Dataset) -> np.ndarray:
        texts, targets = texts_and_targets(self.task, model, train)
        linear = fit_ngrams(texts, targets, len(model.labels), joint_resampler(train))
        return linear.logits(test.texts).argmax(axis=1)
