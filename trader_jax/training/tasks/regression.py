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
from trader_jax.data.labelling import text_dataset, unlabelled_dataset
from trader_jax.data.table import SplitTables
from trader_jax.data.tokenizer import PAIR_MARK, split_words
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec, NewModel, with_max_length
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.reference.baselines import tfidf_features
from trader_jax.training.tasks.masked import MaskedInput, Replacement, masked_outputs, weighted_mean
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.task import (
    TASKS,
    Answers,
    Baselines,
    Confidence,
    Outcomes,
    Predictions,
    Task,
    TaskIO,
    TrainingRecipe,
)
from trader_jax.training.tasks.text_classification import text_columns

# Without `--tolerance`, masking words may move a prediction by this many standard deviations of all predictions.
DEFAULT_TOLERANCE = 0.25


def squared_error(model: TableModel, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
    values = model.read(inputs.vectors, batch.ids, batch.lengths, inputs.drop)[:, 0]
    return weighted_mean((values - batch.labels) ** 2, batch.weights)


@TASKS.register("regressor")
class RegressionTask(Task):
    """Predicts one number for each text, and is scored by rank correlation.

    In an audit, a subset of a text's words is sufficient if it keeps the model's value within a tolerance.
    """

    metric = "spearman"
    loss = staticmethod(squared_error)

    @property
    def io(self) -> TaskIO:
        return RegressionIO(self)

    @property
    def recipe(self) -> TrainingRecipe:
        return RegressionRecipe(self)

    @property
    def baselines(self) -> Baselines:
        return RegressionBaselines(self)

    def targets(self, model: Model, rows: Dataset) -> np.ndarray:
        if len(model.labels) > 1:
            raise UserError(f"The model gives {len(model.labels)} numbers for a text, so it can only predict.")
        return np.array([_parse_number(label) for label in rows.labels], np.float32)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        return np.mean([masked_outputs(network, replacement, corpus)[:, 0] for network in networks], axis=0)

    def format_answers(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return [f"{value:.3g}" for value in answers]

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return stack_outcomes(self.targets(model, rows), answers)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        # The correlation with a constant is undefined, and counts as zero.
        if not (np.ptp(outcomes, axis=0) > 1e-6).all():
            return {"pearson": 0.0, "spearman": 0.0}
        return {"pearson": float(stats.pearsonr(*outcomes.T)[0]), "spearman": float(stats.spearmanr(*outcomes.T)[0])}

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        """What an audit maximises while it masks words: minus the distance to the full text's prediction."""
        values = self.answers([model.classifier], corpus, replacement, beam=1)
        tolerance = options.tolerance or DEFAULT_TOLERANCE * float(values.std())
        return Confidence(
            judge=jax.tree_util.Partial(_minus_distance, model.classifier, replacement),
            corpus=corpus.relabelled(values),
            threshold=-tolerance,
            meaning="distance from the full text's value",
            answers=self.format_answers(model, rows, values),
            unit=abs,
        )


class RegressionIO(TaskIO):
    def dataset(self, source: SplitTables, columns: ColumnOptions) -> Dataset:
        return text_dataset(source, columns, numbers=True)

    def predict(self, model: Model, source: SplitTables, columns: ColumnOptions, beam: int) -> Predictions:
        """`prediction` is the first output. A model with several outputs also gets a column for each."""
        rows = unlabelled_dataset(source, columns)
        outputs = model.probabilities(rows.texts).T.tolist()
        table = text_columns(rows, columns)
        table["prediction"] = outputs[0]
        if len(outputs) > 1:
            for name, values in zip(model.labels, outputs, strict=True):
                table[f"prediction_{name}"] = values
        return Predictions(rows, table)


class RegressionRecipe(TrainingRecipe):
    def new_model(self, model_spec: ModelSpec, train: Dataset) -> NewModel:
        if not model_spec.pretrained:
            raise UserError("--system=regressor fine-tunes a transformer. Name one with --model.")
        model = with_max_length(model_spec.pretrained(("value",)), model_spec.shape.max_length)
        # A new head starts at the mean target, which saves the steps that it would take to get there.
        bias = getattr(getattr(model.classifier, "head", None), "bias", None)
        if bias is not None and not model.record.trained:
            bias[...] += self.task.targets(model, train).mean()
        return NewModel(model)


class RegressionBaselines(Baselines):
    floor_name = "one value for all"
    baseline_name = "TF-IDF with ridge regression"

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        return stack_outcomes(self.task.targets(model, test), np.zeros(()))

    def baseline_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        from sklearn.linear_model import Ridge

        train_features, test_features = pair_tfidf_features(train, test)
        ridge = Ridge().fit(train_features, self.task.targets(model, train))
        return stack_outcomes(self.task.targets(model, test), ridge.predict(test_features))


def pair_tfidf_features(train: Dataset, test: Dataset) -> tuple:
    """The training and test matrices of TF-IDF weights. Each text of a pair has columns of its own."""
    train_parts = [text.split(PAIR_MARK) for text in train.texts]
    test_parts = [text.split(PAIR_MARK) for text in test.texts]
    return tfidf_features(train_parts, test_parts, split_words)


def _minus_distance(network: TableModel, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    """Minus the distance to `batch.labels`, which hold the model's values on the full texts."""
    return -jnp.abs(network(batch.ids, batch.lengths, keep, replacement)[:, 0] - batch.labels)


def _parse_number(label: Label) -> float:
    try:
        value = float(str(label))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"The model gives a number, and the label {label!r} is not one.")
    return value
