"""An audit's records and statistics of sufficient input subsets: sets of words that alone keep a prediction."""

import dataclasses
import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.row_table import row_identities
from trader_jax.data.words import is_filler
from trader_jax.models.model import NO_LABEL, Model
from trader_jax.probes.masking import WordSets
from trader_jax.probes.probe import RANDOM_DRAWS, Subsets
from trader_jax.serial import FLAT
from trader_jax.stats.intervals import Interval
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.task import Task
from trader_jax.training.tasks.text_classification import ClassificationTask

# The most example texts, and words in them, that a result holds. `subsets.jsonl` has all.
MAX_EXAMPLES = 500
MAX_EXAMPLE_WORDS = 60_000
MAX_DECIDING_WORDS = 200


@dataclasses.dataclass(frozen=True)
class RandomControl:
    """Random sets of as many words: their mean confidence, and the share of them that suffices."""

    mean_confidence: float | None
    sufficient: float | None


@dataclasses.dataclass(frozen=True)
class DecidingWord:
    """A word that is in `count` subsets of the class `label`. In `alone` of them it is the only word."""

    word: str
    label: str
    count: int
    alone: int


@dataclasses.dataclass(frozen=True)
class SubsetSummary:
    """Of the `texts`, the `confident` ones reach the threshold, and the `empty` ones do so with every word masked.

    Texts that a budget left `not_reached` are not among the `texts`. A model that gives only label names has no
    `threshold`, `confident` texts or confidences. Its texts are searched unless their reply is `no_label`.
    """

    threshold: float | None
    meaning: str
    texts: int
    confident: int | None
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
    no_label: int | None = None


@dataclasses.dataclass(frozen=True)
class SubsetWords:
    """One subset, with the confidence that its words keep."""

    positions: Sequence[int]
    words: list[str]
    confidence: float | None


@dataclasses.dataclass(frozen=True)
class TextSubsets:
    """One line of `subsets.jsonl`. `identity` has the row's text, location and own columns."""

    label: str
    prediction: str
    confidence: float | None
    status: str
    words: Sequence[str]
    subsets: list[SubsetWords]
    right: bool | None = None
    identity: Mapping[str, Any] = dataclasses.field(default_factory=dict, metadata=FLAT)


@dataclasses.dataclass(frozen=True)
class Agreement:
    """The shares of subsets, and of random sets, that suffice for a second model, and how its own differ in size."""

    accepts: float | None
    accepts_random: float | None
    mean_confidence: float | None
    paired_texts: int
    size_change: Interval | None


