"""Errors in texts whose words the model does not know."""

import difflib

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.advice import model_kind
from trader_jax.checks.budget import MIN_TRIAL_TEXTS, affordable
from trader_jax.checks.editing import MAX_EDITED_TEXTS, replace_words, sample_rows
from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, t_test_above_zero
from trader_jax.checks.symptoms import AFTER_GENERAL_CAUSES, is_symptom, is_truncation
from trader_jax.checks.trials import EditTrial
from trader_jax.checks.vocabulary import unknown_words
from trader_jax.data.words import is_filler
from trader_jax.errors import counted, quoted
from trader_jax.models.model import Ability, Model

# Texts are cut into two groups at each of these shares of unknown words: any, a few, many and most.
SHARES = (0.01, 0.15, 0.3, 0.5)
# As many words as a person will read.
MAX_ITEMS = 20
# A known word stands in for an unknown one if `difflib` finds them this alike: one letter in four may differ.
MIN_LIKENESS = 0.75
# Bounds the time of the search for like spellings. The commonest unknown words are taken.
MAX_RESPELT_WORDS = 3000
# So many known words, those that share most letter trigrams with it, are compared with an unknown one.
COMPARED_WORDS = 5
# Respelling nearly always mends a few answers. Where that is the only evidence, it must add this much accuracy.
MIN_GAIN = 0.02


@register_check(
    "unknown_words", Ability.NEW_TEXTS, Ability.CONFIDENCE, order=AFTER_GENERAL_CAUSES + 20, multi_label=True
)
def find(inputs: CheckInputs) -> CheckResult:
    """Compares texts that have many unknown words with the others of their class, and tries known spellings."""
    held_out = inputs.held_out
    word_index = inputs.held_out.word_index
    meaningful = np.array([any(map(str.isalpha, word)) and not is_filler(word) for word in word_index.words])
    unknown = unknown_words(held_out, inputs.train, meaningful, inputs.random())
    if unknown is None:
        return CheckResult(skipped="The model's answers do not show which words it knows.")
    counts = word_index.presence @ unknown.astype(int)
    totals = word_index.presence @ meaningful.astype(int)
    overall = float(counts.sum() / max(totals.sum(), 1))
    sentence = f"The model does not know {overall:.1%} of the words in the held-out texts, stop words aside."
    measured = (Measurement("unknown_word_share", overall, sentence),)

    groups = {share: counts / np.maximum(totals, 1) >= share for share in SHARES}
    tests = {share: compare_rates(held_out.wrong, group, held_out.strata) for share, group in groups.items()}
    share = min(tests, key=lambda share: tests[share].p)
    level = FALSE_ALARM_RATE / 2
    fail_more = held_out.has_more_errors(groups[share], level / len(SHARES))
    edited, respelt, scale = _with_known_spellings(inputs, unknown, meaningful & ~unknown)
    fixed = edited[held_out.wrong[edited] & ~respelt.wrong]
    broken = int((~held_out.wrong[edited] & respelt.wrong).sum())
    forecast = EditTrial(edited, ~respelt.wrong, scale).forecast(inputs)
    # The probabilities show a real gain on fewer rows than the answers do.
    closer = _distance(held_out)[edited] - _distance(respelt)
    spelling_helps = forecast.value > 0 and t_test_above_zero(closer, held_out.resampler.take(edited)) <= level
    if not (fail_more or (spelling_helps and forecast.value >= MIN_GAIN)):
        return CheckResult(measurements=measured)
    errors = max(tests[share].extra if fail_more else 0.0, forecast.value * len(held_out))
    mended = fixed if spelling_helps else []
    rows = np.array(list(dict.fromkeys([*mended, *np.flatnonzero(groups[share] & held_out.wrong)])), int)
    if is_truncation(inputs, rows.tolist()) or is_symptom(inputs, groups[share], errors, held_out.strata):
        return CheckResult(measurements=measured)

    in_errors = word_index.presence.T @ np.isin(np.arange(len(held_out)), rows).astype(int) * unknown
    commonest = np.argsort(-in_errors, kind="stable")[:MAX_ITEMS]
    items = [word_index.words[number] for number in commonest if in_errors[number]]
    which = "with an unknown word" if share == SHARES[0] else f"with {share:.0%} or more unknown words"
    finding = f"Texts {which} fail more often." if fail_more else "Errors come from words that are spelt unusually."
    cause = Cause(
        "unknown_words",
        f"{finding} The model cannot read {quoted(items, 5)}.",
        errors,
        tuple(items),
        _advice(inputs.model, spelling_helps),
        (
            f"Of the held-out texts {which}, {tests[share].against('others in their classes')} are wrong.",
            f"Replacing unknown words by ones of like spelling fixes {counted(len(fixed), 'answer')} and breaks "
            f"{broken:,}.",
        ),
        held_out.examples(rows),
        tuple(rows.tolist()),
    )
    # What new training texts would teach cannot be tried without them.
    return CheckResult((cause.with_forecast(forecast if spelling_helps else None),), measured)


