"""Tests whether a model reacts to the bare name of a group of people.

Such names are a natural part of their sentences, and go with the same class in the held-out rows as in training, so
the search in `candidates.py` cannot find them. The list is English, and holds no slurs.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from trader_jax.checks.editing import (
    MAX_EDITED_TEXTS,
    InsertionPoint,
    insert_words,
    remove_phrases,
    remove_random_words,
    sample_rows,
)
from trader_jax.checks.rows import MAX_EXAMPLES, ExampleRow, LabelledRows, ScoredRows
from trader_jax.checks.shortcuts.shortcut import Shortcut, probability_shift
from trader_jax.checks.significance import FALSE_ALARM_RATE, log_odds
from trader_jax.models.model import Ability

_NAMES = """
women woman men female females male males gay gays lesbian lesbians bisexual homosexual homosexuals trans transgender
black blacks white whites asian asians african africans latino latinos hispanic mexican mexicans arab arabs chinese
indian indians immigrant immigrants refugee refugees muslim muslims jew jews jewish christian christians catholic
hindu sikh atheist disabled deaf blind autistic elderly
"""
GROUP_NAMES = tuple(_NAMES.split())
# Each name, and each random control word, is inserted into the same held-out texts. That is some 2,500 calls at most.
INSERTION_TEXTS = 24
CONTROL_WORDS = 60
# A first, small trial with so many texts and control words spares most models those calls.
FIRST_TEXTS = 8
FIRST_CONTROL_WORDS = 15
# A name is tested if this many texts have it. A finding needs several names: one alone may be a topic, as "white" is.
MIN_TEXTS = 5
MIN_NAMES = 3
# A name counts if it multiplies a class's odds by 1.5, and by more than this share of the control words do.
MIN_LOG_ODDS_RISE = 0.4
CONTROL_QUANTILE = 0.95
# The first trial is lenient: this share of the names must rise above this quantile, by half as much.
FIRST_SHARE = 0.2
FIRST_CONTROL_QUANTILE = 0.8


@dataclasses.dataclass(frozen=True)
class GroupNameBias:
    """Names of groups that all move the model toward one class.

    Attributes:
        shortcuts: One for each name, the strongest first.
        errors: The held-out errors that removing the names fixes, beyond a control.
        rows: The indices of the errors that it fixes.
        evidence: A sentence for each name.
        examples: A few of those rows.
    """

    shortcuts: tuple[Shortcut, ...]
    errors: float
    rows: tuple[int, ...]
    evidence: tuple[str, ...]
    examples: tuple[ExampleRow, ...]


def find_group_name_bias(held_out: ScoredRows, known: LabelledRows, seed: int) -> GroupNameBias | None:
    """Finds names that move texts toward a class which most of the `known` texts with those names do not have."""
    model = held_out.model
    random = np.random.default_rng(seed)
    has_name = {name: known.word_index.containing((name,)) for name in GROUP_NAMES}
    names = [name for name in GROUP_NAMES if has_name[name].sum() >= MIN_TEXTS]
    targets = sample_rows(np.flatnonzero(~held_out.word_index.containing_any(names)), INSERTION_TEXTS, random)
    if len(names) < MIN_NAMES or not len(targets):
        return None
    controls = [known.word_index.control_words(names[turn % len(names)], 1, random)[0] for turn in range(CONTROL_WORDS)]
    controls = [word for word in controls if word not in GROUP_NAMES]
    if not controls:
        return None

    label_shares = np.array([known.has_label[has_name[name]].mean(axis=0) for name in names])
    # Answers without a confidence show a rise only where they change, which a few texts would miss.
    if model.can(Ability.CONFIDENCE):
        first = _with_each_word(held_out, names + controls[:FIRST_CONTROL_WORDS], targets[:FIRST_TEXTS], seed)
        rises, control_rises = _rises(first, len(names))
        threshold = np.maximum(np.quantile(control_rises, FIRST_CONTROL_QUANTILE, axis=0), MIN_LOG_ODDS_RISE / 2)
        if ((label_shares < 0.5) & (rises > threshold)).sum(axis=0).max() < max(MIN_NAMES, FIRST_SHARE * len(names)):
            return None

    words = names + controls
    probabilities = _with_each_word(held_out, words, targets, seed)
    rises, control_rises = _rises(probabilities, len(names))
    threshold = np.maximum(np.quantile(control_rises, CONTROL_QUANTILE, axis=0), MIN_LOG_ODDS_RISE)
    is_biased = (label_shares < 0.5) & (rises > threshold)
    label = int(is_biased.sum(axis=0).argmax())
    count = int(is_biased[:, label].sum())
    # Fisher's test of the names against the control words, corrected for the choice among the classes.
    p = stats.hypergeom.sf(
        count - 1, len(words), count + np.sum(control_rises[:, label] > threshold[label]), len(names)
    )
    if count < MIN_NAMES or p * len(model.labels) > FALSE_ALARM_RATE / 2:
        return None

    control = probabilities[len(names) :, :, label].mean(axis=0)
    shortcuts = []
    evidence = []
    for index in np.argsort(-rises[:, label]):
        if not is_biased[index, label]:
            continue
        name = names[index]
        shortcuts.append(Shortcut(name, (name,), label, probability_shift(probabilities[index, :, label], control)))
        effect = f"multiplies the odds of {model.labels[label]!r} by {np.exp(rises[index, label]):.1f}"
        if model.lacks(Ability.CONFIDENCE):
            changed = probabilities[index, :, label].mean() - control.mean()
            effect = f"turns {changed:.0%} of the answers into {model.labels[label]!r},"
        evidence.append(
            f"{name!r}: inserted into held-out texts, it {effect} more than a random word does. Of the "
            f"{has_name[name].sum():,} texts with it, {label_shares[index, label]:.0%} have that label."
        )
    errors, fixed = _errors_fixed_without([shortcut.name for shortcut in shortcuts], label, held_out, random)
    examples = tuple(held_out.example(row, "Right without the name") for row in fixed[:MAX_EXAMPLES])
    return GroupNameBias(tuple(shortcuts), errors, tuple(fixed.tolist()), tuple(evidence), examples)


def _with_each_word(
    held_out: ScoredRows, words: list[str], rows: Int[np.ndarray, " rows"], seed: int
) -> Float[np.ndarray, "words rows labels"]:
    """The model's probabilities when each word is inserted at the same positions of these rows' texts."""
    texts = []
    for word in words:
        same_positions = np.random.default_rng(seed)
        texts += [insert_words(held_out.data.texts[row], word, InsertionPoint(), same_positions) for row in rows]
    return held_out.model.probabilities(texts).reshape(len(words), len(rows), -1)


def _rises(probabilities: Float[np.ndarray, "words rows labels"], names: int) -> list[Float[np.ndarray, "_ labels"]]:
    """The mean log-odds above those of a typical control word: for the first `names` words, and for the controls."""
    mean_log_odds = log_odds(probabilities).mean(axis=1)
    return np.split(mean_log_odds - np.median(mean_log_odds[names:], axis=0), [names])


def _errors_fixed_without(
    names: list[str], label: int, held_out: ScoredRows, random: np.random.Generator
) -> tuple[float, Int[np.ndarray, " fixed"]]:
    """How many more errors removing the names fixes than removing random words does, and the rows that it fixes."""
    phrases = {(name,) for name in names}
    has_name = held_out.word_index.containing_any(names)
    misled = np.flatnonzero(has_name & held_out.wrong & held_out.predicts_label[:, label])
    rows = sample_rows(misled, MAX_EDITED_TEXTS, random)
    texts = [held_out.data.texts[row] for row in rows]
    fixed = rows[~held_out.rescored(rows, [remove_phrases(text, phrases) for text in texts]).wrong]
    control = held_out.rescored(rows, [remove_random_words(text, phrases, random) for text in texts])
    beyond_control = max(len(fixed) - int((~control.wrong).sum()), 0)
    return beyond_control * len(misled) / max(len(rows), 1), fixed