def _mean(values: Sequence[float] | np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None


def summarize(subsets: Subsets, model: Model, seed: int) -> SubsetSummary:
    """Counts the subsets, and compares them with random sets of words. The comparison calls the model."""
    word_sets = subsets.word_sets()
    status = Counter(text.status for text in subsets.results)
    sizes = [len(positions) for _, positions in word_sets]
    # Summarization and regression have no classes, so all their words are counted together.
    classes = subsets.predictions if len(model.labels) > 1 else [""] * len(subsets.predictions)
    counts = Counter[tuple[str, str]]()
    alone = Counter[tuple[str, str]]()
    stop_words_only = 0
    for row, positions in word_sets:
        words = [subsets.words[row][position].lower() for position in positions]
        counts.update((word, classes[row]) for word in set(words))
        if len(words) == 1:
            alone[words[0], classes[row]] += 1
        if all(map(is_filler, words)):
            stop_words_only += 1
    texts = len(subsets.results) - status["not_reached"]
    searched = texts - status["below_threshold"] - status["no_label"]
    has_confidence = subsets.threshold is not None
    empty_labels = {name for name, text in zip(classes, subsets.results, strict=True) if text.status == "empty"}
    commonest = sorted(counts, key=lambda entry: (-counts[entry], entry))[:MAX_DECIDING_WORDS]
    random_confidence, random_suffices = subsets.evaluate(subsets.random_word_sets(RANDOM_DRAWS, seed))
    confidences = [subset.confidence for text in subsets.results for subset in text.subsets]
    return SubsetSummary(
        threshold=subsets.threshold,
        meaning=subsets.meaning,
        texts=texts,
        confident=searched if has_confidence else None,
        count=len(word_sets),
        empty=status["empty"],
        empty_share=status["empty"] / searched if searched else None,
        empty_labels=sorted(empty_labels - {""}),
        unconfirmed=status["unconfirmed"],
        not_reached=status["not_reached"],
        mean_size=_mean(sizes),
        mean_fraction=_mean([len(positions) / len(subsets.words[row]) for row, positions in word_sets]),
        sizes=np.bincount(sizes, minlength=1).tolist(),
        stop_words_only=stop_words_only,
        stop_words_share=stop_words_only / len(word_sets) if word_sets else None,
        mean_confidence=_mean(confidences) if has_confidence else None,
        random=RandomControl(_mean(random_confidence) if has_confidence else None, _mean(random_suffices)),
        passes=sum(text.passes for text in subsets.results),
        words=[DecidingWord(*entry, counts[entry], alone[entry]) for entry in commonest],
        no_label=None if has_confidence else status["no_label"],
    )


def text_subsets(task: Task, model: Model, rows: Dataset, subsets: Subsets) -> list[TextSubsets]:
    """Each searched row with its subsets. A classifier is `right` when it predicts one of the row's true labels."""
    true_labels = None
    if task.has_class_labels:
        true_labels = cast(ClassificationTask, task).label_names(model, task.targets(model, rows))
    identities = row_identities(rows, TextSubsets)
    has_confidence = subsets.threshold is not None
    records = []
    for row, result in enumerate(subsets.results):
        words = subsets.words[row]
        prediction = subsets.predictions[row]
        subset_words = [
            SubsetWords(positions, [words[position] for position in positions], confidence if has_confidence else None)
            for positions, confidence in result.subsets
        ]
        record = TextSubsets(
            label="|".join(names_in(rows.labels[row])),
            prediction=prediction,
            confidence=result.confidence if has_confidence else None,
            status=result.status,
            words=words,
            subsets=subset_words,
            right=None if true_labels is None else f"|{prediction}|" in f"|{true_labels[row]}|",
            identity=identities[row],
        )
        records.append(record)
    return records


def examples_of(records: list[TextSubsets]) -> list[TextSubsets]:
    """The first records that have a subset, as many as a result may hold."""
    examples = [record for record in records if record.subsets][:MAX_EXAMPLES]
    fitting = np.cumsum([len(record.words) for record in examples]) <= MAX_EXAMPLE_WORDS
    return examples[: max(int(fitting.sum()), 1)]


def agreement(ours: Subsets, theirs: Subsets, other: Model, resampler: Resampler, seed: int) -> Agreement:
    """Compares the audited model's subsets with the `other` model's, of the same texts."""
    # A text without a label has no subset, so any class can stand for it.
    no_label = other.name_of(NO_LABEL)
    targets = other.classes([other.labels[0] if name == no_label else name for name in ours.predictions])
    targets = targets.argmax(axis=1) if other.multi_label else targets

    def evaluate_with_other(sets: WordSets) -> tuple[np.ndarray, np.ndarray]:
        aligned = [(row, align_positions(ours.words[row], theirs.words[row], positions)) for row, positions in sets]
        return theirs.evaluate(aligned, targets)

    paired_rows = []
    size_changes = []
    for row, (first, second) in enumerate(zip(ours.results, theirs.results, strict=True)):
        if first.subsets and second.subsets and second.target == targets[row]:
            paired_rows.append(row)
            size_changes.append(len(second.subsets[0].positions) - len(first.subsets[0].positions))
    size_change = None
    # Keeping an answer takes fewer words than keeping a confidence, so those sizes cannot be compared.
    if len(paired_rows) > 1 and ours.meaning == theirs.meaning:
        size_change = resampler.take(np.array(paired_rows)).mean(np.array(size_changes))
    confidence, accepted = evaluate_with_other(ours.word_sets())
    _, accepted_random = evaluate_with_other(ours.random_word_sets(1, seed))
    mean_confidence = None if theirs.threshold is None else _mean(confidence)
    return Agreement(_mean(accepted), _mean(accepted_random), mean_confidence, len(paired_rows), size_change)


def align_positions(ours: Sequence[str], theirs: Sequence[str], positions: Sequence[int]) -> list[int]:
    """Carries word positions over to a tokenizer that may split the text differently."""
    our_words = [word.lower() for word in ours]
    their_words = [word.lower() for word in theirs]
    matcher = difflib.SequenceMatcher(None, our_words, their_words, autojunk=False)
    aligned: set[int] = set()
    for kind, start, end, their_start, their_end in matcher.get_opcodes():
        inside = [position for position in positions if start <= position < end]
        if kind == "equal":
            aligned.update(their_start + position - start for position in inside)
        elif inside:
            aligned.update(range(their_start, their_end))
    return sorted(aligned)
