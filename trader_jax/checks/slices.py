"""Groups of rows that can be named in words."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.base import Scored
from trader_jax.data.stop_words import is_filler

FEWEST_ROWS, MOST_WORDS, MOST_VALUES = 8, 500, 200
# A numeric column with more distinct values than this is cut at its quantiles.
FEW_NUMBERS = 12
NEGATIONS = ("not", "no", "never", "nothing", "nobody", "none", "neither", "nor", "without", "hardly", "cannot")


class Slice(NamedTuple):
    """`name` is short, as `source=web`. `phrase` follows the word "texts", as `where source is 'web'`."""

    name: str
    phrase: str
    rows: Bool[np.ndarray, " rows"]


def column_slices(held_out: Scored) -> list[Slice]:
    """The common values of the user's columns, and the ends of numeric ones. Ids and restated labels give none."""
    slices: list[Slice] = []
    for column, cells in held_out.data.columns.items():
        values, numbers, counts = np.unique(np.array(list(cells), object), return_inverse=True, return_counts=True)
        if _restates_label(numbers, held_out):
            continue
        amounts = _amounts(values)
        if amounts is None or len(values) <= FEW_NUMBERS:
            for number in np.argsort(-counts, kind="stable")[:MOST_VALUES]:
                value = values[number]
                phrase = f"where {column} is {value[:60]!r}" if value else f"where {column} is empty"
                slices.append(Slice(f"{column}={value[:60]}", phrase, numbers == number))
        elif not _is_id(amounts, len(cells)):
            slices += [
                Slice(f"{column}{sign}{bound:g}", f"where {column} is {words} {bound:g}", rows)
                for sign, words, bound, rows in _ends(amounts[numbers])
            ]
    return _sizeable(slices)


def form_slices(held_out: Scored) -> list[Slice]:
    """Short texts, long ones, questions, and texts with an English negation."""
    wording = held_out.wording
    negations = [*NEGATIONS, *(word for word in wording.words if word.endswith("n't"))]
    slices = [
        Slice(f"length{sign}{bound:g}", f"of {words} {bound:g} words", rows)
        for sign, words, bound, rows in _ends(wording.lengths.astype(float))
    ]
    slices.append(Slice("negation", "with a negation", wording.holding_any(negations)))
    slices.append(Slice("question", "with a question mark", wording.holding_any(["?"])))
    return _sizeable(slices)


def word_slices(held_out: Scored) -> list[Slice]:
    wording = held_out.wording
    common = (wording.words[number] for number in np.argsort(-wording.texts_with, kind="stable")[:MOST_WORDS])
    return _sizeable([Slice(w, f"with the word {w!r}", wording.holding((w,))) for w in common if not is_filler(w)])


def _sizeable(slices: Sequence[Slice]) -> list[Slice]:
    distinct = {each.name: each for each in slices}.values()
    return [each for each in distinct if FEWEST_ROWS <= each.rows.sum() <= len(each.rows) - FEWEST_ROWS]


def _ends(amounts: Float[np.ndarray, " rows"]) -> Iterator[tuple[str, str, float, Bool[np.ndarray, " rows"]]]:
    """The lowest and the highest tenth, quarter and half."""
    for share in (0.1, 0.25, 0.5):
        low, high = np.nanquantile(amounts, [share, 1 - share], method="nearest")
        yield "<=", "at most", low, amounts <= low
        yield ">=", "at least", high, amounts >= high


def _amounts(values: Sequence[str]) -> Float[np.ndarray, " values"] | None:
    try:
        amounts = np.array([float(value) if value else math.nan for value in values])
    except ValueError:
        return None
    return amounts if np.isfinite(amounts).any() else None


def _is_id(amounts: Float[np.ndarray, " values"], rows: int) -> bool:
    return len(amounts) > 0.95 * rows and bool(np.all(amounts == np.round(amounts)))


def _restates_label(values: Int[np.ndarray, " rows"], held_out: Scored) -> bool:
    """Whether a column of few values tells the label, as a review's stars do."""
    if values.max() >= 5 * len(held_out.model.labels) or held_out.model.thresholds:
        return False
    table = np.zeros((values.max() + 1, len(held_out.model.labels)))
    np.add.at(table, (values, held_out.classes), 1)
    return len(values) - table.max(axis=1).sum() < 0.02 * (len(values) - table.sum(axis=0).max())
