"""`report.html`: one file, without requests. Every value is escaped, and only the page's own script may run."""

import base64
import hashlib
import html
import importlib.resources
from pathlib import Path
from typing import Any

import jinja2

from trader_jax.io.files import write_text
from trader_jax.report.summary import metric_name, points, summary

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("213,94,0", "0,114,178", "0,158,115", "204,121,167", "230,159,0", "86,180,233", "240,228,66", "110,110,110")


def class_colour(index: int, classes: int, probability: float = 1.0) -> str:
    """A class's colour, which fades to nothing as the probability falls to chance."""
    strength = max(probability - 1 / classes, 0) / (1 - 1 / classes)
    return f"rgba({_COLOURS[index % len(_COLOURS)]},{0.55 * strength:.2f})"


def render(result: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trader_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "points": points, "number": _number, "metric": metric_name}
    environment.globals |= {"class_colour": class_colour, "zip": zip}
    script = importlib.resources.files("trader_jax.report").joinpath("templates/finder.js").read_text()
    environment.globals |= {
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    name = "decoder" if result["command"] == "repair" and "methods" in result else result["command"]
    return environment.get_template(f"{name}.html").render(r=result, summary=summary(result))


class Report(dict):
    """A result that shows itself as its report in a notebook."""

    def _repr_html_(self) -> str | None:
        if "run" not in self:
            return None
        page = html.escape(render(self))
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="width:100%;height:700px;border:0"></iframe>'


def _number(value: Any) -> str:
    return "–" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def write_report(result: dict[str, Any], path: Path) -> Path:
    write_text(path, render(result))
    return path
