"""Labels in the exports of annotation tools: Label Studio, Prodigy and Argilla.

A row gets the answer that all its annotators gave, and no label if they disagree.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from trader_jax.data.cells import blank, cell_text, cell_value, mapped, sample_cells, sample_values
from trader_jax.data.table import Table

DISAGREEMENT = "A row whose annotators disagree, or skipped it, has no label."
_ANNOTATOR = re.compile(r"(user|annotator|worker|rater)s?(_?ids?|name)?|completed_by", re.IGNORECASE)
# A list under such a name has one answer for each annotator: Argilla's `label.responses`, or SNLI's.
_ANSWERS_COLUMN = re.compile(r".+\.responses|(.+_)?votes|annotator_labels")
_ANSWER_FIELDS = ("value", "label", "labels", "choices", "answer")


def annotators_answers(value: Any) -> list[Any] | None:
    """The submitted answers in a list of objects that each name their annotator. None for any other value.

    `datasets` stores such a list as one object of lists, which is read too.
    """
    if isinstance(value, dict) and all(isinstance(cells, list) for cells in value.values()):
        keys = list(value)
        responses = [dict(zip(keys, cells, strict=True)) for cells in zip(*value.values(), strict=False)]
    elif isinstance(value, list) and value and all(isinstance(response, dict) for response in value):
        keys = list(value[0])
        responses = value
    else:
        return None
    field = next((field for field in _ANSWER_FIELDS if field in keys), None)
    if not field or "start" in keys or not any(_ANNOTATOR.fullmatch(str(key)) for key in keys):
        return None
    return [response.get(field) for response in responses if is_submitted(response.get("status"))]


def is_submitted(status: Any) -> bool:
    return status not in ("draft", "discarded")


def agreed(answers: Iterable[Any]) -> str:
    """The answer that all annotators gave, as a string. It is empty if they disagree, or if nobody answered."""
    unordered = (sorted(answer, key=cell_text) if isinstance(answer, list) else answer for answer in answers)
    cells = set(map(cell_text, unordered)) - {""}
    return cells.pop() if len(cells) == 1 else ""


def annotated_labels(table: Table) -> tuple[dict[str, Sequence[str]], str]:
    """The label columns of a Label Studio or Prodigy export, and a note on them. Both are empty for other tables."""
    columns = table.columns
    for name in table.nested & {"annotations", "completions"}:
        results = (
            result for value in sample_values(columns[name]) for results in _results(value) for result in results
        )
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
    if not _ANSWERS_COLUMN.fullmatch(column) or not all(isinstance(value, list) for value in sample_values(cells)):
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
