"""Several annotators' answers to one question. They give a text one label, or none, and never one label each."""

import re
from collections.abc import Iterable
from typing import Any

from trader_jax.data.cells import cell_text

DISAGREEMENT = "A row whose annotators disagree, or skipped it, has no label."
_ANNOTATOR = re.compile(r"(user|annotator|worker|rater)s?(_?ids?|name)?|completed_by", re.IGNORECASE)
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
    """The answer that all annotators gave, as a cell. It is empty if they disagree, or if nobody answered."""
    unordered = (sorted(answer, key=cell_text) if isinstance(answer, list) else answer for answer in answers)
    cells = set(map(cell_text, unordered)) - {""}
    return cells.pop() if len(cells) == 1 else ""
