"""Whether a function's earlier answers, in memory or in a work folder, are still the ones that it gives.

Its code and state show a change on any text. A sample that is asked again shows a change behind it, as in a service.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.special import bdtrc

from trader_jax.models.answer_cache import Row, answer_key
from trader_jax.models.function_model import FunctionModel
from trader_jax.storage.answer_file import AnswerFile
from trader_jax.storage.code_fingerprint import Fingerprint, code_fingerprint
from trader_jax.storage.ledger import Ledger

# Before earlier answers are used, a tenth of them is asked again, but between so few and so many.
FEWEST_ASKED_AGAIN = 8
MOST_ASKED_AGAIN = 64
# Before a finished job's result is returned, so many of its rows are asked again.
ROWS_ASKED_AGAIN = 1000
# Probabilities that differ by less are the same.
TOLERANCE = 1e-4
# The chance that a function which answers at random, and has not changed, counts as changed.
FALSE_ALARMS = 0.001


class KeptAnswers:
    """A job enters this for each function that it examines. Inside, the function's cache holds no stale answer.

    Attributes:
        has_changed: Whether the function is not the one whose answers the `file` had.
    """

    def __init__(self, model: FunctionModel, texts: Sequence[str], file: AnswerFile | None = None):
        self.model = model
        self.texts = texts
        self.file = file
        self.has_changed = False
        self._start: Fingerprint | None = None

    def __enter__(self) -> Self:
        cache = self.model.cache
        # An estimator costs nothing to ask again, which is quicker than hashing it.
        if self.file is None and self.model.source is not None:
            cache.clear()
            return self
        now = code_fingerprint(self.model)
        volatile: frozenset[tuple[str, ...]] = frozenset()
        if self.file and self.file.fingerprint:
            self.has_changed = not self._is_same(self.file, now)
        if self.file and self.file.fingerprint and not self.has_changed:
            volatile = self.file.fingerprint.volatile
            cache.clear()
            cache.is_random = self.file.is_random
        elif cache.fingerprint and cache.fingerprint.matches(now) and self._gives(cache.rows, [], cache.is_random):
            volatile = cache.fingerprint.volatile
        else:
            cache.clear()
        if self.file and (self.has_changed or not self.file.fingerprint):
            self.file.discard()
        self._start = dataclasses.replace(now, volatile=volatile)
        cache.store = self.file
        return self

    def __exit__(self, *_: object) -> None:
        cache = self.model.cache
        cache.store = None
        cache.fingerprint = self._start and self._start.after_running(code_fingerprint(self.model))
        if self.file and cache.fingerprint:
            self.file.describe_function(cache.fingerprint, cache.is_random)

    def start_writing(self, ledger: Ledger) -> None:
        assert self.file and self._start
        self.file.start_writing(ledger, self._start)

    def gives_its_rows_again(self) -> bool:
        """The longer test, for a result that is about to be returned with no work."""
        assert self.file
        sample = _sample(self._answered(self.file.rows), ROWS_ASKED_AGAIN) + _sample(self.file.texts, MOST_ASKED_AGAIN)
        return _answers_agree(self.model, sample, self.file.rows, self.file.is_random)

    def _is_same(self, file: AnswerFile, now: Fingerprint) -> bool:
        assert file.fingerprint
        return file.fingerprint.matches(now) and self._gives(file.rows, file.texts, file.is_random)

    def _gives(self, rows: Mapping[bytes, Row], edited: Sequence[str], is_random: bool) -> bool:
        count = int(np.clip(len(rows) // 10, FEWEST_ASKED_AGAIN, MOST_ASKED_AGAIN))
        sample = _sample(edited, count // 4)
        sample += _sample(self._answered(rows), count - len(sample))
        # Answers that no text is known for cannot be vouched for.
        return _answers_agree(self.model, sample, rows, is_random) if sample else not rows

    def _answered(self, rows: Mapping[bytes, Row]) -> list[str]:
        return [text for text in dict.fromkeys(self.texts) if answer_key(text) in rows]


def _sample(texts: Sequence[str], most: int) -> list[str]:
    """Unseeded, so that each run tests other texts. No result depends on which."""
    return [texts[place] for place in np.random.default_rng().permutation(len(texts))[:most]]


def _answers_agree(model: FunctionModel, texts: list[str], rows: Mapping[bytes, Row], is_random: bool) -> bool:
    """Whether new answers lie no further from the earlier ones than from each other."""
    texts = list(dict.fromkeys(texts))
    if not texts:
        return True
    earlier = np.array([rows[answer_key(text)] for text in texts])
    again = _asked(model, texts, model.batch_size)
    moved = _distances(model, earlier, again)
    if not moved.any():
        return True
    # Other batches, since padding and rounding can depend on them.
    chance = _distances(model, again, _asked(model, texts, max(min(model.batch_size, len(texts)) // 3, 1)))
    if not is_random and moved.max() > 10 * chance.max():
        return False
    more = int((moved > chance).sum())
    return bool(bdtrc(more - 1, int((moved != chance).sum()), 0.5) > FALSE_ALARMS)


def _asked(model: FunctionModel, texts: list[str], size: int) -> Float[np.ndarray, "texts numbers"]:
    return np.concatenate([model.ask(texts[start : start + size]) for start in range(0, len(texts), size)])


def _distances(model: FunctionModel, first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, " texts"]:
    before = model.unpack(first)
    after = model.unpack(second)
    distances = np.abs(before.probabilities - after.probabilities).max(axis=1)
    decided = (before.decisions != after.decisions).reshape(len(first), -1).any(axis=1)
    return np.where(distances > TOLERANCE, distances, 0) + decided
