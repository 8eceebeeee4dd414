"""Regression: a number for each text or pair of texts."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import stats

from trader_jax.config.audit import TaskOptions
from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.data.dataset import Dataset, Label
from trader_jax.data.labelling import unlabelled_dataset
from trader_jax.data.table import Source
from trader_jax.data.tokenizer import PAIR_MARK, split_words
from trader_jax.errors import UserError
from trader_jax.models.building import Built, ModelSpec, cut_to
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.reference.baselines import tfidf_features
from trader_jax.training.tasks.labelling import beside, text_columns, text_dataset
from trader_jax.training.tasks.masked import Replacement, Seen, shown_outputs, weighted_mean
from trader_jax.training.tasks.task import Answers, Confidence, Outcomes, Predictions, Task


def squared_error(model: TableModel, batch: Batch, seen: Seen) -> Float[Array, ""]:
    values = model.read(seen.vectors, batch.ids, batch.lengths, seen.drop)[:, 0]
    return weighted_mean((values - batch.labels) ** 2, batch.weights)


def _closeness(network: TableModel, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    """Minus the distance to the label, which here is the model's own value on the full text."""
    return -jnp.abs(network(batch.ids, batch.lengths, keep, replacement)[:, 0] - batch.labels)


def side_features(train: Dataset, test: Dataset) -> tuple:
    """The TF-IDF weights of each text, or of both texts of a pair."""
    known, new = ([text.split(PAIR_MARK) for text in rows.texts] for rows in (train, test))
    return tfidf_features(known, new, split_words)


class Regression(Task):
    """Scored by rank correlation. A subset has to keep the model's value within a tolerance."""

    metric, floor, baseline = "spearman", "one value for all", "TF-IDF with ridge regression"
    loss = staticmethod(squared_error)
    benchmark = True

    def dataset(self, source: Source, columns: ColumnOptions) -> Dataset:
        return text_dataset(source, columns, numbers=True)

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> Built:
        if not model_spec.pretrained:
            raise UserError("--system=regressor fine-tunes a transformer. Name one with --model.")
        model = cut_to(model_spec.pretrained(("value",)), model_spec.shape.max_length)
        # Starting at the mean spares the steps that it would take to get there.
        bias = getattr(getattr(model.classifier, "head", None), "bias", None)
        if bias is not None and not model.record.trained:
            bias[...] += self.targets(model, train).mean()
        return Built(model)

    def targets(self, model: Model, rows: Dataset) -> np.ndarray:
        if len(model.labels) > 1:
            raise UserError(f"The model gives {len(model.labels)} numbers for a text, so it can only predict.")
        return np.array([_number(label) for label in rows.labels], np.float32)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        return np.mean([shown_outputs(network, replacement, corpus)[:, 0] for network in networks], axis=0)

    def in_words(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return [f"{value:.3g}" for value in answers]

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return beside(self.targets(model, rows), answers)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        """A constant answer has no correlation, and counts as zero."""
        if not (np.ptp(outcomes, axis=0) > 1e-6).all():
            return {"pearson": 0.0, "spearman": 0.0}
        return {"pearson": float(stats.pearsonr(*outcomes.T)[0]), "spearman": float(stats.spearmanr(*outcomes.T)[0])}

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        return beside(self.targets(model, test), np.zeros(()))

    def baseline_outcomes(self, model: TextModel, train: Dataset, test: Dataset) -> Outcomes:
        from sklearn.linear_model import Ridge

        known, new = side_features(train, test)
        return beside(self.targets(model, test), Ridge().fit(known, self.targets(model, train)).predict(new))

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        values = self.answers([model.classifier], corpus, replacement, 1)
        return Confidence(
            jax.tree_util.Partial(_closeness, model.classifier, replacement),
            corpus.relabelled(values),
            -(options.tolerance or 0.25 * float(values.std())),
            "distance from the full text's value",
            self.in_words(model, rows, values),
            abs,
        )

    def predict(self, model: Model, source: Source, columns: ColumnOptions, beam: int) -> Predictions:
        """`prediction` is the first output. A model with several also gets a column for each."""
        rows = unlabelled_dataset(source, columns)
        outputs = model.probabilities(rows.texts).T.tolist()
        each = {f"prediction_{name}": values for name, values in zip(model.labels, outputs, strict=True)}
        return Predictions(
            rows, {**text_columns(rows, columns), "prediction": outputs[0], **(each if outputs[1:] else {})}
        )


def _number(label: Label) -> float:
    try:
        value = float(str(label))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"The model gives a number, and the label {label!r} is none.")
    return value
