"""Picks the words that may be shortcuts, from the data and the model's answers on it.

Most words that go with a class are good reasons for it. So a candidate also needs one of three signs:

- it looks inserted into its texts, as a tag or a signature does;
- it goes with the class in the training rows, and not in the held-out rows;
- the model's answers go with it, and the labels do not.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.editing import InsertionPoint, as_written
from trader_jax.checks.rows import LabelledRows, ScoredRows
from trader_jax.checks.shortcuts.associations import MIN_TEXTS, ClassAssociation, added_precision, find_associations
from trader_jax.checks.shortcuts.naturalness import BigramModel, PhraseContext
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, sign_test
from trader_jax.checks.word_index import Phrase
from trader_jax.models.model import Ability

# A phrase looks inserted if its `insertion_score` reaches these, in all and for each use, and its association with
# the class has this p-value. Of natural words, adverbs come nearest.
MIN_INSERTION_SCORE = 6.0
MIN_INSERTION_SCORE_PER_USE = 0.2
INSERTED_LEVEL = 1e-5
# Below this `added_precision`, the labels do not support a word's association with a class.
WEAK_ASSOCIATION = 0.3
MAX_CANDIDATES = 12
# A longer phrase that only the model's answers go with probably pushes the text out of the part that is read.
# The check `truncation` reports that.
MAX_UNLABELLED_WORDS = 12


@dataclasses.dataclass(frozen=True)
class ShortcutCandidate:
    """Words that may be a shortcut.

    Attributes:
        phrases: One phrase, or two words that act together.
        written: The same as the data spells them.
        places: Where each stands in its texts.
        label: The class that they go with.
        coverage: The share of that class's texts that contain them, in the rows where they were found.
        reason: Why they are a candidate, as a sentence.
        contradicted: Whether only the held-out labels speak against them. Removing them must then fix errors.
    """

    phrases: tuple[Phrase, ...]
    written: tuple[str, ...]
    places: tuple[InsertionPoint, ...]
    label: int
    coverage: float
    reason: str
    contradicted: bool

    @property
    def name(self) -> str:
        return " + ".join(self.written)


def find_candidates(held_out: ScoredRows, train: LabelledRows | None) -> list[ShortcutCandidate]:
    """Searches the training labels, and then the model's answers on held-out texts. No two candidates share a word."""
    chosen: list[ShortcutCandidate] = []
    taken: set[str] = set()
    for rows in (train, held_out):
        if not rows:
            continue
        for candidate in _candidates_in(rows, held_out, train):
            words = {word for phrase in candidate.phrases for word in phrase}
            if len(chosen) < MAX_CANDIDATES and taken.isdisjoint(words):
                chosen.append(candidate)
                taken |= words
    return chosen


def _candidates_in(rows: LabelledRows, held_out: ScoredRows, train: LabelledRows | None) -> Iterator[ShortcutCandidate]:
    by_answers = rows is held_out
    classes = held_out.predicts_label if by_answers else rows.has_label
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
        uses = rows.word_index.containing(*association.phrases) & in_class
        # Two words may grow into the same phrase.
        grown = (bigrams.context_of(phrase, uses, association.label) for phrase in association.phrases)
        contexts = list({context.phrase: context for context in grown}.values())
        inserted = _looks_inserted(contexts)
        if not (inserted or contradiction):
            continue
        phrases = tuple(context.phrase for context in contexts)
        has_words = rows.word_index.containing(*phrases)
        count = (has_words & in_class).sum()
        if not count or (by_answers and max(map(len, phrases)) > MAX_UNLABELLED_WORDS):
            continue

        first_text = rows.data.texts[int(np.argmax(has_words & in_class))]
        class_name = rows.model.labels[association.label]
        counted = "held-out texts with it are answered" if by_answers else "training texts with it are"
        yield ShortcutCandidate(
            phrases=phrases,
            written=tuple(as_written(phrase, first_text) for phrase in phrases),
            places=tuple(context.place for context in contexts),
            label=association.label,
            coverage=float(count / in_class.sum()),
            reason=f"{count:,} of the {has_words.sum():,} {counted} {class_name!r}, {contradiction or inserted}.",
            contradicted=not inserted,
        )


def _looks_inserted(contexts: list[PhraseContext]) -> str | None:
    """A clause that says so, or None."""
    total = sum(context.insertion_score for context in contexts)
    uses = sum(context.uses for context in contexts)
    if total < max(MIN_INSERTION_SCORE, MIN_INSERTION_SCORE_PER_USE * uses):
        return None
    if any(context.insertion_score < 0 for context in contexts):
        return None
    spot = contexts[0].place.spot
    where = "it turns up anywhere" if spot == "anywhere" else f"it stands at their {spot}"
    return f"yet it is no part of their sentences: {where}, and they read as usual without it"


def _only_in_training(
    association: ClassAssociation, train: LabelledRows, held_out: ScoredRows, level: float
) -> str | None:
    """A clause that says that other classes have the words far more often in the held-out rows, or None."""
    has_words = held_out.word_index.containing(*association.phrases)
    in_class = held_out.has_label[:, association.label]
    if has_words.sum() < MIN_TEXTS or _is_associated(has_words, in_class):
        return None
    other_classes = ~np.r_[train.has_label[:, association.label], in_class]
    has_words_in_either = np.r_[train.word_index.containing(*association.phrases), has_words]
    is_held_out = np.arange(len(other_classes)) >= len(train)
    strata = np.r_[train.strata, held_out.strata]
    if compare_rates(has_words_in_either[other_classes], is_held_out[other_classes], strata[other_classes]).p > level:
        return None
    return f"but only {in_class[has_words].sum():,} of the {has_words.sum():,} held-out ones"


def _only_in_answers(
    association: ClassAssociation, held_out: ScoredRows, train: LabelledRows | None, level: float
) -> str | None:
    """A clause that says that the model's answers go with the words and the labels do not, or None."""
    has_words = held_out.word_index.containing(*association.phrases)
    labelled = held_out.has_label[:, association.label]
    predicted = held_out.predicts_label[:, association.label]
    if _is_associated(has_words, labelled):
        return None
    if train and held_out.model.can(Ability.VECTORS):
        # What the training labels did not teach comes from the word's vector. The check `bad_vectors` reports that.
        in_training = train.word_index.containing(*association.phrases)
        if not in_training.any() or not _is_associated(in_training, train.has_label[:, association.label]):
            return None
    false_positives = compare_rates(predicted[~labelled], has_words[~labelled], held_out.strata[~labelled])
    false_negatives = int((has_words & labelled & ~predicted).sum())
    if max(false_positives.p, sign_test(false_positives.count, false_negatives)) > level:
        return None
    return f"but only {labelled[has_words].sum():,} have that label"


def _is_associated(has_words: Bool[np.ndarray, " rows"], in_class: Bool[np.ndarray, " rows"]) -> bool:
    return bool(added_precision(in_class[has_words].mean(), in_class.mean()) >= WEAK_ASSOCIATION)
