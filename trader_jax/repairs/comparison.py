"""Sets a repair's models side by side: their scores on the test rows, their speed and their size."""

import dataclasses
import time
from collections.abc import Mapping

import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.models.mixture import Mixture
from trader_jax.models.model import Classified, Model
from trader_jax.serial import FLAT, NULLABLE
from trader_jax.training.tasks.scoring import score_outcomes
from trader_jax.training.tasks.task import Outcomes, Scores
from trader_jax.training.tasks.text_classification import ClassificationTask

# Speed is measured on the first number of test texts, and on the second if that was over too soon to be telling.
TIMED_TEXTS = (32, 512)
MIN_TIMED_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class ModelFacts:
    """One of the models that a repair ends with.

    Attributes:
        model: `original`, `repaired`, `reference`, `teacher` or `mixture`.
        scores: On the test rows.
        validation: The main metric on the rows that chose among the models, where it took part.
        texts_per_second: Measured once on this machine, in batches. None for a user's function, whose calls may cost.
        megabytes: The memory that its weights take, where that is known.
    """

    model: str
    scores: Scores = dataclasses.field(metadata=FLAT)
    validation: float | None = dataclasses.field(default=None, metadata=NULLABLE)
    texts_per_second: float | None = dataclasses.field(default=None, metadata=NULLABLE)
    megabytes: float | None = dataclasses.field(default=None, metadata=NULLABLE)


class Scoreboard:
    """Runs each model on the test rows once, however often it is asked about."""

    def __init__(self, task: ClassificationTask, test: Dataset):
        self._task = task
        self._test = test
        self._answers: dict[Model, Classified] = {}
        self._seconds: dict[Model, float | None] = {}

    def outcomes(self, model: Model) -> Outcomes:
        return self._task.outcomes(model, self._test, self._classified(model))

    def facts(self, name: str, model: Model, validation: Mapping[str, float] | None) -> ModelFacts:
        scores = score_outcomes(self._task, self.outcomes(model), self._test)
        seconds = self._time(model)
        size = model.size_in_bytes()
        return ModelFacts(
            name,
            dataclasses.replace(scores, confusion=None),
            validation[self._task.metric] if validation else None,
            float(f"{1 / seconds:.2g}") if seconds else None,
            None if size is None else float(f"{size / 1e6:.3g}"),
        )

    def _classified(self, model: Model) -> Classified:
        if model not in self._answers:
            if isinstance(model, Mixture):
                probabilities = np.mean([self._classified(each).probabilities for each in model.members], axis=0)
                self._answers[model] = Classified(probabilities, model.decide(probabilities))
            else:
                self._answers[model] = model.classify_rows(self._test)
        return self._answers[model]

    def _time(self, model: Model) -> float | None:
        """The seconds that a text takes."""
        if isinstance(model, Mixture):
            return sum(self._time(member) or 0.0 for member in model.members)
        if model not in self._seconds:
            self._seconds[model] = None if model.size_in_bytes() is None else self._measure(model)
        return self._seconds[model]

    def _measure(self, model: Model) -> float:
        """The second of two runs, since the first compiles. `ask` goes past a function's cache."""
        run = model.black_box.ask if model.black_box else model.probabilities
        for count in TIMED_TEXTS:
            texts = list(self._test.sample(count, seed=0).texts)
            run(texts)
            start = time.perf_counter()
            run(texts)
            seconds = time.perf_counter() - start
            if seconds >= MIN_TIMED_SECONDS:
                break
        return seconds / len(texts)
