"""The reference model of one check: fitted once, and shared by everything that asks what these rows can teach."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.rows import LabelledRows, ScoredOutOfScope, answers_differ
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.reference.features import TextFeatures, text_features
from trader_jax.reference.model import ReferenceModel, fit_reference
from trader_jax.runtime.progress import Progress, silent

# With fewer rows, leave-one-out answers are too few to choose the reference's settings by.
MIN_ROWS = 20


@dataclasses.dataclass(frozen=True, eq=False)
class ReferenceFit:
    """The reference model and its answers. Columns follow the labels of the model that is checked.

    Attributes:
        model: The fitted reference.
        features: Those of the training rows, then of the held-out rows, then of the out-of-scope rows.
        train_rows: The feature row of each of `CheckInputs.train`. Empty without training rows.
        held_out_rows: The same for `CheckInputs.held_out`.
        out_of_scope_rows: The same for `CheckInputs.out_of_scope`.
        held_out_classes: The labels of the held-out rows.
        on_held_out: Its probabilities for the held-out rows, none of which it has seen when it answers.
        saw_training_rows: If not, it was fitted on the held-out rows, and `on_held_out` leaves each out in turn.
    """

    model: ReferenceModel
    features: TextFeatures
    train_rows: Int[np.ndarray, " train"]
    held_out_rows: Int[np.ndarray, " rows"]
    out_of_scope_rows: Int[np.ndarray, " others"]
    held_out_classes: Int[np.ndarray, "rows *labels"]
    on_held_out: Float[np.ndarray, "rows labels"]
    saw_training_rows: bool

    @functools.cached_property
    def on_train(self) -> Float[np.ndarray, "train labels"] | None:
        """Leave-one-out probabilities for the training rows, if there are any."""
        return self.model.leave_one_out(self.train_rows) if len(self.train_rows) else None

    @functools.cached_property
    def on_out_of_scope(self) -> Float[np.ndarray, "others labels"]:
        return self.model.probabilities(self.out_of_scope_rows)

    @functools.cached_property
    def held_out_decisions(self) -> Int[np.ndarray, "rows *labels"]:
        return self.decide(self.on_held_out)

    @functools.cached_property
    def held_out_wrong(self) -> Bool[np.ndarray, " rows"]:
        return answers_differ(self.held_out_decisions, self.held_out_classes)

    @property
    def encoder_name(self) -> str | None:
        """The encoder that the reference was offered, whether or not it proved of use."""
        encoder = self.features.vectorizer.encoder
        return encoder.name if encoder else None

    def decide(self, probabilities: Float[np.ndarray, "rows labels"]) -> Int[np.ndarray, "rows *labels"]:
        """The answers that go with probabilities of the reference, or of a refit of it."""
        if self.model.multi_label:
            return (probabilities >= 0.5).astype(np.int32)
        return probabilities.argmax(axis=1)


def fit_to_rows(
    held_out: LabelledRows,
    train: LabelledRows | None = None,
    out_of_scope: ScoredOutOfScope | None = None,
    encoder: FrozenEncoder | None = None,
    progress: Progress = silent,
) -> ReferenceFit | None:
    """Fits the reference on the training rows or, if they are too few, on the held-out rows.

    Returns:
        None if there are too few rows, or if all have the same label.
    """
    fitted = train if train is not None and _can_teach(train) else held_out
    if not _can_teach(fitted):
        return None
    train_texts = list(train.data.texts) if train else []
    other_texts = list(out_of_scope.data.texts) if out_of_scope else []
    texts = [*train_texts, *held_out.data.texts, *other_texts]
    ends = [len(train_texts), len(train_texts) + len(held_out)]
    train_rows, held_out_rows, other_rows = np.split(np.arange(len(texts)), ends)
    fitted_rows = train_rows if fitted is train else held_out_rows

    features = text_features(texts, encoder, fit_rows=fitted_rows, progress=progress)
    advance = progress("Fitting the reference model", 1)
    classes = len(held_out.model.labels)
    model = fit_reference(features, fitted_rows, fitted.classes, classes, groups=fitted.resampler.groups)
    on_held_out = model.leave_one_out(held_out_rows)
    advance(1)
    return ReferenceFit(
        model, features, train_rows, held_out_rows, other_rows, held_out.classes, on_held_out, fitted is train
    )


def _can_teach(rows: LabelledRows) -> bool:
    return len(rows) >= MIN_ROWS and bool(answers_differ(rows.classes, rows.classes[:1]).any())
