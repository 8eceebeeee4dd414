"""Picks the words that may be shortcuts, from the data and the model's answers on it.

Most words that go with a class are good reasons for it. So a candidate also needs one of three signs:

- it looks inserted into its texts, as a tag or a signature does;
- it goes with the class in the training rows, and not in the held-out rows;
- the model's answers go with it, and the held-out labels do not at all.
"""

import dataclasses
import enum
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.editing import InsertionPoint, as_written
from trader_jax.checks.rows import LabelledRows, ScoredRows
from trader_jax.checks.shortcuts.associations import MIN_TEXTS, ClassAssociation, added_precision, find_associations
from trader_jax.checks.shortcuts.naturalness import BigramModel, PhraseContext
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, sign_test
from trader_jax.checks.word_index import Phrase

# A phrase looks inserted if that is 400 times likelier than its being natural, which is an `insertion_score` of 6.
MIN_INSERTION_SCORE = 6.0
# A frequent adverb reaches that by many small steps, so there is also a floor for each use.
MIN_INSERTION_SCORE_PER_USE = 0.2
# A few paraphrases of one sentence reach it too, so there is also a floor for the uses.
MIN_INSERTED_USES = 10
# Looking inserted is a weaker sign than contradicting labels, so the association with the class must be beyond doubt.
INSERTED_LEVEL = 1e-5
# Below this `added_precision`, the held-out labels do not support an association that the training labels show.
WEAK_ASSOCIATION = 0.3
# Each candidate costs some hundreds of calls of the model.
MAX_CANDIDATES = 12


class Contradiction(enum.Enum):
    """What the held-out labels contradict."""

    TRAINING_LABELS = enum.auto()
    ANSWERS = enum.auto()


@dataclasses.dataclass(frozen=True)
class ShortcutCandidate:
    """A word or phrase that may be a shortcut.

    Attributes:
        phrase: Its words, in lower case.
        name: The same as the data spells them.
        place: Where it stands in its texts.
        label: The class that it goes with.
        coverage: The share of that class's texts that contain it, in the rows where it was found.
        reason: Why it is a candidate, as a sentence.
        contradiction: What the held-out labels contradict, if anything.
        looks_inserted: Whether it seems to be no part of its sentences.
    """

    phrase: Phrase
    name: str
    place: InsertionPoint
    label: int
    coverage: float
    reason: str
    contradiction: Contradiction | None
    looks_inserted: bool


def find_candidates(held_out: ScoredRows, train: LabelledRows | None) -> list[ShortcutCandidate]:
    """Searches the training labels, and then the model's answers on held-out texts. No two candidates share a word."""
    chosen: list[ShortcutCandidate] = []
    taken: set[str] = set()
    for rows in (train, held_out):
        if not rows:
            continue
        for candidate in _candidates_in(rows, held_out, train):
            if len(chosen) < MAX_CANDIDATES and taken.isdisjoint(candidate.phrase):
                chosen.append(candidate)
                taken.update(candidate.phrase)
    return chosen


