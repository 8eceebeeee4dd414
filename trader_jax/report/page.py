"""`report.html`: one self-contained file. Every value is escaped, and only the page's own script may run."""

import base64
import hashlib
import heapq
import importlib.resources
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.report import explanations
from trader_jax.report.next_step import next_step
from trader_jax.report.summaries import metric_name, points
from trader_jax.report.summaries.repair import MODEL_NAMES
from trader_jax.report.terms import with_terms

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("213,94,0", "0,114,178", "0,158,115", "204,121,167", "230,159,0", "86,180,233", "240,228,66", "110,110,110")


def class_colour(index: int, classes: int, probability: float = 1.0) -> str:
    """A class's colour, which fades to nothing as the probability falls to chance."""
    strength = max(probability - 1 / classes, 0) / (1 - 1 / classes)
    return f"rgba({_COLOURS[index % len(_COLOURS)]},{0.55 * strength:.2f})"


def render(result: Mapping[str, Any], tables: Mapping[str, Sequence[Any]] | None = None) -> str:
    """The page for a result's JSON, and for the rows of its other files."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trader_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "points": points, "number": _number, "metric": metric_name}
    environment.filters["shortened"] = _shortened
    environment.globals |= {
        "class_colour": class_colour,
        "zip": zip,
        "model_names": MODEL_NAMES,
        "explanations": explanations,
    }
    script = importlib.resources.files("trader_jax.report").joinpath("templates/finder.js").read_text()
    environment.globals |= {
        "commonest_mistakes": _commonest_mistakes,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    template = environment.get_template(f"{result['page']}.html")
    return with_terms(template.render(r=result, tables=tables or {}, next=next_step(result)))


def _commonest_mistakes(confusion: Sequence[Sequence[int]], most: int = 12) -> list[tuple[int, int, int]]:
    """The largest off-diagonal cells of the confusion matrix, as `(count, true class, predicted class)`."""
    cells = ((count, true, said) for true, row in enumerate(confusion) for said, count in enumerate(row))
    return heapq.nlargest(most, (cell for cell in cells if cell[0] and cell[1] != cell[2]))


def _shortened(text: str, most: int = 400) -> str:
    text = text.replace(PAIR_MARK, " ⏎ ")
    return text if len(text) <= most else text[: most - 1] + "…"


def _number(value: Any) -> str:
    return "–" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
