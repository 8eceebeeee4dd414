"""What the cells of a label column mean: one class, several classes, or a number."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from trader_jax.data.annotators import DISAGREEMENT, agreed, annotators_answers
from trader_jax.data.cells import cell_text, cell_value
from trader_jax.data.dataset import Label, names_in
from trader_jax.data.labels import class_names, in_class_order, is_number, is_padded_number, label_key, tidy
from trader_jax.errors import UserError, counted, quoted

# Excel's error values, which appear as text in a CSV that was saved from a workbook.
EXCEL_ERRORS = frozenset({"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"})
_LIKE_MISSING = frozenset({"na", "n/a", "nan", "null", "<na>", "\\n", "-", "?"})
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_NAME_FIELDS = ("choices", "labels", "label", "name", "value")
# Separates the levels of a hierarchical label (a taxonomy path) until `_with_leaves` names it.
_LEVEL = "\x1f"


class ContinuousLabels(UserError):
    """The labels are continuous numbers, but the task needs classes."""


@dataclasses.dataclass(frozen=True)
class ParsedLabels:
    """The meaning of a label column.

    Attributes:
        by_cell: The label for each distinct cell: `""` if it is missing, and `()` if none of the classes applies.
        classes: The class names, in order.
        multi_label: Whether labels are tuples of classes.
        notes: What the user should know, such as which spellings were merged.
    """

    by_cell: Mapping[str, Label]
    classes: tuple[str, ...] = ()
    multi_label: bool = False
    notes: tuple[str, ...] = ()


def read_labels(
    cells: Counter[str], test_cells: Counter[str], column: str, separator: str | None, order: Sequence[str] = ()
) -> ParsedLabels:
    """Parses label cells as classes, and merges the spellings of each class.

    Args:
        cells: How often each cell occurs outside the test split.
        test_cells: The same for the test split.
        column: The column's name, for messages.
        separator: The value of `--label_separator`.
        order: Classes that should come first, in this order.
    """
    counts = cells + test_cells
    parsed = {cell: _parsed(cell, column, None if separator == "none" else separator) for cell in counts}
    parsed = _with_leaves(parsed)
    lists = {cell: label for cell, label in parsed.items() if isinstance(label, tuple)}
    notes = []
    if any(annotators_answers(cell_value(cell)) is not None for cell in counts):
        notes.append(f"Column {column!r} holds annotators' answers. {DISAGREEMENT}")
    if positions := _multi_hot_positions(lists.values()):
        lists = {cell: _marked(positions, flags) for cell, flags in lists.items()}
        parsed |= lists
        notes.append(f"Column {column!r} holds lists of 0 and 1, so its classes are their positions, from 0.")
    elif lists:
        _check_lists(lists, counts, column)
    elif not separator:
        _check_not_continuous(counts, column)
        notes += _check_unsplit([label for label in parsed.values() if label and isinstance(label, str)], column)

    # Spellings are settled without the test rows, so that nothing in a model depends on them.
    spelling = {position: position for position in positions}
    for part in (test_cells, cells):
        spellings: Counter[str] = Counter()
        for cell, count in part.items():
            spellings.update(dict.fromkeys(names_in(parsed[cell]), count))
        spelling |= {label_key(name): name for name in class_names(spellings)}
    place = {key: number for number, key in enumerate(dict.fromkeys(map(label_key, order)))}
    classes = tuple(sorted(in_class_order(spelling.values()), key=lambda name: place.get(label_key(name), len(place))))
    rank = {name: number for number, name in enumerate(classes)}
    named = {
        cell: tuple(sorted({spelling[label_key(name)] for name in names_in(label)}, key=rank.__getitem__))
        for cell, label in parsed.items()
    }
    if not positions:
        notes += _check_spellings([name for label in parsed.values() for name in names_in(label)], spelling, column)
    if odd := [name for name in classes if label_key(name) in _LIKE_MISSING]:
        notes.append(f"{quoted(odd)} in column {column!r} counts as a class. If it means no label, empty those cells.")
    multi_label = any(len(names) > 1 for names in named.values()) or bool(positions and not all(lists.values()))
    if not multi_label:
        return ParsedLabels({cell: "".join(names) for cell, names in named.items()}, classes, False, tuple(notes))
    if unmarked := sum(counts[cell] for cell, label in parsed.items() if label == ()):
        notes.append(f"{counted(unmarked, 'row has', 'rows have')} none of the labels. Such rows are kept.")
    return ParsedLabels(
        {cell: "" if parsed[cell] == "" else named[cell] for cell in named}, classes, True, tuple(notes)
    )


def _check_spellings(names: Sequence[str], class_of: Mapping[str, str], column: str) -> list[str]:
    """Reports which spellings count as one class. Refuses codes that differ only in zero padding, as 041 and 41."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        spellings.setdefault(label_key(name), []).append(name)
    merged = {key: typed for key, typed in spellings.items() if len(typed) > 1}
    numbers = [typed for key, typed in merged.items() if is_number(key) and len({name.strip() for name in typed}) > 1]
    if numbers and any(map(is_padded_number, names)):
        raise UserError(
            f"Column {column!r} has labels that are the same number but may be different codes: "
            f"{'; '.join(map(quoted, numbers[:8]))}. If they are different classes, put a letter before every code, "
            "as in C041. If they are one class, spell them alike."
        )
    if not merged:
        return []
    listed = "; ".join(f"{quoted(typed, len(typed))} as {class_of[key]!r}" for key, typed in merged.items())
    return [f"Spellings in column {column!r} that are read as one class: {listed}."]


