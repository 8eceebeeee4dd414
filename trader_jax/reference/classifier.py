"""The reference model as a user gets it: a model of any texts, which can be saved."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse

from trader_jax.data.record import SplitRecord
from trader_jax.errors import UserError
from trader_jax.models.answer_cache import AnswerCache
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import UserObject
from trader_jax.reference.calibration import Calibration
from trader_jax.reference.expansions import Expansion, Scores
from trader_jax.reference.features import NGRAMS, TextFeatures, Vectorizer
from trader_jax.reference.model import ReferenceModel

REFERENCE = "reference"
# Each call passes over the training rows once, so large batches are much cheaper.
_BATCH_SIZE = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class ReferencePredictor:
    """A function from texts to probabilities, with nothing that only fitting needs.

    Attributes:
        vectorizer: Gives a text its features.
        expansions: Each kernel's fit.
        calibration: Mixes their scores.
        multi_label: Whether each label has a probability of its own.
    """

    vectorizer: Vectorizer
    expansions: dict[str, Expansion]
    calibration: Calibration
    multi_label: bool

    def __call__(self, texts: list[str]) -> Scores:
        kernels = self.vectorizer.features(texts).kernels()
        rows = np.arange(len(texts))
        scores = {name: expansion.scores(kernels[name], rows) for name, expansion in self.expansions.items()}
        return self.calibration.probabilities(scores, self.multi_label)


@dataclasses.dataclass(frozen=True, eq=False)
class ReferenceClassifier(FunctionModel):
    """A `ReferencePredictor` as a `Model`."""

    function: ReferencePredictor
    batch_size: int = _BATCH_SIZE

    @classmethod
    def of(cls, model: ReferenceModel, labels: Sequence[str], record: SplitRecord) -> "ReferenceClassifier":
        """The fitted `model`, under these names for its classes."""
        assert isinstance(model.features, TextFeatures) and model.side is None
        vectorizer = model.features.vectorizer
        encoder = None
        if vectorizer.encoder and model.solvers.keys() != {NGRAMS}:
            encoder = vectorizer.encoder.for_serving()
        predictor = ReferencePredictor(
            dataclasses.replace(vectorizer, encoder=encoder),
            {name: solver.expansion() for name, solver in model.solvers.items()},
            model.calibration,
            model.multi_label,
        )
        return cls(predictor, tuple(labels), record, thresholds=(0.5,) * len(labels) if model.multi_label else ())

    def with_offsets(self, offsets: Float[np.ndarray, " labels"]) -> "ReferenceClassifier":
        """A copy with these added to its logits."""
        calibration = self.function.calibration
        calibration = dataclasses.replace(calibration, bias=(calibration.bias + offsets).astype(np.float32))
        predictor = dataclasses.replace(self.function, calibration=calibration)
        return dataclasses.replace(self, function=predictor, cache=AnswerCache())

    @property
    def name(self) -> str:
        return "reference model"

    def describe(self) -> dict[str, Any]:
        encoder = self.function.vectorizer.encoder
        return {"kind": REFERENCE, "encoder": encoder.name if encoder else None}

    def unwrap(self) -> UserObject:
        raise UserError("The reference model runs only in trader-jax. Save it, and open it with tj.load_model.")

    def size_in_bytes(self) -> int:
        vectorizer = self.function.vectorizer
        parts = [part for expansion in self.function.expansions.values() for part in vars(expansion).values()]
        size = sum(map(_bytes_of, [vectorizer.idf, *parts]))
        return size + (vectorizer.encoder.load().size_in_bytes() if vectorizer.encoder else 0)


def _bytes_of(matrix: Float[np.ndarray, "*shape"] | sparse.csr_matrix) -> int:
    if sparse.issparse(matrix):
        return matrix.data.nbytes + matrix.indices.nbytes  # type: ignore[union-attr]
    return matrix.nbytes
