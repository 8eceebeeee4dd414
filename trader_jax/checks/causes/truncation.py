"""Errors in texts that are longer than the model reads."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.advice import model_kind
from trader_jax.checks.budget import MIN_TRIAL_TEXTS, affordable
from trader_jax.checks.editing import MAX_EDITED_TEXTS, sample_rows
from trader_jax.checks.findings import Cause, CheckResult, Measurement, Priority
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES
from trader_jax.checks.significance import FALSE_ALARM_RATE, log_odds, sign_test
from trader_jax.checks.trials import RETRAINING_DOUBT, EditTrial
from trader_jax.data.spans import word_spans
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import counted
from trader_jax.models.model import Ability, Model

# These two bound the calls of the model: the windows read of one text, and the texts on which the limit is measured.
MAX_WINDOWS = 8
MEASURED_TEXTS = 7
# If the model reads so many of the longest texts to both ends, it reads all.
LONGEST_TEXTS = 12
# A limit is confirmed on so many of the texts that exceed it.
CONFIRMING_TEXTS = 60
# So many added words change the answer of any model that reads them.
ADDED_WORDS = 20
# A length limit is believed only if this share of the longer texts behave as if they were cut. Not all do, since a
# model may count tokens, and this check counts words.
MIN_CUT_SHARE = 0.7


@dataclasses.dataclass(frozen=True)
class _LongText:
    """A text, of which the longest part may be cut. `starts` are the places of that part's words."""

    before: str
    part: str
    after: str
    starts: list[int]

    @classmethod
    def of(cls, text: str) -> "_LongText":
        part = max(text.split(PAIR_MARK), key=len)
        before, _, after = text.partition(part) if part else (text, "", "")
        return cls(before, part, after, [start for start, _ in word_spans(part)])

    def window(self, first: int, count: int) -> str:
        edges = [*self.starts, len(self.part)]
        return self.before + self.part[edges[first] : edges[min(first + count, len(self.starts))]].strip() + self.after

    def kept(self, side: str, count: int) -> str:
        return self.window(0 if side == "first" else max(len(self.starts) - count, 0), count)

    def lengthened(self, side: str, words: str) -> str:
        return self.before + (f"{self.part} {words}" if side == "first" else f"{words} {self.part}") + self.after


