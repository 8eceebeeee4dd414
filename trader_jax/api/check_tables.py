"""The tables that `check` writes: the errors, and the labels in order of doubt."""

from collections.abc import Iterable

import numpy as np

from trader_jax.checks.base import Cause, LabelDoubts, Scored
from trader_jax.data.tokenizer import PAIR_MARK


def error_rows(examined: Scored, causes: Iterable[Cause]) -> list[dict[str, str | float]]:
    """Every error, the most confident first, with the kinds of cause that touch it and the user's own columns."""
    touched, errors, table = [(cause.kind, set(cause.rows)) for cause in causes], np.flatnonzero(examined.wrong), []
    for row in errors[np.argsort(-examined.confidence[errors], kind="stable")].tolist():
        example = examined.example(row)
        text, mark, pair = example.text.partition(PAIR_MARK)
        cells: dict[str, str | float] = {"row": example.row, "text": text, **({"text_pair": pair} if mark else {})}
        cells |= {
            "label": example.label,
            "prediction": example.prediction,
            "confidence": round(float(examined.confidence[row]), 4),
            "causes": "|".join(dict.fromkeys(kind for kind, rows in touched if row in rows)),
        }
        for name, column in examined.data.columns.items():
            cells[f"data_{name}" if name in cells else name] = column[row]
        table.append(cells)
    return table


def label_rows(doubts: Iterable[LabelDoubts]) -> list[dict[str, str | float]]:
    """Every examined row, the most doubtful first."""
    table: list[dict[str, str | float]] = []
    for each in doubts:
        for place in range(len(each.rows)):
            example = each.rows.example(place)
            table.append(
                {
                    "split": example.split,
                    "row": example.row,
                    "label": example.label,
                    "suggested": each.rows.model.labels[each.suggested[place]],
                    "doubt": float(each.doubt[place]),
                    "flagged": bool(each.flagged[place]),
                    "text": example.text,
                }
            )
    return sorted(table, key=lambda cells: -float(cells["doubt"]))
