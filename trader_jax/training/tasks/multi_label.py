"""Multi-label classification: any number of labels for each text, with a threshold for each label."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit, logit

from trader_jax.config.audit import TaskOptions
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import joint_resampler
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.reference.ngrams import fit_ngrams
from trader_jax.training.fitting import validation_score
from trader_jax.training.tasks.labelling import Labelling, beside
from trader_jax.training.tasks.links import Sigmoid
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.task import Confidence, Outcomes
from trader_jax.training.tasks.thresholds import best_thresholds, decide, label_scores


def _label_odds(network: TableModel, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    logits = network(batch.ids, batch.lengths, keep, replacement)
    return jnp.take_along_axis(logits, batch.labels[:, None], axis=1)[:, 0]


class MultiLabel(Labelling):
    """Scored by micro-F1. A subset has to keep the probability of the text's likeliest label."""

    link = Sigmoid()
    metric, floor = "micro_f1", "the commonest labels"

    def spell(self, model: Model, decided: np.ndarray) -> list[str]:
        return ["|".join(model.labels[label] for label in np.flatnonzero(marks)) for marks in decided]

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        shares = targets.mean(axis=0)
        answers = [(shares >= share).astype(np.int32) for share in np.unique(shares)]
        return max(answers, key=lambda answer: self.main_score(beside(targets, answer)))

    def linear_answers(self, model: Model, train: Sequence[Dataset], test: Dataset) -> np.ndarray:
        """One regression for each label, with thresholds tuned on a tenth of the rows, which it is not fitted to."""
        texts, marks = self.pooled(model, train)
        resampler = joint_resampler(train)
        parts = resampler.split(np.zeros(len(texts)), [0.9, 0.1], seed=0)
        fitting = np.flatnonzero(parts == 0)
        tuning = np.flatnonzero(parts == 1)
        linear = fit_ngrams([texts[row] for row in fitting], marks[fitting], len(model.labels), resampler.take(fitting))
        thresholds = best_thresholds(expit(linear.logits([texts[row] for row in tuning])), marks[tuning])
        return decide(expit(linear.logits(test.texts)), thresholds).astype(np.int32)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return label_scores(outcomes[:, 0], outcomes[:, 1])

    def main_score(self, outcomes: Outcomes) -> float:
        # scikit-learn's own would take seconds over a bootstrap.
        return float(2 * (outcomes[:, 0] & outcomes[:, 1]).sum() / max(outcomes.sum(), 1))

    def tuning_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        return validation_score(network, corpus, link=self.link)

    def tuned(self, model: TextModel, validation: Dataset) -> TextModel:
        thresholds = best_thresholds(model.probabilities(validation.texts), self.targets(model, validation))
        return dataclasses.replace(model, thresholds=thresholds)

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        likeliest = self.answers([model.classifier], corpus, replacement, 1).argmax(axis=-1)
        return Confidence(
            jax.tree_util.Partial(_label_odds, model.classifier, replacement),
            corpus.relabelled(likeliest),
            logit(options.threshold),
            "probability",
            [model.labels[label] for label in likeliest.tolist()],
            expit,
        )
