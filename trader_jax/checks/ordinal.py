"""Classes that form a scale, such as stars: their order, and how far off a model's answers are."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE
from trader_jax.data.labels import label_key
from trader_jax.models.model import NO_LABEL

# With two classes there is no near or far.
MIN_CLASSES = 3
# An answer this many steps from the label, or more, is a far miss. People often differ by one step.
FAR_STEPS = 2
# Bare numbers count as a scale if neighbours are mixed up this many times as often as the classes on either side of
# them. Three unordered classes fall into the right order in one case of three, so merely "more often" is too little.
NEIGHBOUR_RATIO = 2.0
# That must hold for this share of the steps: all of up to five classes, while a longer scale may have thin stretches.
MIN_SHARE_OF_STEPS = 0.8

# Each runs from its low end to its high end. Words with | between them are alternatives.
_WORD_SCALES = (
    "very negative, negative|neg, somewhat negative|slightly negative, neutral|neu|mixed, "
    "somewhat positive|slightly positive, positive|pos, very positive",
    "strongly disagree, disagree, somewhat disagree, neutral|neither agree nor disagree, somewhat agree, agree, "
    "strongly agree",
    "very dissatisfied, dissatisfied, neutral, satisfied, very satisfied",
    "none, very low|lowest, low, medium|moderate|normal, high, very high|highest, urgent|critical",
    "none, trivial, minor|mild, moderate|normal, major|severe, critical, blocker",
    "terrible|very bad|very poor, bad|poor, fair|average|ok|okay|neutral, good, very good|great, excellent",
    "never, rarely, sometimes, often, always",
    "easy|beginner|elementary, medium|intermediate, hard|advanced",
    "contradiction, neutral, entailment",
)
_NUMBER = re.compile(r"(?:(?<!\w)-)?[0-9]+(?:[.,][0-9]+)?")
_RATING = re.compile(r"[0-9.,]+[ _-]?(stars?|[★⭐*]|/ ?[0-9]+|out of [0-9]+)|(stars?|rating)[ _:-]*[0-9.,]+")
_STAR_SIGNS = re.compile(r"([★⭐*]+)☆*")
_STAR_WORDS = re.compile(r"(one|two|three|four|five)[ _-]stars?")


@dataclasses.dataclass(frozen=True)
class FarMissReason:
    """How many far misses have one reason."""

    reason: str
    errors: int


@dataclasses.dataclass(frozen=True)
class OrdinalFindings:
    """How far a model's answers are from the labels, in steps of the scale.

    Attributes:
        order: The classes, from one end of the scale to the other.
        mean_distance: The mean over all rows, of which the right answers count as 0.
        within_one: The share of the answers that are right or one step off.
        near_misses: How many are one step off.
        far_misses: How many are further off.
        reasons: The reasons of the far misses, commonest first. They add up to `far_misses`.
        reference_mean_distance: The reference model's mean distance on the same rows, if there is one.
    """

    order: list[str]
    mean_distance: float
    within_one: float
    near_misses: int
    far_misses: int
    reasons: list[FarMissReason]
    reference_mean_distance: float | None = None


def class_order(
    labels: Sequence[str], ordinal: bool = False, confusions: Int[np.ndarray, "classes classes"] | None = None
) -> Int[np.ndarray, " classes"] | None:
    """Each class's position on a scale, or None if the classes do not form one.

    Args:
        labels: The model's classes.
        ordinal: Whether the user says that they form one. They are then ordered by their numbers, by a known scale of
            words, or else as they are given.
        confusions: How often each class was taken for each other. Bare numbers may be the ids of unordered classes, so
            without `ordinal` they count only if these show a scale.

    Example:
        >>> class_order(["5 stars", "1 star", "3 stars"]).tolist()
        [2, 0, 1]
        >>> class_order(["high", "low", "medium"], ordinal=True).tolist()
        [2, 0, 1]
        >>> class_order(["0", "1", "2", "3"]) is None
        True
    """
    if len(labels) < MIN_CLASSES:
        return None
    names = [label_key(label).replace("\ufe0f", "") for label in labels]
    numbers = [_number_in(name) for name in names]
    by_number = _positions(numbers)
    if ordinal:
        known = by_number if by_number is not None else _positions_on_word_scale(names)
        return known if known is not None else np.arange(len(labels))
    if by_number is None:
        return None
    if all(_is_rating(name) for name in names):
        return by_number
    same_but_for_number = len({_NUMBER.sub("", name) for name in names}) == 1
    if not same_but_for_number or confusions is None:
        return None
    in_order = np.argsort(by_number)
    every_step = not _is_usual_scale(np.array(numbers))
    return by_number if _shows_a_scale(confusions[np.ix_(in_order, in_order)], every_step) else None


def distances(
    order: Int[np.ndarray, " classes"], classes: Int[np.ndarray, " rows"], answers: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, " rows"]:
    """How many steps each answer is from its label. A reply that is no label counts as the furthest class."""
    furthest = np.maximum(order[classes], len(order) - 1 - order[classes])
    return np.where(answers == NO_LABEL, furthest, np.abs(order[classes] - order[answers]))


def ordinal_findings(
    held_out: ScoredRows,
    order: Int[np.ndarray, " classes"],
    reasons: Sequence[str | None],
    reference_answers: Int[np.ndarray, " rows"] | None = None,
) -> OrdinalFindings:
    """Measures how far off the answers are. `reasons` has an entry for each row, which is read for the far misses."""
    steps = distances(order, held_out.classes, held_out.predicted)
    far = np.flatnonzero(steps >= FAR_STEPS)
    counts = Counter(str(reasons[int(row)]) for row in far)
    reference_distance = None
    if reference_answers is not None:
        reference_distance = float(distances(order, held_out.classes, reference_answers).mean())
    return OrdinalFindings(
        order=[held_out.model.labels[index] for index in np.argsort(order)],
        mean_distance=float(steps.mean()),
        within_one=float((steps < FAR_STEPS).mean()),
        near_misses=int((steps > 0).sum()) - len(far),
        far_misses=len(far),
        reasons=[FarMissReason(reason, errors) for reason, errors in counts.most_common()],
        reference_mean_distance=reference_distance,
    )


def _is_rating(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_RATING, _STAR_SIGNS, _STAR_WORDS))


def _number_in(name: str) -> float | None:
    if signs := _STAR_SIGNS.fullmatch(name):
        return len(signs[1])
    if word := _STAR_WORDS.fullmatch(name):
        return ["one", "two", "three", "four", "five"].index(word[1]) + 1
    number = _NUMBER.search(name)
    return float(number[0].replace(",", ".")) if number else None


def _positions(values: Sequence[float | None]) -> Int[np.ndarray, " classes"] | None:
    """The rank of each value, unless one is missing or two are equal."""
    if None in values or len(set(values)) < len(values):
        return None
    return np.argsort(np.argsort(np.array(values)))


def _positions_on_word_scale(names: Sequence[str]) -> Int[np.ndarray, " classes"] | None:
    for scale in _WORD_SCALES:
        places = {word: place for place, words in enumerate(scale.split(", ")) for word in words.split("|")}
        positions = _positions([places.get(re.sub("[_-]", " ", name)) for name in names])
        if positions is not None:
            return positions
    return None


def _is_usual_scale(numbers: Float[np.ndarray, " classes"]) -> bool:
    """Whether the numbers run from 1 to 5, or evenly about zero, as ratings often do and class ids seldom."""
    return bool((numbers.min(), numbers.max()) == (1, 5) or numbers.min() == -numbers.max())


def _shows_a_scale(confusions: Int[np.ndarray, "classes classes"], every_step: bool) -> bool:
    """Whether neighbours in this order are mixed up more than other classes: in all, or also step by step."""
    # A pair is compared with what it would have if the answers had nothing to do with the labels.
    by_chance = np.outer(confusions.sum(axis=1), confusions.sum(axis=0))
    low, high = np.triu_indices(len(confusions), 1)
    mixed = (confusions + confusions.T)[low, high]
    expected = (by_chance + by_chance.T)[low, high]
    near = high - low == 1
    if not mixed.any():
        return False
    if stats.binom.sf(mixed[near].sum() - 1, mixed.sum(), expected[near].sum() / expected.sum()) > FALSE_ALARM_RATE:
        return False
    if not every_step:
        return True

    # One pair of like topics with adjacent ids passes the test above, so each step must show the order too.
    steps_shown = 0
    for step in np.flatnonzero(near):
        across = ~near & (low <= low[step]) & (high >= high[step])
        rate = mixed[step] / max(expected[step], 1)
        rate_across = mixed[across].sum() / max(expected[across].sum(), 1)
        steps_shown += rate > NEIGHBOUR_RATIO * rate_across
    return bool(steps_shown >= MIN_SHARE_OF_STEPS * near.sum())
