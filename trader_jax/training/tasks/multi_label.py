"""Multi-label classification: any number of labels for each text, with a threshold for each label.

A "sufficient subset" is a set of words that alone keeps a prediction. `outcomes` hold each row's true labels at `[:,
0]`, and its predicted labels at `[:, 1]`.
"""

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
from trader_jax.training.tasks.losses import Sigmoid
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.selection import apply_thresholds, best_thresholds, label_scores
from trader_jax.training.tasks.task import TASKS, Confidence, Outcomes, TrainingRecipe
from trader_jax.training.tasks.text_classification import (
    ClassificationTask,
    ClassifierBaselines,
    ClassifierRecipe,
    texts_and_targets,
)


@TASKS.register("multi_label")
class MultiLabelTask(ClassificationTask):
    """Scored by micro-F1. A sufficient subset has to keep the probability of the text's likeliest label."""

    link = Sigmoid()
    metric = "micro_f1"

    @property
    def recipe(self) -> TrainingRecipe:
        return MultiLabelRecipe(self)

    @property
    def baselines(self) -> ClassifierBaselines:
        return MultiLabelBaselines(self)

    def label_names(self, model: Model, labels: np.ndarray) -> list[str]:
        return ["|".join(model.labels[index] for index in np.flatnonzero(row)) for row in labels]

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return label_scores(outcomes[:, 0], outcomes[:, 1])

    def main_score(self, outcomes: Outcomes) -> float:
        # scikit-learn's micro-F1 would take seconds over a bootstrap.
        true_positives = (outcomes[:, 0] & outcomes[:, 1]).sum()
        return float(2 * true_positives / max(outcomes.sum(), 1))

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        likeliest = self.answers([model.classifier], corpus, replacement, beam=1).argmax(axis=-1)
        return Confidence(
            judge=jax.tree_util.Partial(_label_logit, model.classifier, replacement),
            corpus=corpus.relabelled(likeliest),
            threshold=logit(options.kept_probability),
            meaning="probability",
            answers=[model.labels[index] for index in likeliest.tolist()],
            unit=expit,
        )


class MultiLabelRecipe(ClassifierRecipe):
    def tune_thresholds(self, model: TextModel, validation: Dataset) -> TextModel:
        thresholds = best_thresholds(model.probabilities(validation.texts), self.task.targets(model, validation))
        return dataclasses.replace(model, thresholds=thresholds)


class MultiLabelBaselines(ClassifierBaselines):
    floor_name = "the commonest labels"

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        """The k most frequent labels, for the k with the best micro-F1."""
        frequencies = targets.mean(axis=0)
        candidates = [(frequencies >= cutoff).astype(np.int32) for cutoff in np.unique(frequencies)]
        return max(candidates, key=lambda labels: self.task.main_score(stack_outcomes(targets, labels)))

    def linear_answers(self, model: Model, train: Sequence[Dataset], test: Dataset) -> np.ndarray:
        """One logistic regression for each label, with thresholds tuned on a held-out tenth of the rows."""
        texts, targets = texts_and_targets(self.task, model, train)
        resampler = joint_resampler(train)
        parts = resampler.split(np.zeros(len(texts)), [0.9, 0.1], seed=0)
        fit_rows = np.flatnonzero(parts == 0)
        tuning_rows = np.flatnonzero(parts == 1)
        fit_texts = [texts[row] for row in fit_rows]
        linear = fit_ngrams(fit_texts, targets[fit_rows], len(model.labels), resampler.take(fit_rows))
        thresholds = best_thresholds(expit(linear.logits([texts[row] for row in tuning_rows])), targets[tuning_rows])
        return apply_thresholds(expit(linear.logits(test.texts)), thresholds).astype(np.int32)


def _label_logit(network: TableModel, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    """The logit of the one label that `batch.labels` names for each row."""
    logits = network(batch.ids, batch.lengths, keep, replacement)
    return jnp.take_along_axis(logits, batch.labels[:, None], axis=1)[:, 0]
