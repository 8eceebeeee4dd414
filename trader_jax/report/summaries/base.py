"""The registry of each result type's summary function and HTML template, and shared formatting helpers."""

import typing
from collections.abc import Callable
from typing import Any, TypeVar

from trader_jax.registry import Registry
from trader_jax.training.results import Gain

Summarizer = TypeVar("Summarizer", bound=Callable[[Any], list[str]])

_METRICS = {"mrr": "MRR", "frank": "FRank", "bleu": "BLEU", "meteor": "METEOR", "rouge_l": "ROUGE-L", "f1": "F1"}
_METRICS |= {"macro_f1": "macro-F1", "micro_f1": "micro-F1", "min_recall": "worst recall"}
_METRICS |= {"sentence_bleu": "sentence BLEU", "f1_at_1_to_4": "F1 at 1 to 4"}
_METRICS |= {name: f"{name.title()} correlation" for name in ("matthews", "pearson", "spearman")}
# Each kind of findings, by its class name, with its summary function and its page.
_SHOWN: Registry[tuple[Callable[[Any], list[str]], str]] = Registry("trader_jax.papers.summaries")


def shown_on(page: str) -> Callable[[Summarizer], Summarizer]:
    """Registers a summary function for the type of its argument, with `page` as that type's HTML template."""

    def register(function: Summarizer) -> Summarizer:
        findings, _ = typing.get_type_hints(function).values()
        _SHOWN.add(findings.__name__, (function, page))
        return function

    return register


def summary(findings: Any) -> list[str]:
    return _SHOWN[type(findings).__name__][0](findings)


def page_name(findings: Any) -> str:
    return _SHOWN[type(findings).__name__][1]


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def points_with_range(gain: float, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"{points(gain)} points"
    return f"{points(gain)} points ({points(low)} to {points(high)})"


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_at_", " at ").replace("_", " "))


def gain_in_words(gain: Gain) -> str:
    change = f"{points(gain.accuracy if gain.value is None else gain.value)} points"
    return (
        change
        if gain.low is None or gain.high is None
        else f"{change} (95% interval {points(gain.low)} to {points(gain.high)})"
    )