def _with_leaves(parsed: dict[str, Label]) -> dict[str, Label]:
    """Names each path of a taxonomy by its leaf, or in full where two branches have the same leaf."""
    paths = {name for label in parsed.values() for name in names_in(label) if _LEVEL in name}
    if not paths:
        return parsed
    leaves = Counter(label_key(path.rpartition(_LEVEL)[2]) for path in paths)

    def named(path: str) -> str:
        leaf = path.rpartition(_LEVEL)[2]
        return leaf if leaves[label_key(leaf)] == 1 else path.removeprefix(_LEVEL).replace(_LEVEL, " > ")

    return {cell: tuple(map(named, label)) if isinstance(label, tuple) else label for cell, label in parsed.items()}


def read_numbers(cells: Collection[str], column: str) -> ParsedLabels:
    """Labels for a regressor, each as text that `float` reads."""
    by_cell = {}
    for cell in cells:
        missing = cell.strip() in EXCEL_ERRORS or label_key(cell) in {"", *_LIKE_MISSING}
        by_cell[cell] = "" if missing else _number(cell)
        if not missing and not by_cell[cell]:
            raise UserError(f"A regressor's labels are numbers, and column {column!r} has {quoted([cell])}.")
    return ParsedLabels(by_cell)


def _number(cell: str) -> str:
    """The cell as text that `float` reads, or empty if it is no finite number.

    A decimal comma is accepted, except in the ambiguous form `1,234`.
    """
    text = re.sub(r"^([+-]?\d+),(?!\d{3}$)(\d+)$", r"\1.\2", tidy(cell.replace("−", "-")))
    try:
        return text if math.isfinite(float(text)) else ""
    except ValueError:
        return ""


def _parsed(cell: str, column: str, separator: str | None) -> Label:
    """One cell as a class name, or as a tuple of names if it holds a list."""
    value = cell_value(cell)
    if cell.strip() in EXCEL_ERRORS:
        return ""
    if isinstance(value, str) and not separator:
        return cell if label_key(cell) else ""
    if (answers := annotators_answers(value)) is not None:
        return _parsed(agreed(answers), column, None)
    items = [item.strip() for item in cell.split(separator)] if isinstance(value, str) else _items(value)
    if items is None:
        field = f" A field is named as --label_column={column}.FIELD." if isinstance(value, dict) else ""
        raise UserError(
            f"Column {column!r} holds {'objects' if isinstance(value, dict) else 'lists'} that are not a text's "
            f"classes, such as {cell[:80]}. Spans, votes and scores cannot be trained on.{field}"
        )
    return tuple(item for item in items if label_key(item))


