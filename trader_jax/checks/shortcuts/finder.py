"""Finds the words that a model uses as a shortcut to a class, and estimates the errors that they cause.

Candidates come from the data (`candidates.py`). Each is confirmed by inserting it into held-out texts of other
classes, against a control of random words that are as frequent. One that the model follows is still cleared if it does
too little harm, if removing it mends nothing, or if it means its class (`meaning.py`). Names of groups of people are
always tested (`group_names.py`).
"""

import dataclasses

import numpy as np
from jaxtyping import Int

from trader_jax.checks.budget import affordable
from trader_jax.checks.editing import insert_words, remove_phrases, remove_random_words, sample_rows
from trader_jax.checks.reference_fit import ReferenceFit, fit_to_rows
from trader_jax.checks.rows import MAX_EXAMPLES, ExampleRow, LabelledRows, ScoredRows
from trader_jax.checks.shortcuts.candidates import Contradiction, ShortcutCandidate, find_candidates
from trader_jax.checks.shortcuts.group_names import GroupNameBias, find_group_name_bias
from trader_jax.checks.shortcuts.meaning import means_its_class
from trader_jax.checks.shortcuts.shortcut import Shortcut, probability_shift
from trader_jax.checks.significance import FALSE_ALARM_RATE, log_odds, sign_test, t_test_above_zero
from trader_jax.errors import counted
from trader_jax.models.function_model import BudgetSpent

# How many held-out texts a candidate is inserted into. That shows a rise in a tenth of them.
INSERTION_TEXTS = 150
# A candidate that clearly does not raise its class in so many of them is spared the others.
FIRST_INSERTIONS = 40
# It is removed from at most so many, which gives the share of answers that this mends to about three points.
MAX_REMOVALS = 300
# The least rise in a class's log-odds that counts as using a word. It multiplies the odds by about 1.1.
MIN_LOG_ODDS_RISE = 0.1
# Most real data has some harmless tag, such as a news agency's name. A shortcut puts this share of the answers at risk.
MIN_HARM = 0.01


@dataclasses.dataclass(frozen=True)
class ConfirmedCandidate:
    """A candidate that the model uses.

    Attributes:
        shortcut: The words and their class.
        seen_errors: The held-out errors that it causes.
        hidden_errors: The further errors to expect on as many new texts.
        rows: The indices of the held-out errors that it touches.
        evidence: How it was confirmed, in words.
        examples: Rows whose answer it changes.
        is_contradicted: Whether the held-out labels speak against it.
        removal_helps: Whether removing it mends enough errors for the sign that made it a candidate.
    """

    shortcut: Shortcut
    seen_errors: float
    hidden_errors: float
    rows: tuple[int, ...]
    evidence: str
    examples: tuple[ExampleRow, ...]
    is_contradicted: bool
    removal_helps: bool


@dataclasses.dataclass(frozen=True)
class ShortcutSearch:
    """The result of `find_shortcuts`.

    Attributes:
        confirmed: The shortcuts, the one with most errors first.
        cleared: The candidates that the model uses, and that were not shown to be shortcuts.
        unused: The names of the other candidates.
        group_names: The model's reaction to names of groups of people, if it has one.
    """

    confirmed: list[ConfirmedCandidate]
    cleared: list[Shortcut]
    unused: list[str]
    group_names: GroupNameBias | None

    @property
    def shortcuts(self) -> list[Shortcut]:
        """Everything that was found, each once."""
        found = {each.shortcut.phrase: each.shortcut for each in self.confirmed}
        for shortcut in self.group_names.shortcuts if self.group_names else ():
            found.setdefault(shortcut.phrase, shortcut)
        return list(found.values())


@dataclasses.dataclass(frozen=True)
class _RemovalEffect:
    """What removing a candidate from the held-out texts does. The floats are scaled from a sample to all texts."""

    fixed_beyond_control: float
    broken: float
    broken_in_sample: int
    fixed_rows: tuple[int, ...]
    examples: tuple[ExampleRow, ...]