def _advice(model: Model, spelling_helps: bool) -> str:
    kind = model_kind(model)
    advice = "Add training texts with these words"
    if spelling_helps:
        advice = "Replace each unknown word by the known word that is spelt most like it, before the model reads a text"
    if kind == "ours":
        return f"{advice}. Or train with --vectors that cover these words."
    if kind == "estimator":
        return f"{advice}. Or add character n-grams to the features (analyzer='char_wb')."
    return f"{advice}."


def _distance(rows: ScoredRows) -> Float[np.ndarray, " rows"]:
    return np.abs(rows.has_label - rows.probabilities).sum(axis=1)


def _with_known_spellings(
    inputs: CheckInputs, unknown: Bool[np.ndarray, " words"], known: Bool[np.ndarray, " words"]
) -> tuple[Int[np.ndarray, " some"], ScoredRows, float]:
    """Runs the model on held-out texts with each unknown word replaced by a known one that is spelt like it.

    Returns:
        A sample of the rows that this changes, their new answers, and how many rows each of them stands for.
    """
    held_out = inputs.held_out
    words = np.array(held_out.word_index.words, object)
    vocabulary = set(words[known])
    if inputs.train:
        vocabulary |= set(inputs.train.word_index.words) - set(words[unknown])
    commonest = np.argsort(-held_out.word_index.texts_with[unknown], kind="stable")[:MAX_RESPELT_WORDS]
    replacements = _nearest_spellings(list(words[unknown][commonest]), sorted(vocabulary))
    changed = np.flatnonzero(held_out.word_index.containing_any(list(replacements)))
    count = affordable(inputs.model, min(len(changed), MAX_EDITED_TEXTS), at_least=MIN_TRIAL_TEXTS)
    rows = sample_rows(changed, count, inputs.random())
    after = held_out.rescored(rows, [replace_words(held_out.data.texts[row], replacements) for row in rows])
    return rows, after, len(changed) / max(len(rows), 1)


def _nearest_spellings(words: list[str], vocabulary: list[str]) -> dict[str, str]:
    """The likest word of the vocabulary, for each of `words` that has one. Their accents are ignored."""
    from sklearn.feature_extraction.text import CountVectorizer

    if not words or not vocabulary:
        return {}
    vectorizer = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3), binary=True, strip_accents="unicode")
    known = vectorizer.fit_transform(vocabulary)
    shared = (vectorizer.transform(words) @ known.T).tocsr()
    sizes = np.diff(known.indptr)
    without_accents = vectorizer.build_preprocessor()
    nearest = {}
    for number, word in enumerate(words):
        cells = slice(shared.indptr[number], shared.indptr[number + 1])
        others = shared.indices[cells]
        # Dice's coefficient, nearly: a word has as many trigrams as letters.
        likeness = shared.data[cells] / (len(word) + sizes[others])
        compared = [vocabulary[other] for other in others[np.argsort(-likeness, kind="stable")[:COMPARED_WORDS]]]
        if matches := difflib.get_close_matches(without_accents(word), compared, 1, MIN_LIKENESS):
            nearest[word] = matches[0]
    return nearest
