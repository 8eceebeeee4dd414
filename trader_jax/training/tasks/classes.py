"""Classification: one class for each text or pair of texts."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from scipy.special import expit, logit

from trader_jax.config.audit import TaskOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import joint_resampler, resampler_of
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.probes.search import class_odds
from trader_jax.reference.ngrams import fit_ngrams
from trader_jax.stats.intervals import Interval
from trader_jax.stats.scores import confusion, macro_f1, min_recall, scores
from trader_jax.training.fitting import validation_score
from trader_jax.training.tasks.labelling import Labelling, is_right
from trader_jax.training.tasks.links import Softmax
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.task import Confidence, Outcomes, Scores, Task


class Classes(Labelling):
    """Scored by accuracy. A subset has to keep the predicted class's probability."""

    link = Softmax()
    metric, floor = "accuracy", "the commonest class"

    def spell(self, model: Model, decided: np.ndarray) -> list[str]:
        return [model.labels[number] for number in decided.tolist()]

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets).argmax())

    def linear_answers(self, model: Model, train: Sequence[Dataset], test: Dataset) -> np.ndarray:
        linear = fit_ngrams(*self.pooled(model, train), len(model.labels), joint_resampler(train))
        return linear.logits(test.texts).argmax(axis=1)

    def optimizing(self, goal: str) -> Labelling:
        return self if goal == "accuracy" else BalancedClasses(goal)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return scores(outcomes[:, 0], outcomes[:, 1])

    def tuning_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        return validation_score(network, corpus)

    def scores(self, outcomes: Outcomes, rows: Dataset, name: str | None = None) -> Scores:
        accuracy = resampler_of(rows).proportion(is_right(outcomes))
        matrix = confusion(outcomes[:, 0], outcomes[:, 1], len(self.labels)).tolist()
        return Scores(*accuracy, self.metrics(outcomes), matrix, name)

    def gain(self, before: Outcomes, after: Outcomes, rows: Dataset) -> Interval:
        return resampler_of(rows).accuracy_gain(is_right(before), is_right(after))

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        network = model.classifier
        predicted = self.answers([network], corpus, replacement, 1).argmax(axis=-1)
        scorer = network.scorer(network.table[...].mean(axis=0) if replacement is None else replacement)
        return Confidence(
            jax.tree_util.Partial(class_odds, scorer),
            corpus.relabelled(predicted),
            logit(options.threshold),
            "probability",
            self.spell(model, predicted),
            expit,
            scorer.recurrence(),
        )


class BalancedClasses(Classes):
    """Scored by `macro_f1` or `min_recall`, with intervals from a bootstrap."""

    def __init__(self, metric: str):
        self.metric = metric

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        labels, answers = outcomes.T
        return scores(labels, answers) | {"min_recall": min_recall(labels, answers)}

    def main_score(self, outcomes: Outcomes) -> float:
        labels, answers = outcomes.T
        return min_recall(labels, answers) if self.metric == "min_recall" else macro_f1(labels, answers)

    def scores(self, outcomes: Outcomes, rows: Dataset, name: str | None = None) -> Scores:
        matrix = super().scores(outcomes, rows).confusion
        return dataclasses.replace(Task.scores(self, outcomes, rows, name), confusion=matrix)

    def gain(self, before: Outcomes, after: Outcomes, rows: Dataset) -> Interval:
        return Task.gain(self, before, after, rows)
