"""Audits a model that only gives probabilities or label names, by deleting words from the text or replacing them in it.

It finds sufficient input subsets: sets of words that alone keep the predicted class's probability above a threshold.
For a model without confidence, they keep its answer.
A `Search` is a generator that yields texts and is sent the model's outputs for them (see `driver.py`).
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.words import is_filler
from trader_jax.errors import UserError
from trader_jax.models.model import NO_LABEL, Classified, Model
from trader_jax.probes.answer_changes import minimal_set, minimal_set_passes
from trader_jax.probes.black_box import elimination_passes, sufficient_subsets
from trader_jax.probes.driver import Budget, Search, count_passes, run_searches
from trader_jax.probes.examined_words import MAX_WORDS, find_words_read, top_passages
from trader_jax.probes.masking import WordSets
from trader_jax.probes.noise import DRAWS, MIN_SUCCESS_RATE, detect_randomness
from trader_jax.probes.probe import NOT_REACHED, SisResult, Subset, Subsets
from trader_jax.probes.sis import EXACT_FROM, LONGEST_EXACT
from trader_jax.probes.word_masks import EditedText, WordMask, WordMasks, mask_of
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent

# What a masked word becomes, for each `--replacement` that can be written into a text. None deletes it.
REPLACEMENT_WORDS = {"auto": None, "delete": None, "unknown": "xqzvw", "mask": "[MASK]"}
TEXTS_PER_CHECKPOINT = 64


def replacement_word(replacement: str) -> str | None:
    """The word that `--replacement` writes in a masked word's place, or None for deletion."""
    if replacement not in REPLACEMENT_WORDS:
        raise UserError(
            f"--replacement={replacement} needs word vectors, and this model has none. Use delete, unknown or mask."
        )
    return REPLACEMENT_WORDS[replacement]


