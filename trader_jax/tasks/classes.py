"""Classification: one class for each text or pair of texts."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from scipy.special import expit, logit

from trader_jax.config.audit import TaskOptions
from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.networks.table import TableModel
from trader_jax.probes.search import class_odds
from trader_jax.stats.intervals import Interval, paired_gain, proportion
from trader_jax.stats.scores import confusion, min_recall, pair_scores, scores
from trader_jax.tasks.fitting import validation_score
from trader_jax.tasks.labelling import Labelling, Probabilities, is_right
from trader_jax.tasks.links import Softmax
from trader_jax.tasks.masked import Replacement
from trader_jax.tasks.ngrams import fit_ngrams
from trader_jax.tasks.task import Confidence, Outcomes, Scores, Task
from trader_jax.training.corpus import Corpus


class Classes(Labelling):
    """Scored by accuracy. A subset has to keep the predicted class's probability."""

    link = Softmax()
    metric, floor = "accuracy", "the commonest class"

    def decide(self, model: Model, probabilities: Probabilities) -> np.ndarray:
        return probabilities.argmax(axis=-1)

    def spell(self, model: Model, decided: np.ndarray) -> list[str]:
        return [model.labels[number] for number in decided.tolist()]

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets).argmax())

    def linear_answers(self, model: Model, train: Sequence[Dataset], test: Dataset) -> np.ndarray:
        return fit_ngrams(*self.pooled(model, train), len(model.labels)).logits(test.texts).argmax(axis=1)

    def optimizing(self, goal: str) -> Labelling:
        return self if goal == "accuracy" else BalancedClasses(goal)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return scores(outcomes[:, 0], outcomes[:, 1])

    def tuning_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        return validation_score(network, corpus)

    def scored(self, outcomes: Outcomes, name: str | None = None) -> Scores:
        accuracy = proportion(int(is_right(outcomes).sum()), len(outcomes))
        matrix = confusion(outcomes[:, 0], outcomes[:, 1], len(self.labels)).tolist()
        return Scores(*accuracy, self.metrics(outcomes), matrix, name)

    def gain(self, before: Outcomes, after: Outcomes, rows: Dataset) -> Interval:
        return paired_gain(is_right(before), is_right(after), rows.fingerprints)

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
        quick = pair_scores(labels, answers)
        return {"accuracy": quick["accuracy"], "macro_f1": quick["macro_f1"], "min_recall": min_recall(labels, answers)}

    def scored(self, outcomes: Outcomes, name: str | None = None) -> Scores:
        return dataclasses.replace(Task.scored(self, outcomes, name), confusion=super().scored(outcomes).confusion)

    def gain(self, before: Outcomes, after: Outcomes, rows: Dataset) -> Interval:
        return Task.gain(self, before, after, rows)