def find_shortcuts(
    held_out: ScoredRows, train: LabelledRows | None, seed: int, reference: ReferenceFit | None = None
) -> ShortcutSearch:
    """Searches for the shortcuts of the model that scored `held_out`.

    Args:
        held_out: Rows that the model was not trained on. Only their texts are edited and given to the model.
        train: The rows that it was trained on, if they are known.
        seed: Fixes all randomness.
        reference: The reference model of these rows. Without it, one is fitted on n-grams if a candidate needs it.

    Raises:
        BudgetSpent: If the model's budget of calls ends before any shortcut is confirmed.
    """
    candidates = find_candidates(held_out, train)
    known = train or held_out
    confirmed = []
    cleared = []
    unused = []
    group_names = None
    try:
        for candidate in candidates:
            result = _confirm(candidate, held_out, known, FALSE_ALARM_RATE / len(candidates), seed)
            if result is None:
                unused.append(candidate.name)
                continue
            harm = (result.seen_errors + result.hidden_errors) / len(held_out)
            is_shortcut = harm >= MIN_HARM and (candidate.looks_inserted or result.removal_helps)
            if is_shortcut and candidate.contradiction is not Contradiction.TRAINING_LABELS:
                reference = reference or fit_to_rows(held_out, train)
                if reference:
                    fitted = known if reference.saw_training_rows else held_out
                    is_shortcut = not means_its_class(candidate, reference, fitted, seed)
            if is_shortcut:
                confirmed.append(result)
            else:
                cleared.append(result.shortcut)
        group_names = find_group_name_bias(held_out, known, seed)
    except BudgetSpent:
        # What was confirmed holds, but an unfinished search must not look like a clean result.
        if not confirmed:
            raise
    confirmed.sort(key=lambda each: -each.seen_errors - each.hidden_errors)
    return ShortcutSearch(confirmed, cleared, unused, group_names)


def _confirm(
    candidate: ShortcutCandidate, held_out: ScoredRows, known: LabelledRows, level: float, seed: int
) -> ConfirmedCandidate | None:
    """Tests at this level whether the model follows a candidate. The control words come from the `known` rows."""
    random = np.random.default_rng(seed)
    label = candidate.label
    has_words = held_out.word_index.containing(candidate.phrase)
    in_class = held_out.has_label[:, label]
    eligible = np.flatnonzero(~has_words & ~in_class & ~held_out.predicts_label[:, label])
    # A third of the calls is left for the removals.
    count = affordable(held_out.model, min(len(eligible), INSERTION_TEXTS), calls_each=3, at_least=FIRST_INSERTIONS)
    targets = random.permutation(eligible)[:count]
    if not len(targets):
        return None

    columns = [known.word_index.control_words(word, len(targets), random) for word in candidate.phrase]
    control_phrases = [" ".join(words) for words in zip(*columns, strict=True)]
    for count in sorted({min(FIRST_INSERTIONS, len(targets)), len(targets)}):
        edited = _with_inserted(held_out, targets[:count], [candidate.name] * count, candidate, seed)
        control = _with_inserted(held_out, targets[:count], control_phrases[:count], candidate, seed)
        rise = log_odds(edited.probabilities[:, label]) - log_odds(control.probabilities[:, label])
        if rise.mean() + 3 * rise.std() / np.sqrt(count) < MIN_LOG_ODDS_RISE:
            return None
    if rise.mean() < MIN_LOG_ODDS_RISE or t_test_above_zero(rise, held_out.resampler.take(targets)) > level:
        return None

    removal = _removal_effect(candidate, held_out, np.flatnonzero(has_words), random)
    seen_errors = removal.fixed_beyond_control
    rows = removal.fixed_rows
    removal_helps = seen_errors > 0
    if candidate.contradiction is Contradiction.ANSWERS:
        # Removing any strong word mends the errors that it is in, and breaks about as many right answers.
        removal_helps = removal_helps and sign_test(len(rows), removal.broken_in_sample) <= FALSE_ALARM_RATE

    flipped = edited.predicts_label[:, label]
    flipped_by_control = control.predicts_label[:, label]
    class_name = held_out.model.labels[label]
    evidence = (
        f"{candidate.name!r}: {candidate.reason} Inserted into {len(targets)} held-out texts of other classes, it "
        f"changes {counted(flipped.sum(), 'answer')} to {class_name!r}; equally frequent random words change "
        f"{flipped_by_control.sum()}."
    )
    if has_words.any():
        evidence += (
            f" Removing it from the {counted(has_words.sum(), 'text')} with it fixes {counted(len(rows), 'answer')} "
            "and breaks "
            f"{removal.broken:.0f}."
        )

    # New texts may have the words in every class, or in none. The worse of the two cases counts.
    newly_exposed = max(candidate.coverage - has_words[~in_class].mean(), 0) * len(eligible)
    if_everywhere = float(newly_exposed * (flipped.mean() - flipped_by_control.mean()))
    if_nowhere = removal.broken - seen_errors
    hidden_errors = max(if_everywhere, if_nowhere, 0)

    note = f"With {candidate.name!r} inserted: {class_name}"
    examples = (*removal.examples, *(held_out.example(row, note) for row in targets[flipped][:MAX_EXAMPLES]))
    shift = probability_shift(edited.probabilities[:, label], control.probabilities[:, label])
    shortcut = Shortcut(candidate.name, candidate.phrase, label, shift)
    # A word that is rare in the held-out rows may fail the test of its labels, and still do plain harm there.
    is_contradicted = candidate.contradiction is not None or seen_errors > removal.broken
    return ConfirmedCandidate(
        shortcut, seen_errors, hidden_errors, rows, evidence, examples, is_contradicted, removal_helps
    )


