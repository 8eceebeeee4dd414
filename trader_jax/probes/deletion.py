"""The audit of a model that only gives probabilities: words are deleted from the text, or replaced in it."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.errors import UserError
from trader_jax.models.model import Classified, Model
from trader_jax.probes import sis
from trader_jax.probes.asking import EditedText, Masks, Search, counted, marking, run_searches
from trader_jax.probes.elimination import expected_passes, find_subsets
from trader_jax.probes.judging import Picks
from trader_jax.probes.noise import DRAWS, noise_test
from trader_jax.probes.probe import Subsets
from trader_jax.probes.reading import MOST_WORDS, find_words_read, most_telling
from trader_jax.probes.search import LONGEST_EXACT, NOT_REACHED, Searched, Subset
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent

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
    checkpointer: Checkpointer = NO_CHECKPOINTS
    name: str = "model"

    def __post_init__(self) -> None:
        stand_in(self.replacement)

    def word_counts(self) -> Int[np.ndarray, " rows"]:
        return self._word_counts

    @functools.cached_property
    def _word_counts(self) -> Int[np.ndarray, " rows"]:
        return np.array([len(word_spans(text)) for text in self.texts], int)

    @functools.cached_property
    def _unmasked(self) -> Classified:
        return self.model.classify(self.texts)

    def answers(self, rate: float) -> Classified:
        """Counts are rounded as in `mask_tokens`, and a higher rate hides all that a lower one does."""
        if not rate:
            return self._unmasked
        random = np.random.default_rng(self.seed)
        word = stand_in(self.replacement)
        keeps = (random.permutation(count) >= int(rate * count + 0.5001) for count in self._word_counts)
        return self.model.classify(rewrite(text, keep, word) for text, keep in zip(self.texts, keeps, strict=True))

    def search(self, rows: Int[np.ndarray, " texts"]) -> Subsets:
        texts = [self.texts[row] for row in rows.tolist()]
        answers = self._unmasked.take(rows)
        searched = [
            NOT_REACHED._replace(target=target, confidence=float(row[target]))
            for target, row in zip(answers.top_labels().tolist(), answers.probabilities, strict=True)
        ]
        noise = noise_test(self.model, texts, self.budget, self.seed)
        ask = self.model.resample if noise.is_random else self.model.classify
        budget = None if self.budget is None else self.budget - noise.passes
        advance = self.progress("Finding subsets", len(rows))
        order = np.random.default_rng(self.seed).permutation(len(rows))
        for start in range(0, len(rows), SAVED_TOGETHER):
            some = order[start : start + SAVED_TOGETHER]
            name = f"subsets-of-{self.name}-{start}"
            if self.checkpointer.get(name) is not None:
                advance(len(some))
            searches = [self._subsets_of(texts[number], searched[number], noise.is_random) for number in some]
            counts = np.minimum(self._word_counts[rows[some]], MOST_WORDS).tolist()
            costs = [expected_passes(count, self._exact_from(count)) for count in counts]
            work = functools.partial(run_searches, ask, searches, costs, budget, advance)
            found, spent = self.checkpointer.once(name, work)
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

    def _subsets_of(self, text: str, whole: Searched, is_random: bool) -> Search[Searched]:
        if whole.confidence < self.threshold:
            return whole._replace(status="below_threshold")
        found, passes = yield from counted(self._confirmed_subsets(text, whole, DRAWS if is_random else 1))
        return found._replace(passes=passes)

    def _confirmed_subsets(self, text: str, whole: Searched, draws: int) -> Search[Searched]:
        """A subset counts if it suffices in the real text, for a model that answers at random on average."""
        word = stand_in(self.replacement)
        count = len(word_spans(text))

        def confidence(positions: Sequence[int]) -> Search[float | None]:
            answers = yield [rewrite(text, marking([positions], count)[0], word)] * draws
            mean = float(answers.probabilities[:, whole.target].mean())
            return mean if mean >= self.threshold - 1e-12 and not self._overruled(answers, whole.target).all() else None

        if (yield from confidence([])) is not None:
            return whole._replace(status="empty")
        read = yield from find_words_read(self.model, text)
        examined = yield from most_telling(text, read, lambda answers: answers.log_odds(whole.target))
        edited = EditedText(rewrite(text, examined), word)
        threshold = logit(self.threshold) - 1e-9

        def score(masks: Masks) -> Search[Float[np.ndarray, " masks"]]:
            answers = yield from edited.ask(masks)
            odds = answers.log_odds(whole.target)
            return np.where(self._overruled(answers, whole.target), np.minimum(odds, threshold - 1), odds)

        size = len(edited.words)
        subsets = []
        for mask in (yield from find_subsets(score, size, threshold, self._exact_from(size), self.max_subsets)):
            positions = tuple(np.flatnonzero(examined)[mask].tolist())
            if (value := (yield from confidence(positions))) is not None:
                subsets.append(Subset(positions, value))
        return whole._replace(status="found" if subsets else "unconfirmed", subsets=tuple(subsets))

    def _overruled(self, answers: Classified, target: int) -> Bool[np.ndarray, " texts"]:
        """Where the probabilities speak for the target, and the model decides against it by a rule of its own."""
        by_probability = Classified(answers.probabilities, self.model.decide(answers.probabilities))
        return by_probability.gives(target) & ~answers.gives(target)

    def _rate(
        self, texts: list[str], own: np.ndarray, picks: Picks, targets: Int[np.ndarray, " texts"] | None = None
    ) -> tuple[Float[np.ndarray, " picks"], Bool[np.ndarray, " picks"]]:
        word, numbers = stand_in(self.replacement), np.array([number for number, _ in picks], int)
        answers = self.model.classify(
            rewrite(texts[number], marking([positions], len(word_spans(texts[number])))[0], word)
            for number, positions in picks
        )
        wanted = (own if targets is None else targets)[numbers]
        confidence = answers.probabilities[np.arange(len(picks)), wanted]
        suffices = confidence >= self.threshold
        for target in np.unique(wanted).tolist():
            suffices &= (wanted != target) | ~self._overruled(answers, target)
        return confidence, suffices


def _restored(status: str, target: int, confidence: float, subsets: Sequence, passes: int) -> Searched:
    """A search's result again, after JSON has turned its tuples into lists."""
    return Searched(status, target, confidence, tuple(Subset(tuple(at), value) for at, value in subsets), passes)
