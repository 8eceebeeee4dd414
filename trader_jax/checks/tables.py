"""The tables that `check` writes: the errors, and the labels in order of doubt."""

from collections.abc import Iterable, Sequence

import numpy as np

from trader_jax.checks.findings import Cause, LabelDoubts
from trader_jax.checks.rows import ScoredRows, answer_name
from trader_jax.data.dataset import concatenate
from trader_jax.data.row_table import RowTable, row_table

_LABEL_COLUMNS = ("split", "row", "label", "suggested", "doubt", "flagged", "text", "text_pair")


def error_rows(examined: ScoredRows, causes: Iterable[Cause]) -> RowTable:
    """Every error, the most confident first, with the kinds of cause that touch it."""
    touched = [(cause.kind, set(cause.rows)) for cause in causes]
    wrong = np.flatnonzero(examined.wrong)
    errors = wrong[np.argsort(-examined.confidence[wrong], kind="stable")].tolist()
    findings: dict[str, Sequence] = {
        "label": [answer_name(examined.model, examined.classes[row]) for row in errors],
        "prediction": [examined.answer(row) for row in errors],
        "confidence": [round(float(examined.confidence[row]), 4) for row in errors],
        "causes": ["|".join(dict.fromkeys(kind for kind, rows in touched if row in rows)) for row in errors],
    }
    return row_table(examined.data.take(errors), findings)


def label_rows(doubts: Sequence[LabelDoubts]) -> RowTable:
    """Every examined row, the most doubtful first."""
    doubt = np.array([value for each in doubts for value in each.doubt.tolist()])
    order = np.argsort(-doubt, kind="stable")
    findings: dict[str, Sequence] = {
        "split": [each.rows.split for each in doubts for _ in range(len(each.rows))],
        "label": [answer_name(each.rows.model, given) for each in doubts for given in each.rows.classes],
        "suggested": [each.rows.model.labels[number] for each in doubts for number in each.suggested],
        # As many digits as the file keeps, so that it reads back the same.
        "doubt": [float(f"{value:.7g}") for value in doubt],
        "flagged": [flag for each in doubts for flag in each.flagged.tolist()],
    }
    data = concatenate([each.rows.data for each in doubts]).take(order)
    ordered = {name: [cells[row] for row in order] for name, cells in findings.items()}
    return row_table(data, ordered, first=_LABEL_COLUMNS)
