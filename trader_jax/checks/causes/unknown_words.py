"""Errors in texts whose words the model does not know."""

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, log_odds
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.data.words import is_filler
from trader_jax.errors import quoted

# Texts are cut into two groups at each of these shares of unknown words.
SHARES = (0.01, 0.15, 0.3, 0.5)
MAX_WORDS = 20_000
MAX_ITEMS = 20
_NONSENSE = ("qzxjvkwq", "xkqwzzvjb")


@register_check("unknown_words", order=80, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Compares texts that have many unknown words with the others of their class."""
    held_out = inputs.held_out
    word_index = inputs.held_out.word_index
    meaningful = np.array([any(map(str.isalpha, word)) and not is_filler(word) for word in word_index.words])
    unknown = _unknown(held_out, meaningful)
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
    if not held_out.has_more_errors(groups[share], FALSE_ALARM_RATE / len(SHARES)):
        return CheckResult(measurements=measured)
    rows = np.flatnonzero(groups[share] & held_out.wrong)
    in_errors = word_index.presence.T @ (groups[share] & held_out.wrong).astype(int) * unknown
    commonest = np.argsort(-in_errors, kind="stable")[:MAX_ITEMS]
    items = [word_index.words[number] for number in commonest if in_errors[number]]
    which = "with an unknown word" if share == SHARES[0] else f"with {share:.0%} or more unknown words"
    cause = Cause(
        "unknown_words",
        f"Texts {which} fail more often. The model cannot read {quoted(items, 5)}.",
        tests[share].extra,
        tuple(items),
        "Fix the spelling or encoding if that is the cause. Otherwise add training texts with these words, or train "
        "with --vectors that cover them.",
        (f"Of the held-out texts {which}, {tests[share].against('others in their classes')} are wrong.",),
        held_out.examples(rows),
        tuple(rows.tolist()),
    )
    return CheckResult((cause,), measured)


def _unknown(held_out: ScoredRows, asked: Bool[np.ndarray, " words"]) -> Bool[np.ndarray, " words"] | None:
    """A word is unknown if the model answers as it does for nonsense, which any model can be asked.

    None if it tells hardly any word from nonsense, as a model that gives only 0 and 1 does.
    """
    word_index = held_out.word_index
    numbers = np.flatnonzero(asked)
    numbers = numbers[np.argsort(-word_index.texts_with[numbers], kind="stable")[:MAX_WORDS]]
    parts = held_out.data.texts[0].count(PAIR_MARK) + 1
    words = [*_NONSENSE, *(word_index.words[number] for number in numbers)]
    answers = log_odds(held_out.model.probabilities(PAIR_MARK.join([word] * parts) for word in words))
    as_nonsense = np.abs(answers[1:] - answers[0]).max(axis=1) < 1e-5
    unknown = np.zeros(len(asked), bool)
    # A model that tells one nonsense from another reads pieces of words, and so knows them all.
    unknown[numbers] = as_nonsense[1:] & as_nonsense[0]
    return None if word_index.texts_with[unknown].sum() > 0.9 * word_index.texts_with[numbers].sum() else unknown
