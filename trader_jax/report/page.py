"""`report.html`: one self-contained file. Every value is escaped, and only the page's own script may run."""

import base64
import hashlib
import importlib.resources
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from trader_jax.checks.names import reason_name
from trader_jax.config.base import Config
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import counted
from trader_jax.report import charts, explanations, lists
from trader_jax.report.error_words import weighted_pieces
from trader_jax.report.next_step import next_step
from trader_jax.report.review import review_sheet
from trader_jax.report.settings import settings_table
from trader_jax.report.summaries import metric_name, points
from trader_jax.report.summaries.names import method_name, variant_name
from trader_jax.report.summaries.repair import MODEL_NAMES
from trader_jax.report.terms import with_terms

_SCRIPTS = ("page.js", "finder.js", "review.js")
# Users' texts are escaped, so they can hold neither of these.
_CONTENTS = "<nav></nav>"
_HEADING = re.compile(r'<h2(?: id="([\w-]+)")?>(.*?)</h2>')


def render(
    result: Mapping[str, Any], tables: Mapping[str, Sequence[Any]] | None = None, config: type[Config] | None = None
) -> str:
    """The page for a result's JSON, for the rows of its other files, and for the config class of its command."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trader_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "points": points, "number": _number, "metric": metric_name}
    environment.filters |= {"shortened": _shortened, "counted": counted, "log10": math.log10, "variant": variant_name}
    environment.filters |= {"reason": reason_name, "method": method_name}
    templates = importlib.resources.files("trader_jax.report") / "templates"
    script = "".join(templates.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    environment.globals |= {
        "zip": zip,
        "model_names": MODEL_NAMES,
        "charts": charts,
        "explanations": explanations,
        "lists": lists,
        "weighted_pieces": weighted_pieces,
        "review_sheet": review_sheet,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    template = environment.get_template(f"{result['page']}.html")
    page = template.render(
        r=result, tables=tables or {}, next=next_step(result), settings=settings_table(result, config)
    )
    return _with_contents(with_terms(page))


def _with_contents(page: str) -> str:
    """Gives each section a name to link to, and lists the sections."""
    links: list[str] = []

    def named(heading: re.Match[str]) -> str:
        name = heading[1] or f"section-{len(links) + 1}"
        links.append(f'<a href="#{name}">{heading[2]}</a>')
        return f'<h2 id="{name}">{heading[2]}</h2>'

    page = _HEADING.sub(named, page)
    return page.replace(_CONTENTS, f'<nav aria-label="Sections">{" ".join(links)}</nav>' if links[2:] else "", 1)


def _shortened(text: str, most: int = 400) -> str:
    text = text.replace(PAIR_MARK, " ⏎ ")
    return text if len(text) <= most else text[: most - 1] + "…"


def _number(value: Any) -> str:
    return "–" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
