"""What a task supplies to `train`, `predict`, `audit` and `study`. They know nothing else of it."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from trader_jax.config import DataOptions, PredictConfig, SystemOptions, TaskOptions
from trader_jax.data.linked import Item, Parts
from trader_jax.errors import UserError, quoted
from trader_jax.models.text_model import TextModel
from trader_jax.networks.table import TableModel
from trader_jax.probes.search import Judge
from trader_jax.tasks.masked import Loss, Replacement
from trader_jax.training.corpus import Corpus

FINE_TUNING_EPOCHS = 3
# The usual 3e-5 for a 768-wide model. Narrower ones need more: Turc et al.'s 128-wide BERT about six times as much.
RATE_TIMES_WIDTH = 3e-5 * 768
DROPOUT = 0.1
RESAMPLES = 200

# For each row, all that the metrics need of it, so that they can be resampled.
Outcomes = Float[np.ndarray, "rows ..."]
Cell = str | int | float


class Confidence(NamedTuple):
    """What a subset has to keep. `corpus` holds what the judge needs to know of each row, and `said` each answer.

    `unit` turns the judge's values into those that are shown, and `meaning` says what they are.
    """

    judge: Judge
    corpus: Corpus
    threshold: float
    meaning: str
    said: Sequence[str]
    unit: Callable[[Any], Any] = lambda value: value


class Task(abc.ABC):
    """`fields` names the parts of a row that can be masked. The first is the default."""

    metric: str
    floor: str
    baseline: str
    fields: dict[str, tuple[int, ...]]
    loss: Loss
    epochs = 30

    @abc.abstractmethod
    def read(self, config: DataOptions) -> tuple[Parts, list[str]]:
        """The items by the split that they came in, and notes."""

    def rows(self, items: list[Item], seed: int, training: bool = False) -> list[Item]:
        """What is trained and scored on, from the items of one split."""
        return items

    @abc.abstractmethod
    def new_model(self, config: SystemOptions, items: list[Item]) -> TextModel: ...

    def corpus(self, model: TextModel, rows: Sequence[Item]) -> Corpus:
        return model.tokenizer.corpus(row.text for row in rows)

    @abc.abstractmethod
    def outcomes(
        self, model: TextModel, members: Sequence[TableModel], rows: Sequence[Item], corpus: Corpus, beam: int
    ) -> Outcomes:
        """The answers of `members` together, which all read as `model` does."""

    @abc.abstractmethod
    def metrics(self, outcomes: Outcomes) -> dict[str, float]: ...

    @abc.abstractmethod
    def references(self, model: TextModel, train: Sequence[Item], test: Sequence[Item]) -> tuple[Outcomes, Outcomes]:
        """The outcomes of the floor and of the simple baseline."""

    @abc.abstractmethod
    def confidence(self, model: TextModel, rows: Sequence[Item], corpus: Corpus, config: TaskOptions) -> Confidence: ...

    @abc.abstractmethod
    def predict(self, model: TextModel, config: PredictConfig) -> dict[str, Sequence[Cell]]:
        """Columns with one cell for each input row."""

    def tuning_score(self, model: TextModel, member: TableModel, rows: Sequence[Item], corpus: Corpus) -> float:
        return self.metrics(self.outcomes(model, [member], rows, corpus, 1))[self.metric]

    def scored(self, outcomes: Outcomes, paired: bool = False) -> dict[str, Any]:
        """The metrics, with the main one as `score` and its 95% bootstrap interval over rows.

        `paired` adds the `resampled` scores. The draws are the same for all outcomes of the same rows.
        """
        draws = np.random.default_rng(0).integers(len(outcomes), size=(RESAMPLES, len(outcomes)))
        resampled = [float(self.metrics(outcomes[rows])[self.metric]) for rows in draws]
        (low, high), metrics = np.quantile(resampled, [0.025, 0.975]).tolist(), self.metrics(outcomes)
        found = {"score": metrics[self.metric], "low": low, "high": high} | metrics
        return found | {"resampled": resampled} if paired else found

    def focused(self, model: TextModel, field: str | None) -> TextModel:
        """The same model, for which only the words of `field` can be masked."""
        if field and field not in self.fields:
            raise UserError(f"--field is one of {quoted(self.fields)} for this task, not {field!r}.")
        focus = self.fields[field or next(iter(self.fields))]
        return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, focus=focus))


def replacement_of(model: TextModel) -> Replacement:
    return None if model.tokenizer.mask is None else model.replacement()
