"""The words that push a model to each wrong answer, for the column `word_weights` of `errors.csv`.

Each word is deleted once. That is far cheaper than `explain`, but misses a word whose meaning another repeats.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from trader_jax.checks.budget import may_cost
from trader_jax.checks.rows import ScoredRows
from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Ability, Model
from trader_jax.probes.explanation import ExplainedLabel
from trader_jax.probes.replacement import LARGE_NETWORK

# A text with more words than this is cut into as many phrases, and each of those is deleted.
MAX_DELETIONS = 32
# The words that the model may read in all, if it is small and if it is large. The first errors always get weights.
WORDS_TO_READ = 300_000
WORDS_TO_READ_IF_LARGE = 10_000
MIN_ERRORS = 3
SHOWN_WEIGHTS = 6
# A weight below this share of the text's largest is left out.
MIN_SHARE = 0.1
_ENTRY = re.compile(r"(.+?) \(([+-]\d+\.\d\d)\)(?:, |$)", re.DOTALL)

# A word or phrase as it is written, with the positions of all the words that are deleted with it.
Deletions = dict[str, list[int]]


def error_word_weights(model: Model, rows: ScoredRows, errors: Int[np.ndarray, " errors"]) -> list[str]:
    """A cell such as "refund (+1.20), card (-0.40)" for each error, as far as the cost allows. The rest are empty.

    A weight is how far the log-odds of the wrong answer fall without the word. A function that may cost money is
    not asked.
    """
    cells = [""] * len(errors)
    if may_cost(model) or not model.can(Ability.NEW_TEXTS) or not model.can(Ability.CONFIDENCE):
        return cells
    texts = [rows.data.texts[row] for row in errors]
    deletions = _within_cost(model, texts)
    edited = [[text, *_without_each(text, own)] for text, own in zip(texts, deletions, strict=False)]
    answers = model.classify(itertools.chain.from_iterable(edited))
    edges = itertools.pairwise(itertools.accumulate(map(len, edited), initial=0))
    for place, (start, end) in enumerate(edges):
        evidence = _wrong_decision(rows, errors[place]).evidence(answers.take(slice(start, end)), has_confidence=True)
        cells[place] = _cell(list(deletions[place]), evidence[0] - evidence[1:])
    return cells


def parse_word_weights(cell: str) -> dict[str, float]:
    """Reads a cell of `error_word_weights`.

    Example:
        >>> parse_word_weights("refund (+1.20), , (-0.40)")
        {'refund': 1.2, ',': -0.4}
    """
    return {words: float(weight) for words, weight in _ENTRY.findall(cell)}


def _within_cost(model: Model, texts: Sequence[str]) -> list[Deletions]:
    """The deletions of the first texts."""
    if model.black_box:
        is_large = model.describe()["kind"] != "estimator"
    else:
        is_large = model.require_network(Ability.NEW_TEXTS).classifier.network_weights > LARGE_NETWORK
    words_left = WORDS_TO_READ_IF_LARGE if is_large else WORDS_TO_READ
    chosen: list[Deletions] = []
    for text in texts:
        deletions = _deletions(text)
        words_left -= (len(deletions) + 1) * len(word_spans(text))
        if words_left < 0 and len(chosen) >= MIN_ERRORS:
            break
        chosen.append(deletions)
    return chosen


def _deletions(text: str) -> Deletions:
    spans = word_spans(text)
    deletions: Deletions = {}
    for positions in np.array_split(np.arange(len(spans)), min(len(spans), MAX_DELETIONS)) if spans else []:
        words = text[spans[positions[0]][0] : spans[positions[-1]][1]]
        deletions.setdefault(words.replace(PAIR_MARK, " "), []).extend(positions.tolist())
    return deletions


def _without_each(text: str, deletions: Deletions) -> list[str]:
    every_word = np.arange(len(word_spans(text)))
    return [rewrite(text, ~np.isin(every_word, positions)) for positions in deletions.values()]


def _wrong_decision(rows: ScoredRows, row: int) -> ExplainedLabel:
    """The model's answer. With several labels: one that it gives wrongly, or else one that it misses."""
    if not rows.model.multi_label:
        return ExplainedLabel(int(rows.predicted[row]))
    is_given = rows.predicts_label[row]
    label = int(np.where(is_given != rows.has_label[row], 1 + is_given, 0).argmax())
    return ExplainedLabel(label, present=bool(is_given[label]))


def _cell(words: Sequence[str], weights: np.ndarray) -> str:
    sizes = np.abs(weights)
    least = max(MIN_SHARE * sizes.max(initial=0), 0.005)
    largest = [index for index in np.argsort(-sizes, kind="stable")[:SHOWN_WEIGHTS] if sizes[index] >= least]
    return ", ".join(
        f"{words[index]} ({weights[index]:+.2f})" for index in sorted(largest, key=lambda at: -weights[at])
    )