def _candidates_in(rows: LabelledRows, held_out: ScoredRows, train: LabelledRows | None) -> Iterator[ShortcutCandidate]:
    by_answers = rows is held_out
    classes = held_out.predicts_label if by_answers else rows.has_label
    contradicted = Contradiction.ANSWERS if by_answers else Contradiction.TRAINING_LABELS
    bigrams = BigramModel(rows.word_index, classes)
    # Bonferroni's correction, for two tests of every frequent held-out word and of about as many phrases.
    level = FALSE_ALARM_RATE / (4 * max(int(np.sum(held_out.word_index.texts_with >= MIN_TEXTS)), 1))
    for association in find_associations(rows.word_index, classes):
        if by_answers:
            contradiction = _only_in_answers(association, held_out, train, level)
        else:
            contradiction = _only_in_training(association, rows, held_out, level)
        if not contradiction and association.p > INSERTED_LEVEL:
            continue

        in_class = classes[:, association.label]
        uses = rows.word_index.containing(association.phrase) & in_class
        context = bigrams.context_of(association.phrase, uses, association.label)
        inserted = _looks_inserted(context)
        has_words = rows.word_index.containing(context.phrase)
        count = (has_words & in_class).sum()
        if not count or not (inserted or contradiction):
            continue

        first_text = rows.data.texts[int(np.argmax(has_words & in_class))]
        class_name = rows.model.labels[association.label]
        counted = "held-out texts with it are answered" if by_answers else "training texts with it are"
        yield ShortcutCandidate(
            phrase=context.phrase,
            name=as_written(context.phrase, first_text),
            place=context.place,
            label=association.label,
            coverage=float(count / in_class.sum()),
            reason=f"{count:,} of the {has_words.sum():,} {counted} {class_name!r}, {contradiction or inserted}.",
            contradiction=contradicted if contradiction else None,
            looks_inserted=inserted is not None,
        )


def _looks_inserted(context: PhraseContext) -> str | None:
    """A clause that says so, or None."""
    if context.uses < MIN_INSERTED_USES:
        return None
    if context.insertion_score < max(MIN_INSERTION_SCORE, MIN_INSERTION_SCORE_PER_USE * context.uses):
        return None
    spot = context.place.spot
    where = "it turns up anywhere" if spot == "anywhere" else f"it stands at their {spot}"
    return f"yet it is no part of their sentences: {where}, and they read as usual without it"


def _only_in_training(
    association: ClassAssociation, train: LabelledRows, held_out: ScoredRows, level: float
) -> str | None:
    """A clause that says that other classes have the words far more often in the held-out rows, or None."""
    has_words = held_out.word_index.containing(association.phrase)
    in_class = held_out.has_label[:, association.label]
    if has_words.sum() < MIN_TEXTS or _is_associated(has_words, in_class):
        return None
    other_classes = ~np.r_[train.has_label[:, association.label], in_class]
    has_words_in_either = np.r_[train.word_index.containing(association.phrase), has_words]
    is_held_out = np.arange(len(other_classes)) >= len(train)
    strata = np.r_[train.strata, held_out.strata]
    if compare_rates(has_words_in_either[other_classes], is_held_out[other_classes], strata[other_classes]).p > level:
        return None
    return f"but only {in_class[has_words].sum():,} of the {has_words.sum():,} held-out ones"


def _only_in_answers(
    association: ClassAssociation, held_out: ScoredRows, train: LabelledRows | None, level: float
) -> str | None:
    """A clause that says that the model's answers go with the words and the labels do not, or None."""
    has_words = held_out.word_index.containing(association.phrase)
    labelled = held_out.has_label[:, association.label]
    predicted = held_out.predicts_label[:, association.label]
    # A real reason that decides only some of its texts, as "rude" does for one aspect of a review, still leans its way.
    if _is_associated(has_words, labelled) or compare_rates(labelled, has_words).p <= FALSE_ALARM_RATE:
        return None
    if train:
        # What the training labels did not teach is a fault of the model or of the word's vector, and not of the data.
        in_training = train.word_index.containing(association.phrase)
        if not in_training.any() or not _is_associated(in_training, train.has_label[:, association.label]):
            return None
    false_positives = compare_rates(predicted[~labelled], has_words[~labelled], held_out.strata[~labelled])
    false_negatives = int((has_words & labelled & ~predicted).sum())
    if max(false_positives.p, sign_test(false_positives.count, false_negatives)) > level:
        return None
    return f"but only {labelled[has_words].sum():,} have that label"


def _is_associated(has_words: Bool[np.ndarray, " rows"], in_class: Bool[np.ndarray, " rows"]) -> bool:
    return bool(added_precision(in_class[has_words].mean(), in_class.mean()) >= WEAK_ASSOCIATION)
