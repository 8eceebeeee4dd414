"""Sufficient input subsets in words and figures, with their controls."""

import dataclasses
import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.row_table import row_identities
from trader_jax.data.stop_words import is_filler
from trader_jax.models.model import Model
from trader_jax.probes.judging import Picks
from trader_jax.probes.probe import RANDOM_DRAWS, Subsets
from trader_jax.serial import FLAT
from trader_jax.stats.intervals import Interval
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.labelling import Labelling
from trader_jax.training.tasks.task import Task

# The most texts, and words of them, that a result holds. `subsets.jsonl` has all.
EXAMPLES = 500
EXAMPLE_WORDS = 60_000
MOST_WORDS = 200


@dataclasses.dataclass(frozen=True)
class RandomControl:
    """Random sets of as many words: their mean confidence, and the share of them that suffices."""

    mean_confidence: float | None
    sufficient: float | None


@dataclasses.dataclass(frozen=True)
class DecidingWord:
    """A word is in `count` subsets of a class, and is the whole subset `alone` so many times."""

    word: str
    label: str
    count: int
    alone: int


@dataclasses.dataclass(frozen=True)
class SubsetSummary:
    """Of the `texts`, the `confident` ones reach the threshold, and the `empty` ones do so with every word masked.

    Texts that a budget left `not_reached` are not among the `texts`.
    """

    threshold: float
    meaning: str
    texts: int
    confident: int
    count: int
    empty: int
    empty_share: float | None
    empty_labels: list[str]
    unconfirmed: int
    not_reached: int
    mean_size: float | None
    mean_fraction: float | None
    sizes: list[int]
    stop_words_only: int
    stop_words_share: float | None
    mean_confidence: float | None
    random: RandomControl
    passes: int
    words: list[DecidingWord]


@dataclasses.dataclass(frozen=True)
class SpelledSubset:
    positions: Sequence[int]
    words: list[str]
    confidence: float


@dataclasses.dataclass(frozen=True)
class TextSubsets:
    """One line of `subsets.jsonl`. `identity` has the row's text, location and own columns."""

    label: str
    prediction: str
    confidence: float
    status: str
    words: Sequence[str]
    subsets: list[SpelledSubset]
    right: bool | None = None
    identity: Mapping[str, Any] = dataclasses.field(default_factory=dict, metadata=FLAT)


@dataclasses.dataclass(frozen=True)
class Agreement:
    """The shares of our subsets, and of random sets, that a second model accepts, and how its own differ in size."""

    accepts: float | None
    accepts_random: float | None
    mean_confidence: float | None
    paired_texts: int
    size_change: Interval | None


def _mean(values: Sequence[float] | np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None


def summarize(subsets: Subsets, model: Model, seed: int) -> SubsetSummary:
    picks, status = subsets.picks(), Counter(text.status for text in subsets.searched)
    sizes = [len(positions) for _, positions in picks]
    # A summary or a number is no class, so its words are counted together.
    classes = subsets.answers if len(model.labels) > 1 else [""] * len(subsets.answers)
    spelled = [([subsets.words[row][place].lower() for place in positions], classes[row]) for row, positions in picks]
    counts = Counter((word, label) for words, label in spelled for word in set(words))
    alone = Counter((words[0], label) for words, label in spelled if len(words) == 1)
    fillers = sum(all(map(is_filler, words)) for words, _ in spelled)
    texts = len(subsets.searched) - status["not_reached"]
    confident = texts - status["below_threshold"]
    empty_labels = {name for name, text in zip(classes, subsets.searched, strict=True) if text.status == "empty"}
    commonest = sorted(counts, key=lambda entry: (-counts[entry], entry))[:MOST_WORDS]
    return SubsetSummary(
        threshold=subsets.threshold,
        meaning=subsets.meaning,
        texts=texts,
        confident=confident,
        count=len(picks),
        empty=status["empty"],
        empty_share=status["empty"] / confident if confident else None,
        empty_labels=sorted(empty_labels - {""}),
        unconfirmed=status["unconfirmed"],
        not_reached=status["not_reached"],
        mean_size=_mean(sizes),
        mean_fraction=_mean([len(positions) / len(subsets.words[row]) for row, positions in picks]),
        sizes=np.bincount(sizes, minlength=1).tolist(),
        stop_words_only=fillers,
        stop_words_share=fillers / len(picks) if picks else None,
        mean_confidence=_mean([subset.confidence for text in subsets.searched for subset in text.subsets]),
        random=RandomControl(*map(_mean, subsets.rate(subsets.random_picks(RANDOM_DRAWS, seed)))),
        passes=sum(text.passes for text in subsets.searched),
        words=[DecidingWord(*entry, counts[entry], alone[entry]) for entry in commonest],
    )


def text_subsets(task: Task, model: Model, rows: Dataset, subsets: Subsets) -> list[TextSubsets]:
    """Each searched row with its subsets. A classifier is `right` when the label that they keep is one of the row's."""
    true = task.spell(model, task.targets(model, rows)) if isinstance(task, Labelling) else None
    identities = row_identities(rows, TextSubsets)
    return [
        TextSubsets(
            "|".join(names_in(rows.labels[row])),
            answer,
            text.confidence,
            text.status,
            words,
            [SpelledSubset(places, [words[place] for place in places], value) for places, value in text.subsets],
            None if true is None else f"|{answer}|" in f"|{true[row]}|",
            identities[row],
        )
        for row, (words, text, answer) in enumerate(zip(subsets.words, subsets.searched, subsets.answers, strict=True))
    ]


def examples_of(records: list[TextSubsets]) -> list[TextSubsets]:
    examples = [record for record in records if record.subsets][:EXAMPLES]
    fitting = np.cumsum([len(record.words) for record in examples]) <= EXAMPLE_WORDS
    return examples[: max(int(fitting.sum()), 1)]


def agreement(ours: Subsets, theirs: Subsets, other: Model, resampler: Resampler, seed: int) -> Agreement:
    """Sets the `other` model's subsets of the same texts beside ours."""
    targets = other.classes(ours.answers)
    targets = targets.argmax(axis=1) if other.multi_label else targets

    def rated(picks: Picks) -> tuple[np.ndarray, np.ndarray]:
        return theirs.rate(
            [(row, same_words(ours.words[row], theirs.words[row], some)) for row, some in picks], targets
        )

    changes = {
        row: len(second.subsets[0].positions) - len(first.subsets[0].positions)
        for row, (first, second) in enumerate(zip(ours.searched, theirs.searched, strict=True))
        if first.subsets and second.subsets and second.target == targets[row]
    }
    confidence, accepted = rated(ours.picks())
    size_change = (
        resampler.take(np.array(list(changes))).mean(np.array(list(changes.values()))) if len(changes) > 1 else None
    )
    chance = _mean(rated(ours.random_picks(1, seed))[1])
    return Agreement(_mean(accepted), chance, _mean(confidence), len(changes), size_change)


def same_words(ours: Sequence[str], theirs: Sequence[str], positions: Sequence[int]) -> list[int]:
    """Carries word positions over to a tokenizer that may split the text differently."""
    first, second = ([word.lower() for word in words] for words in (ours, theirs))
    matcher = difflib.SequenceMatcher(None, first, second, autojunk=False)
    places: set[int] = set()
    for kind, start, end, their_start, their_end in matcher.get_opcodes():
        for place in (place for place in positions if start <= place < end):
            places.update([their_start + place - start] if kind == "equal" else range(their_start, their_end))
    return sorted(places)
