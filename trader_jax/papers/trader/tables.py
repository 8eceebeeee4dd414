"""The paper's tables from finished runs, each beside the published figures."""

import csv
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trader_jax.jobs.folds import Run, run_scores
from trader_jax.stats.intervals import cross_validated_gain

# The paper's Table 3 has no file of its own: these are each data set's lowest and highest time in it.
PUBLISHED_SECONDS = {
    "AppReviews": "1.7 to 6.1",
    "IMDB": "7.4 to 20.5",
    "JIRA": "1.0 to 1.7",
    "StackOverflow": "1.1 to 1.8",
    "Yelp": "206 to 2149",
}


class Setting(NamedTuple):
    dataset: str
    cell: str
    hidden: int
    embedding: str

    def run_name(self, fold: int, method: str) -> str:
        return "-".join(map(str, (*self, fold, method)))


Finished = dict[Setting, dict[str, list[Run]]]


def grid_tables(
    finished: Finished, folds: int, published: dict[tuple, dict[str, str]]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The means for `result.json`, and the text of each CSV file. The files are in percent, as the paper is."""
    tables: dict[str, list[dict[str, Any]]] = {"main": [], "table3": [], "table4": [], "table5": []}
    for setting, runs in finished.items():
        place, paper = setting._asdict(), published.get(tuple(map(str, setting)), {})
        ours = {
            name: round(100 * run_scores(own)["accuracy"].mean(), 2)
            for name, own in runs.items()
            if name != "diagnosis"
        }
        tables["main"].append(
            place | ours | {f"published_{name}": paper.get(name) for name in ("original", "rs", "trader")}
        )
        if "all_dims" in ours:
            tables["table5"].append(place | {"all_dims": ours["all_dims"], "published_all_dims": paper.get("all_dims")})
        if found := runs.get("diagnosis"):
            cost = {name: _mean(found, name) for name in ("seconds", "trace_megabytes")}
            tables["table3"].append(place | cost | {"published_seconds": PUBLISHED_SECONDS[setting.dataset]})
            fit = {name: _mean(found, name) for name in ("r2_oracle", "r2_buggy", "underdetermined")}
            tables["table4"].append(
                place | fit | {f"published_{name}": paper.get(name) for name in ("r2_oracle", "r2_buggy")}
            )

    slices = {"all": list(finished)} if finished else {}
    for axis in ("dataset", "embedding", "cell"):
        for setting in finished:
            slices.setdefault(getattr(setting, axis), []).append(setting)
    means = {name: _slice_means([finished[setting] for setting in some], folds) for name, some in slices.items()}
    return {"means": means}, {f"{name}.csv": _csv(rows) for name, rows in tables.items() if rows}


def _mean(runs: Sequence[Run], name: str) -> float | None:
    values = [run[name] for run in runs if run[name] is not None]
    return round(float(np.mean(values)), 4) if values else None


def _slice_means(settings: Sequence[dict[str, list[Run]]], folds: int) -> dict[str, dict[str, Any]]:
    """Settings share their folds, so they are averaged within a fold before an interval is taken over the folds."""
    by_fold = {
        name: {
            score: np.mean([run_scores(runs[name])[score] for runs in settings], axis=0)
            for score in ("accuracy", "macro_f1")
        }
        for name in settings[0]
        if name != "diagnosis"
    }
    means: dict[str, dict[str, Any]] = {}
    for name, own in by_fold.items():
        means[name] = {score: float(values.mean()) for score, values in own.items()}
        for key, baseline in (("gain", "original"), ("gain_over_regularized", "regularized")):
            if baseline in by_fold:
                changes = own["accuracy"] - by_fold[baseline]["accuracy"]
                low, high = cross_validated_gain(changes, folds)[1:] if folds > 1 else (None, None)
                means[name][key] = {"accuracy": float(changes.mean()), "low": low, "high": high}
    return means


def _csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