def _items(value: Any) -> list[str] | None:
    """The names in a list, in `{"choices": [...]}`, or in `{"name": 1, "other": 0}`. None for any other shape."""
    if isinstance(value, list):
        inner = [None if isinstance(item, list) else _items(item) for item in value]
        return None if None in inner else [name for names in inner for name in names or ()]
    if not isinstance(value, dict):
        return [cell_text(value)]
    if "start" in value:
        return None
    if isinstance(value.get("taxonomy"), list):
        paths = ["".join(_LEVEL + cell_text(level) for level in path) for path in value["taxonomy"]]
        return [path for path in paths if not any(other.startswith(path + _LEVEL) for other in paths)]
    if field := next((field for field in _NAME_FIELDS if field in value), None):
        return _items(value[field])
    flags = [cell_text(flag) or "0" for flag in value.values()]
    return list(_marked(list(map(str, value)), flags)) if all(map(is_flag, flags)) else None


def is_flag(cell: str) -> bool:
    return label_key(cell) in _FLAGS


def _marked(names: Sequence[str], flags: Sequence[str]) -> tuple[str, ...]:
    """The names whose flag is 1 or true."""
    return tuple(name for name, flag in zip(names, flags, strict=True) if _FLAGS[label_key(flag)])


def _multi_hot_positions(lists: Collection[tuple[str, ...]]) -> list[str]:
    """The positions as class names, if all lists are 0/1 vectors of one length. Else empty."""
    lengths = set(map(len, lists))
    is_multi_hot = len(lengths) == 1 and max(lengths) > 1 and all(is_flag(item) for items in lists for item in items)
    return list(map(str, range(max(lengths)))) if is_multi_hot else []


def _check_lists(lists: Mapping[str, tuple[str, ...]], counts: Counter[str], column: str) -> None:
    """Refuses lists that are token tags, votes or scores."""
    repeating = [cell for cell, items in lists.items() if len(set(items)) < len(items)]
    if sum(counts[cell] for cell in repeating) > counts.total() / 5:
        raise UserError(
            f"The lists in column {column!r} repeat a label, as in {repeating[0][:60]}, so they are tags of words or "
            "votes of annotators, and not a text's classes. Give one label, or one set of labels, for each text."
        )
    names = {item for items in lists.values() for item in items}
    if all(map(_number, names)) and any(0 < float(_number(name)) < 1 for name in names):
        raise UserError(
            f"Column {column!r} holds lists of scores, such as {next(iter(lists))[:60]}. Give classes, or 0 and 1."
        )


def _check_not_continuous(counts: Counter[str], column: str) -> None:
    """Raises `ContinuousLabels` if the cells look like regression targets."""
    values: Counter[float] = Counter()
    for cell, count in counts.items():
        if number := _number(cell):
            values[float(number)] += count
        elif label_key(cell) not in {"", *_LIKE_MISSING}:
            return
    # Codes such as 401.9 and ratings such as 3.5 are classes. They differ from continuous values by recurring.
    fractions = not all(value.is_integer() for value in values)
    mostly_different = len(values) > max(values.total() / 2, 10 if fractions else 200)
    if mostly_different or (fractions and len(values) > 20 and min(values.values()) < 3):
        raise ContinuousLabels(
            f"Column {column!r} holds continuous numbers ({len(values):,} values from {min(values):g} to "
            f"{max(values):g}), not classes. Use --system=regressor, or name another with --label_column."
        )


def _check_unsplit(labels: Sequence[str], column: str) -> list[str]:
    """Refuses cells such as `a|b` that are plainly several labels, and remarks on those that may be."""
    alone = set(map(label_key, labels))
    for mark in "|;,#/+ ":
        split = {label: parts for label in labels if len(parts := set(map(label_key, label.split(mark))) - {""}) > 1}
        uses = Counter(part for parts in split.values() for part in parts)
        possible = [label for label in split if mark == "|" or any(uses[p] > 1 or p in alone for p in split[label])]
        certain = [label for label in possible if split[label] <= alone or (mark == "|" and split[label] & alone)]
        if mark in "/+ ":  # Names of single classes often hold these.
            possible = certain
            certain = []
        if not possible:
            continue
        message = (
            f"Column {column!r} has cells such as {quoted((certain or possible)[:1])}. If they hold several labels, "
            f"pass --label_separator='{mark}'. If each is one class, pass --label_separator=none."
        )
        if certain and not all(map(_number, certain)):
            raise UserError(message)
        return [message]
    return []
