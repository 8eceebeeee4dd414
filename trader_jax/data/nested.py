"""Texts and labels that lie inside lists and objects, as annotation tools export them."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from trader_jax.data.annotators import DISAGREEMENT, agreed, is_submitted
from trader_jax.data.cells import blank, cell_text, cell_value, is_nested, mapped, sample_cells
from trader_jax.data.table import Table
from trader_jax.errors import UserError

# An object with more keys is a dictionary of data, such as word counts, and not a record.
_MOST_FIELDS = 50
_DEEPEST = 3
# A list under such a name has one answer for each annotator: Argilla's `label.responses`, or SNLI's.
_ANSWERS_COLUMN = re.compile(r".+\.responses|(.+_)?votes|annotator_labels")


def with_fields(table: Table) -> Table:
    """The table with one more column for each field of its objects, under names such as `data.text`."""
    columns, nested = dict(table.columns), set(table.nested)
    parents = [name for name in columns if name in nested]
    for _ in range(_DEEPEST):
        children = []
        for parent in parents:
            objects = [value for value in _values(columns[parent]) if isinstance(value, dict)]
            keys = dict.fromkeys(key for value in objects for key in value)
            for key in keys if len(keys) <= _MOST_FIELDS else ():
                columns.setdefault(f"{parent}.{key}", mapped(functools.partial(_field, key), columns[parent]))
                if any(is_nested(value.get(key)) for value in objects):
                    children.append(f"{parent}.{key}")
        nested.update(parents := children)
    return dataclasses.replace(table, columns=columns, nested=frozenset(nested))


def _values(cells: Sequence[str]) -> list[Any]:
    return list(map(cell_value, sample_cells(cells)))


def _field(key: str, cell: str) -> str:
    value = cell_value(cell)
    return cell_text(value.get(key)) if isinstance(value, dict) else ""


def parent_of(table: Table, column: str) -> str | None:
    """The column of objects that this column is a field of."""
    return next((name for name in table.nested if column.startswith(f"{name}.")), None)


def holds_words(table: Table, column: str) -> bool:
    """Whether every cell is a list of words or sentences."""
    cells = table.columns[column]
    if not any(cell.startswith("[") for cell in cells[:100]):
        return False
    values = _values(cells)
    return any(values) and all(isinstance(value, list) and _is_words(value) for value in values)


def _is_words(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items)


def joined_words(table: Table, column: str, cell: str) -> str:
    """A list of words or sentences as one text. Any other list, and any object, is refused."""
    value = cell_value(cell)
    if isinstance(value, str):
        return value
    if isinstance(value, list) and _is_words(value):
        return " ".join(value)
    raise UserError(
        f"{table.name}: column {column!r} holds {'objects' if isinstance(value, dict) else 'lists'} that are not "
        f"words, such as {cell[:60]}. Name a column of texts with --text_column; a field is named as {column}.FIELD."
    )


def annotated_labels(table: Table) -> tuple[dict[str, Sequence[str]], str]:
    """Columns of labels from an export of Label Studio or Prodigy, and how they were made. None from other tables."""
    columns = table.columns
    for name in table.nested & {"annotations", "completions"}:
        results = (result for value in _values(columns[name]) for results in _results(value) for result in results)
        if questions := dict.fromkeys(result.get("from_name", "label") for result in results):
            labels = {f"{name}.{key}": mapped(functools.partial(_agreed, key), columns[name]) for key in questions}
            return dict(labels), DISAGREEMENT
    answers = set(sample_cells(columns.get("answer", [])))
    if "accept" in answers and answers <= {"accept", "reject", "ignore"}:
        if "accept" not in columns and len(set(sample_cells(columns.get("label", [])))) <= 1:
            answered = mapped(lambda answer: "" if answer == "ignore" else answer, columns["answer"])
            return {"answer": answered}, "The classes are the answers accept and reject."
        name = "accept" if "accept" in columns else "label"
        accepted = mapped(lambda label, answer: label if answer == "accept" else "", columns[name], columns["answer"])
        return {name: accepted}, "A row whose answer is not accept has no label."
    return {}, ""


def agreed_labels(table: Table, column: str) -> Sequence[str] | None:
    """For a column with a list of annotators' answers in each row, the answer that they share. None for others."""
    cells = table.columns[column]
    if not _ANSWERS_COLUMN.fullmatch(column) or not all(isinstance(value, list) for value in _values(cells)):
        return None
    return mapped(_agreed_responses, cells, table.columns.get(f"{column}.status", blank(len(table))))


def _agreed_responses(cell: str, status_cell: str) -> str:
    answers = cell_value(cell)
    statuses = cell_value(status_cell) or [None] * len(answers)
    return agreed(answer for answer, status in zip(answers, statuses, strict=False) if is_submitted(status))


def _results(annotations: Any) -> list[list[dict[str, Any]]]:
    """For each of Label Studio's annotators, the answers that are classes, a taxonomy's paths or a rating."""
    return [
        [result for result in annotation["result"] if _choice(result) is not None]
        for annotation in (annotations if isinstance(annotations, list) else [])
        if isinstance(annotation, dict) and annotation.get("result") and not annotation.get("was_cancelled")
    ]


def _choice(result: Any) -> Any:
    value = result.get("value") if isinstance(result, dict) else None
    if not isinstance(value, dict):
        return None
    if value.get("taxonomy"):
        return {"taxonomy": sorted(value["taxonomy"])}
    return sorted(value["choices"]) if value.get("choices") else value.get("rating")


def _agreed(question: str, cell: str) -> str:
    results = (result for results in _results(cell_value(cell)) for result in results)
    return agreed(_choice(result) for result in results if result.get("from_name", "label") == question)
