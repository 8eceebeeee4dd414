"""Explains one prediction: each word's weight, the words that suffice for it, and those whose deletion flips it.

All three come from deleting words from the text itself, so they mean the same for every model and can be checked.
A `Search` is a generator that yields texts and is sent the model's outputs for them (see `driver.py`).
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import maximum_filter1d

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.models.model import Ability, Classified, Model
from trader_jax.probes import answer_changes, weights
from trader_jax.probes.black_box import SMALLEST_SET_PASSES, smallest_set
from trader_jax.probes.driver import Search, count_passes
from trader_jax.probes.examined_words import MAX_WORDS, find_words_read, top_passages
from trader_jax.probes.noise import DRAWS, MIN_SUCCESS_RATE
from trader_jax.probes.word_masks import EditedText, WordMask, WordMasks, clip_infinite, mask_of


@dataclasses.dataclass(frozen=True)
class ExplainedLabel:
    """The decision to explain: that the model predicts `label` or, if `present` is False, that it does not.

    `label` is `NO_LABEL` for a reply that names no class.
    """

    label: int
    present: bool = True

    @classmethod
    def of(cls, answer: Classified, label: int | None) -> "ExplainedLabel":
        """The decision about `label`, which defaults to the model's top label."""
        label = int(answer.top_labels()[0]) if label is None else label
        return cls(label, bool(answer.gives(label)[0]))

    def holds(self, answers: Classified) -> Bool[np.ndarray, " texts"]:
        return answers.gives(self.label) == self.present

    def log_odds(self, answers: Classified) -> Float[np.ndarray, " texts"]:
        return answers.log_odds(self.label) * (1 if self.present else -1)

    def evidence(self, answers: Classified, has_confidence: bool) -> Float[np.ndarray, " texts"]:
        """The finite log-odds of this decision or, from a model without confidence, 1 where it is made and else 0."""
        return clip_infinite(self.log_odds(answers)) if has_confidence else self.holds(answers).astype(float)

    def margin(self, answers: Classified) -> Float[np.ndarray, " texts"]:
        """Positive where the model makes this decision, and negative elsewhere. It rises with the probability."""
        probability = answers.probabilities[:, self.label]
        if answers.multi_label:
            lead = (2 * probability - 1) * (1 if self.present else -1)
        else:
            lead = probability - np.delete(answers.probabilities, self.label, axis=1).max(axis=1)
        # The lead lies within ±1, so adding ±2 makes the sign follow the decision, whatever its threshold.
        return lead + np.where(self.holds(answers), 2, -2)


@dataclasses.dataclass(frozen=True, eq=False)
class WordEdit:
    """Some words of a text, the text with only those or without them, and the model's answer for that."""

    positions: tuple[int, ...]
    text: str
    answer: Classified


@dataclasses.dataclass(frozen=True, eq=False)
class Attribution:
    """What was found for one text.

    Attributes:
        answer: The model's output for the whole text.
        target: The part of that output that is explained.
        weights: What each word adds to the log-odds of the target or, for a model without confidence, to the chance of
            that answer. Zero for words that were not `examined`.
        read: The words that the model reads.
        examined: Those words, or the `MAX_WORDS` of them in the strongest passages.
        subset: The fewest words that alone keep the target, if any were found.
        flip: The fewest words whose deletion changes it, if any were found.
        is_default: Whether a model without confidence gives the same answer with every word deleted.
        passes: How many texts the model was given.
    """

    answer: Classified
    target: ExplainedLabel
    weights: Float[np.ndarray, " words"]
    read: WordMask
    examined: WordMask
    subset: WordEdit | None = None
    flip: WordEdit | None = None
    is_default: bool | None = None
    passes: int = 0


def expected_passes(text: str, has_confidence: bool) -> int:
    """An estimate of how many texts the model classifies to explain this one."""
    words = min(len(word_spans(text)), MAX_WORDS)
    if not has_confidence:
        return answer_changes.explanation_passes(words)
    return weights.expected_passes(words) + 2 * (words + SMALLEST_SET_PASSES)


def attribute(model: Model, text: str, label: int | None, seed: int, is_random: bool = False) -> Search[Attribution]:
    """Explains the prediction for one text. The result depends on the text and the seed, and not on the batch.

    Run it with `driver.run_searches`. For a model that `is_random`, run it on `model.resample`, which draws new
    outputs.
    """
    attribution, passes = yield from count_passes(
        _attribute(model, text, label, np.random.default_rng(seed), is_random)
    )
    return dataclasses.replace(attribution, passes=passes)


def _attribute(
    model: Model, text: str, label: int | None, random: np.random.Generator, is_random: bool
) -> Search[Attribution]:
    answer = yield [text]
    target = ExplainedLabel.of(answer, label)
    has_confidence = model.can(Ability.CONFIDENCE)
    read = yield from find_words_read(model, text)

    def strength(answers: Classified) -> Float[np.ndarray, " texts"]:
        evidence = target.evidence(answers, has_confidence)
        return np.abs(evidence - np.median(evidence))

    examined = yield from top_passages(text, read, strength)
    attribution = Attribution(answer, target, np.zeros(len(read)), read, examined)
    if not examined.any():
        return attribution
    if is_random:
        return (yield from _explain_random(text, attribution, has_confidence, random))
    explain = _explain_by_odds if has_confidence else _explain_by_changes
    return (yield from explain(text, attribution, random))