@register_check("truncation", Ability.NEW_TEXTS, Ability.CONFIDENCE, order=55)
def find(inputs: CheckInputs) -> CheckResult:
    """Finds the texts whose answer added words do not change, and scores their unread part in windows."""
    held_out = inputs.held_out
    model = inputs.model
    random = inputs.random()
    rows = sample_rows(np.arange(len(held_out)), MAX_EDITED_TEXTS, random)
    texts = [_LongText.of(held_out.data.texts[row]) for row in rows]
    answers = held_out.probabilities[rows]
    added = " ".join(held_out.word_index.words[word] for word in random.choice(held_out.word_index.stream, ADDED_WORDS))
    # A certain answer stays the same whatever is added, and so shows nothing.
    informative = answers.max(axis=1) < 1 - 1e-6
    if not informative.any():
        return CheckResult(skipped="The model's answers are all 0 or 1, and do not show how much of a text it reads.")

    def is_unchanged(places: Int[np.ndarray, " some"], side: str) -> Bool[np.ndarray, " some"]:
        return _same(model.probabilities(texts[place].lengthened(side, added) for place in places), answers[places])

    lengths = np.array([len(text.starts) for text in texts])
    longest = np.argsort(-lengths * informative, kind="stable")[: min(LONGEST_TEXTS, informative.sum())]
    unchanged = {side: is_unchanged(longest, side) for side in ("first", "last")}
    side = max(unchanged, key=lambda side: unchanged[side].sum())
    at_limit = longest[unchanged[side] & ~(unchanged["first"] & unchanged["last"])]
    if not len(at_limit):
        return CheckResult()
    measured = sample_rows(at_limit, MEASURED_TEXTS, random)
    limit = int(np.median([_words_read(model, texts[place], side, answers[place]) for place in measured]))
    cut = np.flatnonzero(lengths > limit)
    confirming = sample_rows(cut[informative[cut]], CONFIRMING_TEXTS, random)
    # Answers that are rounded also stay the same now and then, but not for every longer text.
    if not len(confirming) or is_unchanged(confirming, side).mean() < MIN_CUT_SHARE:
        return CheckResult()
    share = len(cut) / len(rows)
    sentence = (
        f"The model reads only about the {side} {limit} words of a text, and {share:.0%} of the texts are longer."
    )
    findings = CheckResult(measurements=(Measurement("truncated_share", share, sentence),))

    windows = int(np.ceil(np.minimum(np.ceil(lengths[cut] / limit) - 1, MAX_WINDOWS).mean()))
    cut = sample_rows(cut, affordable(model, len(cut), windows, MIN_TRIAL_TEXTS), random)
    wrong = held_out.wrong[rows[cut]]
    classes = held_out.classes[rows[cut]]
    rest = _read_rest(model, [texts[place] for place in cut], side, limit)
    # Where the part that it reads is mere padding, the rest does better alone.
    readings = {"all of": rest + limit * log_odds(answers[cut]), "the unread part of": rest}
    reading = max(readings, key=lambda name: np.sum(readings[name].argmax(axis=1) == classes))
    right = readings[reading].argmax(axis=1) == classes
    fixed = rows[cut][wrong & right]
    broken = int((~wrong & ~right).sum())
    if sign_test(len(fixed), broken) > FALSE_ALARM_RATE / len(readings):
        return findings
    scale = share * len(held_out) / len(cut)
    needed = int(np.quantile([len(text.starts) for text in texts], 0.99))
    cut_errors = np.flatnonzero(held_out.wrong & (held_out.word_index.lengths > limit))
    cause = Cause(
        "truncation",
        f"{sentence} The deciding words are often in the part that it does not read.",
        (len(fixed) - broken) * scale,
        (f"texts of more than {limit} words",),
        _advice(model, needed),
        (
            f"Reading {reading} {counted(len(cut), 'such text')} in windows fixes {counted(len(fixed), 'answer')} "
            f"and breaks {broken}.",
        ),
        tuple(held_out.example(row, "Right when the rest is read") for row in fixed[:MAX_EXAMPLES]),
        tuple(dict.fromkeys([*fixed.tolist(), *cut_errors.tolist()])),
        priority=Priority.INPUT,
    )
    forecast = EditTrial(rows[cut], right, scale).forecast(inputs, RETRAINING_DOUBT)
    return dataclasses.replace(findings, causes=(cause.with_forecast(forecast),))


def _advice(model: Model, needed: int) -> str:
    change = {
        "ours": "Train with a larger --max_length",
        "network": "Raise the tokenizer's length limit if the network allows it, or average its answers over windows",
    }.get(model_kind(model), "Raise the limit at which your code cuts a text, or average its answers over windows")
    return f"{change}: {needed} words would hold 99% of the texts. Remove any boilerplate first."


def _same(first: Float[np.ndarray, "texts labels"], second: Float[np.ndarray, "..."]) -> Bool[np.ndarray, " texts"]:
    return np.isclose(first, second, rtol=1e-5, atol=0).all(axis=1)


def _words_read(model: Model, text: _LongText, side: str, answer: Float[np.ndarray, " labels"]) -> int:
    """The fewest words from one side that give the whole text's answer, by bisection."""
    too_few = 0
    enough = max(len(text.starts), 1)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if _same(model.probabilities([text.kept(side, middle)]), answer)[0]:
            enough = middle
        else:
            too_few = middle
    return enough


def _read_rest(model: Model, texts: list[_LongText], side: str, limit: int) -> Float[np.ndarray, "texts labels"]:
    """The log-odds of the windows that the model never reads, weighted by their words and added up."""
    owners = []
    windows = []
    sizes = []
    for number, text in enumerate(texts):
        begin, end = (limit, len(text.starts)) if side == "first" else (0, len(text.starts) - limit)
        for first in range(begin, end, limit)[:MAX_WINDOWS]:
            owners.append(number)
            sizes.append(min(limit, end - first))
            windows.append(text.window(first, sizes[-1]))
    totals = np.zeros((len(texts), len(model.labels)))
    np.add.at(totals, np.array(owners, int), log_odds(model.probabilities(windows)) * np.array(sizes)[:, None])
    return totals
