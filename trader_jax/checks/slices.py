"""Slices of the data: groups of rows by a column's value, by their form, or by a word."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.rows import ScoredRows
from trader_jax.data.words import is_filler

# A smaller slice cannot pass a corrected test.
MIN_ROWS = 8
# Every further slice makes the others' test stricter, so only the commonest words and values of a column are tried.
MAX_WORDS = 500
MAX_VALUES = 200
# A numeric column with more distinct values than this is cut at its quantiles. Months and ratings are not.
FEW_NUMBERS = 12
# A column of whole numbers is an id if this share of its cells differ.
ID_SHARE = 0.95
# A column restates the label if it has fewer than this many values a class, and leaves less than this share of the
# errors of always answering the commonest class.
RESTATING_VALUES = 5
RESTATING_ERRORS = 0.02
NEGATIONS = ("not", "no", "never", "nothing", "nobody", "none", "neither", "nor", "without", "hardly", "cannot")


InSlice = Callable[[ScoredRows], Bool[np.ndarray, " rows"]]
_SIGNS = {"<=": ("at most", np.less_equal), ">=": ("at least", np.greater_equal)}


class Slice(NamedTuple):
    """A group of rows.

    Attributes:
        name: Short, as `source=web`.
        phrase: Follows the word "texts", as `where source is 'web'`.
        rows: Which of the rows that it was made from are in it.
        in_slice: Selects the slice from any other rows.
    """

    name: str
    phrase: str
    rows: Bool[np.ndarray, " rows"]
    in_slice: InSlice


def column_slices(held_out: ScoredRows) -> list[Slice]:
    """The common values of the user's columns, and the ends of numeric ones. Ids and restated labels give none."""
    slices: list[Slice] = []
    for column, cells in held_out.data.columns.items():
        if column in held_out.model.answer_columns:
            continue
        values, numbers, counts = np.unique(np.array(list(cells), object), return_inverse=True, return_counts=True)
        if _restates_label(numbers, held_out):
            continue
        amounts = _amounts(values)
        if amounts is None or len(values) <= FEW_NUMBERS:
            for number in np.argsort(-counts, kind="stable")[:MAX_VALUES]:
                value = values[number]
                phrase = f"where {column} is {value[:60]!r}" if value else f"where {column} is empty"
                in_slice = functools.partial(_has_value, column, value)
                slices.append(Slice(f"{column}={value[:60]}", phrase, numbers == number, in_slice))
        elif not _is_id(amounts, len(cells)):
            measure = functools.partial(_column_amounts, column)
            slices += _ends(held_out, measure, column, f"where {column} is ", "")
    return _sizeable(slices)


def form_slices(held_out: ScoredRows) -> list[Slice]:
    """Short texts, long ones, questions, and texts with an English negation."""
    negations = [*NEGATIONS, *(word for word in held_out.word_index.words if word.endswith("n't"))]
    slices = list(_ends(held_out, lambda rows: rows.word_index.lengths.astype(float), "length", "of ", " words"))
    slices.append(_with_words(held_out, "negation", "with a negation", negations))
    slices.append(_with_words(held_out, "question", "with a question mark", ["?"]))
    return _sizeable(slices)


def word_slices(held_out: ScoredRows) -> list[Slice]:
    word_index = held_out.word_index
    common = (word_index.words[number] for number in np.argsort(-word_index.texts_with, kind="stable")[:MAX_WORDS])
    return _sizeable([_with_words(held_out, w, f"with the word {w!r}", [w]) for w in common if not is_filler(w)])


def _with_words(held_out: ScoredRows, name: str, phrase: str, words: Sequence[str]) -> Slice:
    return Slice(
        name, phrase, held_out.word_index.containing_any(words), lambda rows: rows.word_index.containing_any(words)
    )


def _has_value(column: str, value: str, rows: ScoredRows) -> Bool[np.ndarray, " rows"]:
    return np.array([cell == value for cell in rows.data.columns[column]], bool)


def _column_amounts(column: str, rows: ScoredRows) -> Float[np.ndarray, " rows"]:
    amounts = _amounts(rows.data.columns[column])
    return np.full(len(rows), math.nan) if amounts is None else amounts


def _sizeable(slices: Sequence[Slice]) -> list[Slice]:
    distinct = {each.name: each for each in slices}.values()
    return [each for each in distinct if MIN_ROWS <= each.rows.sum() <= len(each.rows) - MIN_ROWS]


def _ends(
    held_out: ScoredRows,
    measure: Callable[[ScoredRows], Float[np.ndarray, " rows"]],
    name: str,
    before: str,
    after: str,
) -> Iterator[Slice]:
    """The lowest and the highest tenth, quarter and half by some measure."""
    amounts = measure(held_out)

    def end(sign: str, bound: float) -> Slice:
        words, within = _SIGNS[sign]
        phrase = f"{before}{words} {bound:g}{after}"
        return Slice(
            f"{name}{sign}{bound:g}", phrase, within(amounts, bound), lambda rows: within(measure(rows), bound)
        )

    for share in (0.1, 0.25, 0.5):
        yield from map(end, _SIGNS, np.nanquantile(amounts, [share, 1 - share], method="nearest"))


def _amounts(values: Iterable[str]) -> Float[np.ndarray, " values"] | None:
    try:
        amounts = np.array([float(value) if value else math.nan for value in values])
    except ValueError:
        return None
    return amounts if np.isfinite(amounts).any() else None


def _is_id(amounts: Float[np.ndarray, " values"], rows: int) -> bool:
    return len(amounts) > ID_SHARE * rows and bool(np.all(amounts == np.round(amounts)))


def _restates_label(values: Int[np.ndarray, " rows"], held_out: ScoredRows) -> bool:
    """Whether a column of few values tells the label, as a review's stars do."""
    if values.max() >= RESTATING_VALUES * len(held_out.model.labels) or held_out.model.multi_label:
        return False
    table = np.zeros((values.max() + 1, len(held_out.model.labels)))
    np.add.at(table, (values, held_out.classes), 1)
    return len(values) - table.max(axis=1).sum() < RESTATING_ERRORS * (len(values) - table.sum(axis=0).max())