def _with_inserted(
    held_out: ScoredRows,
    rows: Int[np.ndarray, " rows"],
    phrases: list[str],
    candidate: ShortcutCandidate,
    seed: int,
) -> ScoredRows:
    """Scores these rows with one of `phrases` inserted into each, where the candidate stands in its texts.

    Every call draws the same positions, so that a candidate and its control differ only in their words.
    """
    random = np.random.default_rng(seed)
    texts = [held_out.data.texts[row] for row in rows]
    texts = [insert_words(text, words, candidate.place, random) for text, words in zip(texts, phrases, strict=True)]
    return held_out.rescored(rows, texts)


def _removal_effect(
    candidate: ShortcutCandidate,
    held_out: ScoredRows,
    with_words: Int[np.ndarray, " rows"],
    random: np.random.Generator,
) -> _RemovalEffect:
    count = affordable(held_out.model, min(len(with_words), MAX_REMOVALS), calls_each=2)
    rows = sample_rows(with_words, count, random)
    scale = len(with_words) / max(len(rows), 1)
    wrong = held_out.wrong[rows]
    after = held_out.rescored(rows, [remove_phrases(held_out.data.texts[row], {candidate.phrase}) for row in rows])
    misled = wrong & held_out.predicts_label[rows, candidate.label]
    fixed = misled & ~after.wrong
    control_texts = [remove_random_words(held_out.data.texts[row], {candidate.phrase}, random) for row in rows[misled]]
    fixed_by_control = ~held_out.rescored(rows[misled], control_texts).wrong
    examples = [
        held_out.example(rows[index], f"Without {candidate.name!r}: {after.answer(index)}")
        for index in np.flatnonzero(fixed)[:MAX_EXAMPLES]
    ]
    return _RemovalEffect(
        fixed_beyond_control=max(int(fixed.sum()) - int(fixed_by_control.sum()), 0) * scale,
        broken=float((~wrong & after.wrong).sum() * scale),
        broken_in_sample=int((~wrong & after.wrong).sum()),
        fixed_rows=tuple(rows[fixed].tolist()),
        examples=tuple(examples),
    )
