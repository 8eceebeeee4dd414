"""The audit of a model that only gives probabilities: words are deleted from the text, or replaced in it."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.errors import UserError
from trader_jax.models.model import Model
from trader_jax.probes import sis
from trader_jax.probes.asking import EditedText, Masks, Probabilities, Search, log_odds, marking, run_searches
from trader_jax.probes.elimination import expected_passes, find_subsets
from trader_jax.probes.judging import Picks
from trader_jax.probes.probe import Subsets
from trader_jax.probes.search import LONGEST_EXACT, NOT_REACHED, Searched, Subset
from trader_jax.training.memory import FORGETFUL, Memory
from trader_jax.training.progress import Progress, silent

# What stands in a masked word's place, for each `--replacement` that can be written into a text.
STAND_INS = {"auto": None, "delete": None, "unknown": "xqzvw", "mask": "[MASK]"}
# The texts whose searches are saved together.
SAVED_TOGETHER = 64


def stand_in(replacement: str) -> str | None:
    if replacement not in STAND_INS:
        raise UserError(
            f"--replacement={replacement} needs word vectors, and this model only gives probabilities. "
            "Use delete, unknown or mask."
        )
    return STAND_INS[replacement]


@dataclasses.dataclass(frozen=True, eq=False)
class TextProbe:
    """A `Probe` for any model. The options are those of `ProbeOptions`.

    Attributes:
        budget: The most texts that `search` may give the model. Texts that it does not reach get the status
            `not_reached`. They are a random part of all, so the others are a fair sample.
        name: What its searches are saved under in `memory`, which serves one set of options and rows.
    """

    model: Model
    texts: Sequence[str]
    threshold: float = 0.9
    replacement: str = "auto"
    exact: bool = False
    max_subsets: int | None = 1
    budget: int | None = None
    seed: int = 0
    progress: Progress = silent
    memory: Memory = FORGETFUL
    name: str = "model"

    def __post_init__(self) -> None:
        stand_in(self.replacement)

    def word_counts(self) -> Int[np.ndarray, " rows"]:
        return self._word_counts

    @functools.cached_property
    def _word_counts(self) -> Int[np.ndarray, " rows"]:
        return np.array([len(word_spans(text)) for text in self.texts], int)

    @functools.cached_property
    def _unmasked(self) -> Probabilities:
        return self.model.probabilities(self.texts)

    def answers(self, rate: float) -> Probabilities:
        """Counts are rounded as in `mask_tokens`, and a higher rate hides all that a lower one does."""
        if not rate:
            return self._unmasked
        random, word = np.random.default_rng(self.seed), stand_in(self.replacement)
        keeps = (random.permutation(count) >= int(rate * count + 0.5001) for count in self._word_counts)
        return self.model.probabilities(rewrite(text, keep, word) for text, keep in zip(self.texts, keeps, strict=True))

    def search(self, rows: Int[np.ndarray, " texts"]) -> Subsets:
        texts = [self.texts[row] for row in rows.tolist()]
        answers = self._unmasked[rows]
        searched = [NOT_REACHED._replace(target=int(row.argmax()), confidence=float(row.max())) for row in answers]
        advance, budget = self.progress("Finding subsets", len(rows)), self.budget
        order = np.random.default_rng(self.seed).permutation(len(rows))
        for start in range(0, len(rows), SAVED_TOGETHER):
            some = order[start : start + SAVED_TOGETHER]
            name = f"subsets-of-{self.name}-{start}"
            if self.memory.get(name) is not None:
                advance(len(some))
            searches = [self._subsets_of(texts[number], searched[number]) for number in some]
            costs = [expected_passes(count, self._exact_from(count)) for count in self._word_counts[rows[some]]]
            work = functools.partial(run_searches, self.model.probabilities, searches, costs, budget, advance)
            found, spent = self.memory.once(name, work)
            for number, fields in zip(some, found, strict=True):
                searched[number] = _restored(*fields) if fields else searched[number]
            if not all(found):
                break
            budget = None if budget is None else budget - spent
        targets = np.array([text.target for text in searched], int)
        names = [self.model.labels[target] for target in targets]
        words = [EditedText(text).words for text in texts]
        return Subsets(words, searched, names, functools.partial(self._rate, texts, targets), self.threshold)

    def _exact_from(self, words: int) -> int:
        return words if self.exact and words <= LONGEST_EXACT else sis.EXACT_FROM

    def _subsets_of(self, text: str, whole: Searched) -> Search[Searched]:
        if whole.confidence < self.threshold:
            return whole._replace(status="below_threshold")
        edited = EditedText(text, stand_in(self.replacement))
        count, threshold = len(edited.words), logit(self.threshold) - 1e-9

        def score(masks: Masks) -> Search[Float[np.ndarray, " masks"]]:
            return log_odds((yield from edited.ask(masks)), whole.target, bool(self.model.thresholds))

        if (yield from score(np.zeros((1, count), bool)))[0] >= threshold:
            return whole._replace(status="empty", passes=1)
        masks = yield from find_subsets(score, count, threshold, self._exact_from(count), self.max_subsets)
        # Asked anew, apart from the search, in case the model's answers vary.
        confirming = yield [rewrite(text, mask, edited.replacement) for mask in masks]
        subsets = tuple(
            Subset(tuple(np.flatnonzero(mask).tolist()), confidence)
            for mask, confidence in zip(masks, confirming[:, whole.target].tolist(), strict=True)
            if confidence >= self.threshold
        )
        status = "found" if subsets else "unconfirmed"
        return whole._replace(status=status, subsets=subsets, passes=edited.passes + len(masks))

    def _rate(
        self, texts: list[str], own: np.ndarray, picks: Picks, targets: Int[np.ndarray, " texts"] | None = None
    ) -> tuple[Float[np.ndarray, " picks"], Bool[np.ndarray, " picks"]]:
        word, numbers = stand_in(self.replacement), np.array([number for number, _ in picks], int)
        answers = self.model.probabilities(
            rewrite(texts[number], marking([positions], len(word_spans(texts[number])))[0], word)
            for number, positions in picks
        )
        confidence = answers[np.arange(len(picks)), (own if targets is None else targets)[numbers]]
        return confidence, confidence >= self.threshold


def _restored(status: str, target: int, confidence: float, subsets: Sequence, passes: int) -> Searched:
    """A search's result again, after JSON has turned its tuples into lists."""
    return Searched(status, target, confidence, tuple(Subset(tuple(at), value) for at, value in subsets), passes)
