"""The labels that can be reviewed on the page, as lines of the file that `--corrections` reads."""

import dataclasses
import json
from collections.abc import Sequence

from trader_jax.report.lists import Row
from trader_jax.storage.tables import csv_text

MOST_DOUBTFUL = 200


@dataclasses.dataclass(frozen=True)
class ReviewSheet:
    """The page adds each correction as a last column. Its texts are JSON, which keeps any character as it is.

    Attributes:
        start: The file's header, and the lines of the corrections that were made earlier.
        rows: The most doubtful rows and the random sample, as far as they are still to be reviewed.
        lines: The line of each of those, up to its correction.
    """

    start: str
    rows: list[Row]
    lines: list[str]


def review_sheet(labels: Sequence[Row]) -> ReviewSheet | None:
    """`labels` are the rows of `labels.csv`. Those of earlier releases cannot be handed back."""
    if not labels or "text_hash" not in labels[0]:
        return None
    earlier = []
    waiting: list[Row] = []
    for row in labels:
        if row["correction"]:
            earlier.append(row)
        elif len(waiting) < MOST_DOUBTFUL or row["random_sample"]:
            waiting.append(row)
    names = [*(name for name in labels[0] if name != "correction"), "correction"]

    def as_csv(rows: Sequence[Row]) -> str:
        return csv_text({name: [row[name] for row in rows] for name in names})

    header = as_csv([])
    lines = [json.dumps(as_csv([row]).removeprefix(header).removesuffix("\r\n")) for row in waiting]
    return ReviewSheet(json.dumps(as_csv(earlier)), waiting, lines)