def _explain_by_odds(text: str, start: Attribution, random: np.random.Generator) -> Search[Attribution]:
    target = start.target
    examined = start.examined
    count = int(examined.sum())
    # Deleting words lets the model read some truncated ones. A flip has to hold in the real text, so its search
    # includes the unread words that are near enough for that.
    context = examined | (~start.read & maximum_filter1d(examined, 4 * count + 1))
    edited = EditedText(rewrite(text, context))

    def classify(masks: WordMasks, others: bool) -> Search[Classified]:
        spread = np.full((len(masks), len(edited.words)), others)
        spread[:, examined[context]] = masks
        return (yield from edited.classify(spread))

    def odds(kept: WordMasks) -> Search[np.ndarray]:
        return target.log_odds((yield from classify(kept, others=False)))

    def keeps(kept: WordMasks) -> Search[np.ndarray]:
        return target.margin((yield from classify(kept, others=False)))

    def flips(deleted: WordMasks) -> Search[np.ndarray]:
        return -target.margin((yield from classify(~deleted, others=True)))

    found = yield from weights.word_weights(odds, count, random)
    ranking = np.argsort(-found, kind="stable")
    sufficient = yield from smallest_set(keeps, ranking)
    subset = yield from _confirmed_edit(text, start, sufficient, deleted=False)
    flipping = yield from smallest_set(flips, ranking)
    flip = yield from _confirmed_edit(text, start, flipping, deleted=True)
    return dataclasses.replace(start, weights=_scatter(found, examined), subset=subset, flip=flip)


def _explain_by_changes(text: str, start: Attribution, random: np.random.Generator) -> Search[Attribution]:
    """For a model that gives only label names."""
    edited = EditedText(rewrite(text, start.examined))
    everything = np.ones((1, len(edited.words)), bool)

    def keeps(kept: WordMasks) -> Search[np.ndarray]:
        return start.target.holds((yield from edited.classify(kept)))

    def flips(deleted: WordMasks) -> Search[np.ndarray]:
        return ~(yield from keeps(~deleted))

    whole, empty = (yield from keeps(np.vstack([everything, ~everything]))).tolist()
    found, known_flips = yield from answer_changes.shapley_weights(keeps, len(edited.words), random)
    # The examined passages of a very long text may not keep its answer.
    sufficient = yield from answer_changes.smallest_working_set(keeps, found, everything[: int(whole)])
    subset = yield from _confirmed_edit(text, start, sufficient, deleted=False)
    flipping = yield from answer_changes.smallest_working_set(flips, found, known_flips)
    flip = yield from _confirmed_edit(text, start, flipping, deleted=True)
    spread = _scatter(found, start.examined)
    return dataclasses.replace(start, weights=spread, subset=subset, flip=flip, is_default=empty)


def _confirmed_edit(text: str, start: Attribution, chosen: WordMask | None, deleted: bool) -> Search[WordEdit | None]:
    """Confirms on the real text that keeping, or deleting, the chosen ones of the examined words has its effect."""
    if chosen is None:
        return None
    positions = np.flatnonzero(start.examined)[chosen]
    new = rewrite(text, mask_of(positions, len(start.examined)) ^ deleted)
    answer = yield [new]
    return WordEdit(tuple(positions.tolist()), new, answer) if start.target.holds(answer)[0] != deleted else None


def _explain_random(
    text: str, start: Attribution, has_confidence: bool, random: np.random.Generator
) -> Search[Attribution]:
    """For a stochastic model. A search over many sets would overfit the noise, so only the top words are tried."""
    target = start.target
    shortened = rewrite(text, start.examined)

    def odds(kept: WordMasks) -> Search[np.ndarray]:
        answers = yield [rewrite(shortened, mask) for mask in kept]
        return target.evidence(answers, has_confidence)

    found = yield from weights.significant_weights(odds, int(start.examined.sum()), random)
    found = _scatter(found, start.examined)
    ranking = np.argsort(-found, kind="stable")[: min((found > 0).sum(), weights.TOP_WORDS)]

    def top_words(deleted: bool) -> Search[WordEdit | None]:
        for size in range(1, len(ranking) + 1):
            new = rewrite(text, mask_of(ranking[:size], len(found)) ^ deleted)
            answers = yield [new] * DRAWS
            works = target.holds(answers) != deleted
            if works.mean() >= MIN_SUCCESS_RATE:
                return WordEdit(tuple(sorted(ranking[:size].tolist())), new, answers.take([int(works.argmax())]))
        return None

    subset = yield from top_words(deleted=False)
    flip = yield from top_words(deleted=True)
    return dataclasses.replace(start, weights=found, subset=subset, flip=flip)


def _scatter(values: Float[np.ndarray, " some"], chosen: WordMask) -> Float[np.ndarray, " words"]:
    """An array with `values` at the `chosen` words, and zero elsewhere."""
    spread = np.zeros(len(chosen))
    spread[chosen] = values
    return spread
