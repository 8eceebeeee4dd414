"""`labels.csv`: the labels in order of doubt, for a person to correct and hand back as `--corrections`."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.checks.analysis import ErrorAnalysis
from trader_jax.checks.findings import LabelDoubts
from trader_jax.checks.label_review import RandomOrder
from trader_jax.checks.missing_labels import class_number
from trader_jax.checks.rows import LabelledRows
from trader_jax.data.corrections import LABEL_COLUMNS, correction_cell
from trader_jax.data.dataset import Dataset, Label, concatenate, names_in
from trader_jax.data.row_matching import text_hash
from trader_jax.data.row_table import RowTable, row_table
from trader_jax.data.splits import HELD_OUT, ExaminedRows


@dataclasses.dataclass(frozen=True)
class _Finding:
    """What the check says of one row. A row that was not judged has no doubt and no suggestion."""

    split: str
    suggested: str = ""
    doubt: float | None = None
    flagged: bool = False


def label_table(analysis: ErrorAnalysis, examined: ExaminedRows, order: RandomOrder) -> RowTable:
    """Every examined row, the most doubtful first, and at the end the rows that have been reviewed.

    Reviewed rows and those of the random sample are listed even if they were not examined. So the table alone carries
    all corrections into the next round.
    """
    data = order.data
    inputs = analysis.inputs
    scored = [rows for rows in (inputs.train, inputs.held_out) if rows]
    findings = [finding for rows in scored for finding in _findings(analysis, rows, data)]
    listed = concatenate([rows.data for rows in scored])

    is_wanted = data.reviewed.copy()
    is_wanted[order.sample] = True
    if inputs.out_of_scope:
        is_wanted |= np.isin(data.row_keys, inputs.out_of_scope.data.row_keys)
    others = data.take(is_wanted & (data.dropped | ~np.isin(data.row_keys, listed.row_keys)))
    findings += map(_Finding, _splits(others, examined))
    rows = concatenate([listed, others])

    doubt = np.array([-1 if finding.doubt is None else finding.doubt for finding in findings])
    by_doubt = np.lexsort([-doubt, rows.reviewed])
    return _table(rows.take(by_doubt), [findings[row] for row in by_doubt.tolist()], order)


def _findings(analysis: ErrorAnalysis, rows: LabelledRows, data: Dataset) -> list[_Finding]:
    model = rows.model
    # The table speaks of the data's labels, so it spells the classes as the data does.
    spelling = {class_number(model, name): name for name in data.classes}
    names = np.array([spelling.get(number, name) for number, name in enumerate(model.labels)], object)
    doubts = next((each for each in analysis.label_doubts if each.rows.split == rows.split), None)
    if doubts:
        return _single_label_findings(doubts, names[doubts.suggested].tolist())
    reference = analysis.inputs.reference
    if not (reference and model.multi_label):
        return [_Finding(rows.split)] * len(rows)

    # With several labels a text, a row is as doubtful as the one that the reference disputes most. None is flagged.
    probabilities = reference.on_train if rows.split == "train" else reference.on_held_out
    assert probabilities is not None
    reviewed = rows.data.reviewed
    doubt = np.where(reviewed, 0, np.abs(rows.classes - probabilities).max(axis=1))
    answers = np.where(reviewed[:, None], rows.classes, reference.decide(probabilities)).astype(bool)
    suggested = ["|".join(names[answer]) for answer in answers]
    return [_Finding(rows.split, *cells) for cells in zip(suggested, doubt.tolist(), strict=True)]


def _single_label_findings(doubts: LabelDoubts, suggested: Sequence[str]) -> list[_Finding]:
    columns = zip(suggested, doubts.doubt.tolist(), doubts.flagged.tolist(), strict=True)
    return [_Finding(doubts.rows.split, *cells) for cells in columns]


def _splits(rows: Dataset, examined: ExaminedRows) -> list[str]:
    """The splits of rows that were not examined. A dropped row is in none, unless it came in one."""
    splits = np.where(np.isin(rows.splits, ("train", *HELD_OUT)), rows.splits, "").astype(object)
    for name, part in {"train": examined.train, "validation": examined.with_copies, "test": examined.test}.items():
        splits[np.isin(rows.row_keys, part.row_keys)] = name
    return splits.tolist()


def _table(rows: Dataset, findings: Sequence[_Finding], order: RandomOrder) -> RowTable:
    in_data = order.data.uncorrected().classes
    places = {key: place for place, key in enumerate(order.data.row_keys[order.sample].tolist(), 1)}
    reviews = list(map(rows.review, range(len(rows))))
    labels = list(zip(rows.labels, reviews, strict=True))
    columns: dict[str, Sequence] = {
        "split": [finding.split for finding in findings],
        # A dropped row shows the label that it would have.
        "label": [_joined(review.in_data if review and label == "" else label) for label, review in labels],
        "suggested": [finding.suggested for finding in findings],
        # As many digits as the file keeps, so that it reads back the same.
        "doubt": [None if finding.doubt is None else float(f"{finding.doubt:.7g}") for finding in findings],
        "flagged": [finding.flagged for finding in findings],
        "random_sample": [places.get(key) for key in rows.row_keys.tolist()],
        "correction": [correction_cell(label, in_data) if review else "" for label, review in labels],
        "given_label": [correction_cell(review.shown, names_in(review.shown)) if review else "" for review in reviews],
        "earlier_corrections": [int(rows.reviewed.sum())] * len(rows),
        "text_hash": list(map(text_hash, rows.texts)),
    }
    return row_table(rows, columns, first=LABEL_COLUMNS)


def _joined(label: Label) -> str:
    return "|".join(names_in(label))