@dataclasses.dataclass(frozen=True, eq=False)
class TextProbe:
    """A `Probe` for any classifier of texts.

    Attributes:
        threshold: The probability that a subset has to keep, if the model gives probabilities.
        replacement: A key of `REPLACEMENT_WORDS`.
        exact: Whether long texts get the exact search too.
        max_subsets: The most subsets of one text. None finds all.
        budget: The most texts that `search` may give the model. Texts that it does not reach get the status
            `not_reached`. Texts are searched in random order, so the others are a fair sample.
        name: The key of its results in `checkpointer`, which must not be shared across other options or rows.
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
        replacement_word(self.replacement)

    def word_counts(self) -> Int[np.ndarray, " rows"]:
        return self._word_counts

    @functools.cached_property
    def _word_counts(self) -> Int[np.ndarray, " rows"]:
        return np.array([len(word_spans(text)) for text in self.texts], int)

    @functools.cached_property
    def _unmasked(self) -> Classified:
        return self.model.classify(self.texts)

    @property
    def _has_confidence(self) -> bool:
        return self._unmasked.replies is None

    @property
    def _needed(self) -> float:
        """The mean probability that suffices. Without confidence, it is the share of draws that keep the answer."""
        return self.threshold if self._has_confidence else MIN_SUCCESS_RATE

    def masked_outputs(self, rate: float) -> Classified:
        """Counts are rounded as in `mask_tokens`, and a higher rate masks all the words that a lower one does."""
        if not rate:
            return self._unmasked
        random = np.random.default_rng(self.seed)
        word = replacement_word(self.replacement)
        keeps = (random.permutation(count) >= int(rate * count + 0.5001) for count in self._word_counts)
        return self.model.classify(rewrite(text, keep, word) for text, keep in zip(self.texts, keeps, strict=True))

    def search(self, rows: Int[np.ndarray, " texts"]) -> Subsets:
        texts = [self.texts[row] for row in rows.tolist()]
        outputs = self._unmasked.take(rows)
        targets = outputs.top_labels().astype(int)
        results = [
            NOT_REACHED._replace(target=target, confidence=float(probabilities[target]))
            for target, probabilities in zip(targets.tolist(), outputs.probabilities, strict=True)
        ]
        budget = Budget(self.budget)
        is_random = detect_randomness(self.model, texts, budget, self.seed)
        classify = self.model.resample if is_random else self.model.classify
        draws = DRAWS if is_random else 1
        advance = self.progress("Finding subsets", len(rows))

        def search_group(group: np.ndarray) -> tuple[list[SisResult | None], int]:
            group_budget = Budget(budget.remaining)
            searches = [self._search_text(texts[index], results[index], draws) for index in group]
            counts = np.minimum(self._word_counts[rows[group]], MAX_WORDS).tolist()
            costs = list(map(self._expected_passes, counts))
            found = run_searches(classify, searches, budget=group_budget, expected_costs=costs, advance=advance)
            return found, group_budget.spent

        order = np.random.default_rng(self.seed).permutation(len(rows))
        for start in range(0, len(rows), TEXTS_PER_CHECKPOINT):
            group = order[start : start + TEXTS_PER_CHECKPOINT]
            name = f"subsets-of-{self.name}-{start}"
            if self.checkpointer.get(name) is not None:
                advance(len(group))
            found, spent = self.checkpointer.once(name, functools.partial(search_group, group))
            budget.spend(spent)
            for index, fields in zip(group, found, strict=True):
                if fields is not None:
                    results[index] = _from_json(*fields)
            if None in found:
                break
        return Subsets(
            words=[EditedText(text).words for text in texts],
            results=results,
            predictions=[
                self.model.name_of(NO_LABEL if self._is_no_label(result) else result.target) for result in results
            ],
            evaluate=functools.partial(self._evaluate, texts, targets),
            threshold=self.threshold if self._has_confidence else None,
            meaning="probability" if self._has_confidence else "answer",
        )

    def _is_no_label(self, whole: SisResult) -> bool:
        return not self._has_confidence and whole.confidence == 0

    def _expected_passes(self, words: int) -> int:
        return elimination_passes(words, self._exact_from(words)) if self._has_confidence else minimal_set_passes(words)

    def _exact_from(self, words: int) -> int:
        return words if self.exact and words <= LONGEST_EXACT else EXACT_FROM

    def _keep_only(self, text: str, positions: Sequence[int]) -> str:
        return rewrite(text, mask_of(positions, len(word_spans(text))), replacement_word(self.replacement))

    def _search_text(self, text: str, whole: SisResult, draws: int) -> Search[SisResult]:
        """`whole` has the target class, and the confidence in the whole text."""
        if self._is_no_label(whole):
            return whole._replace(status="no_label")
        if whole.confidence < self._needed:
            return whole._replace(status="below_threshold")
        result, passes = yield from count_passes(self._find_subsets(text, whole, draws))
        return result._replace(passes=passes)

    def _find_subsets(self, text: str, whole: SisResult, draws: int) -> Search[SisResult]:
        target = whole.target
        if (yield from self._confirm(text, [], target, draws)) is not None:
            return whole._replace(status="empty")
        read = yield from find_words_read(self.model, text)

        def evidence(outputs: Classified) -> Float[np.ndarray, " texts"]:
            return outputs.log_odds(target) if self._has_confidence else outputs.probabilities[:, target]

        examined = yield from top_passages(text, read, evidence)
        edited = EditedText(rewrite(text, examined), replacement_word(self.replacement))
        search = self._subsets_by_odds if self._has_confidence else self._subsets_by_changes
        masks = yield from search(edited, target)
        subsets = []
        for mask in masks:
            positions = tuple(np.flatnonzero(examined)[mask].tolist())
            confidence = yield from self._confirm(text, positions, target, draws)
            if confidence is not None:
                subsets.append(Subset(positions, confidence))
        return whole._replace(status="found" if subsets else "unconfirmed", subsets=tuple(subsets))

    def _subsets_by_odds(self, edited: EditedText, target: int) -> Search[list[WordMask]]:
        threshold = logit(self.threshold) - 1e-9

        def score(masks: WordMasks) -> Search[Float[np.ndarray, " masks"]]:
            outputs = yield from edited.classify(masks)
            log_odds = outputs.log_odds(target)
            return np.where(self._overruled(outputs, target), np.minimum(log_odds, threshold - 1), log_odds)

        words = len(edited.words)
        return (yield from sufficient_subsets(score, words, threshold, self._exact_from(words), self.max_subsets))

    def _subsets_by_changes(self, edited: EditedText, target: int) -> Search[list[WordMask]]:
        """Stop words go first. A model that has to name a class names one for "the" too, which shows nothing."""

        def keeps(masks: WordMasks) -> Search[Bool[np.ndarray, " masks"]]:
            return (yield from edited.classify(masks)).gives(target)

        is_content = np.array([not is_filler(word) for word in edited.words])
        remaining = np.ones(len(is_content), bool)
        subsets: list[WordMask] = []
        while True:
            content = remaining & is_content
            is_enough = content.any() and (yield from keeps(content[None]))[0]
            positions = np.flatnonzero(content if is_enough else remaining)
            positions = positions[np.argsort(is_content[positions], kind="stable")]
            subsets.append((yield from minimal_set(keeps, positions, len(remaining))))
            remaining = remaining & ~subsets[-1]
            if len(subsets) == self.max_subsets or not (remaining & is_content).any():
                return subsets
            if not (yield from keeps(remaining[None]))[0]:
                return subsets

    def _confirm(self, text: str, positions: Sequence[int], target: int, draws: int) -> Search[float | None]:
        """The mean probability of the target with only these words of the text, or None if that does not suffice."""
        outputs = yield [self._keep_only(text, positions)] * draws
        mean = float(outputs.probabilities[:, target].mean())
        suffices = mean >= self._needed - 1e-12 and not self._overruled(outputs, target).all()
        return mean if suffices else None

    def _overruled(self, outputs: Classified, target: int) -> Bool[np.ndarray, " texts"]:
        """Where the probabilities favour the target, but the model's own decision rule gives another class."""
        by_probability = Classified(outputs.probabilities, self.model.decide(outputs.probabilities))
        return by_probability.gives(target) & ~outputs.gives(target)

    def _evaluate(
        self,
        texts: list[str],
        predicted: Int[np.ndarray, " texts"],
        sets: WordSets,
        targets: Int[np.ndarray, " texts"] | None = None,
    ) -> tuple[Float[np.ndarray, " sets"], Bool[np.ndarray, " sets"]]:
        outputs = self.model.classify(self._keep_only(texts[row], positions) for row, positions in sets)
        rows = np.array([row for row, _ in sets], int)
        classes = (predicted if targets is None else targets)[rows]
        confidence = outputs.probabilities[np.arange(len(sets)), classes]
        suffices = confidence >= self._needed
        for target in np.unique(classes).tolist():
            suffices &= (classes != target) | ~self._overruled(outputs, target)
        return confidence, suffices


def _from_json(status: str, target: int, confidence: float, subsets: Sequence, passes: int) -> SisResult:
    """Rebuilds a result from a checkpoint, in which its tuples have become lists."""
    restored = tuple(Subset(tuple(positions), value) for positions, value in subsets)
    return SisResult(status, target, confidence, restored, passes)
