"""Builds the tables of the TRADER paper (Tao et al., ICSE 2020) from finished runs, beside the published figures.

"Original" is the model before repair, and the other methods are those of `repair --method`. The diagnosis fits two
linear models of the RNN's output: the "oracle" on correctly classified texts, and the "buggy" on misclassified ones.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trader_jax.papers.trader.selection import PickedGain, RunAccuracies
from trader_jax.repairs.compare import MethodRun, run_scores
from trader_jax.stats.intervals import cross_validated_gain
from trader_jax.training.results import Gain

FILES = ("main.csv", "table3.csv", "table4.csv", "table5.csv")
# Each data set's lowest and highest diagnosis time in the paper's Table 3, which is not among the published files.
PUBLISHED_SECONDS = {
    "AppReviews": "1.7 to 6.1",
    "IMDB": "7.4 to 20.5",
    "JIRA": "1.0 to 1.7",
    "StackOverflow": "1.1 to 1.8",
    "Yelp": "206 to 2149",
}


class Setting(NamedTuple):
    """One point of the experiment grid. `cell` is the type of RNN."""

    dataset: str
    cell: str
    hidden: int
    embedding: str

    def run_name(self, fold: int, method: str) -> str:
        return "-".join(map(str, (*self, fold, method)))


@dataclasses.dataclass(frozen=True)
class DiagnosisCost:
    """The diagnosis of one fold: its time and memory, and the R² of its two linear models of the RNN's output."""

    seconds: float
    trace_megabytes: float
    r2_oracle: float | None
    r2_buggy: float | None
    underdetermined: bool | None


@dataclasses.dataclass(frozen=True)
class SettingRuns:
    """Each method's run on every fold of one setting."""

    methods: Mapping[str, Sequence[MethodRun]]
    diagnoses: Sequence[DiagnosisCost]
    searches: Sequence[RunAccuracies]


@dataclasses.dataclass(frozen=True)
class MeanScores:
    accuracy: float
    macro_f1: float
    gain: Gain
    gain_over_regularized: Gain | None = None


@dataclasses.dataclass(frozen=True)
class GridFindings:
    """`means` has each method's scores over all settings, and over each data set, embedding and cell.

    `picked` has what `--pick_on_test` measures.
    """

    means: Mapping[str, Mapping[str, MeanScores]]
    finished: int
    settings: int
    picked: Sequence[PickedGain] = ()
    notes: Sequence[str] = ()


def paper_tables(
    finished: Mapping[Setting, SettingRuns], published: Mapping[tuple, Mapping[str, str]]
) -> dict[str, list[dict[str, Any]]]:
    """The rows of each CSV file, in percent as the paper has them."""
    tables: dict[str, list[dict[str, Any]]] = {name: [] for name in FILES}
    for setting, runs in finished.items():
        columns = setting._asdict()
        paper = published.get(tuple(map(str, setting)), {})
        ours = {name: round(100 * run_scores(folds, "accuracy").mean(), 2) for name, folds in runs.methods.items()}
        tables["main.csv"].append(columns | ours | _published(paper, "original", "rs", "trader"))
        if "all_dims" in ours:
            tables["table5.csv"].append(columns | {"all_dims": ours["all_dims"]} | _published(paper, "all_dims"))
        if runs.diagnoses:
            cost = _means(runs.diagnoses, "seconds", "trace_megabytes")
            tables["table3.csv"].append(columns | cost | {"published_seconds": PUBLISHED_SECONDS[setting.dataset]})
            fit = _means(runs.diagnoses, "r2_oracle", "r2_buggy", "underdetermined")
            tables["table4.csv"].append(columns | fit | _published(paper, "r2_oracle", "r2_buggy"))
    return {name: rows for name, rows in tables.items() if rows}


def grid_means(finished: Mapping[Setting, SettingRuns], folds: int) -> dict[str, dict[str, MeanScores]]:
    """Each method's mean scores over all settings, and over those of each data set, embedding and cell."""
    slices = {"all": list(finished)} if finished else {}
    for axis in ("dataset", "embedding", "cell"):
        for setting in finished:
            slices.setdefault(getattr(setting, axis), []).append(setting)
    return {name: _slice_means([finished[setting] for setting in some], folds) for name, some in slices.items()}


def _published(paper: Mapping[str, str], *names: str) -> dict[str, str | None]:
    return {f"published_{name}": paper.get(name) for name in names}


def _means(diagnoses: Sequence[DiagnosisCost], *names: str) -> dict[str, float | None]:
    means = {}
    for name in names:
        values = [getattr(each, name) for each in diagnoses]
        known = [value for value in values if value is not None]
        means[name] = round(float(np.mean(known)), 4) if known else None
    return means


def _slice_means(settings: Sequence[SettingRuns], folds: int) -> dict[str, MeanScores]:
    """Settings share their folds, so they are averaged within a fold before an interval is taken over the folds."""

    def by_fold(method: str, metric: str = "accuracy") -> np.ndarray:
        return np.mean([run_scores(runs.methods[method], metric) for runs in settings], axis=0)

    def gain(method: str, baseline: str) -> Gain:
        changes = by_fold(method) - by_fold(baseline)
        return Gain(*cross_validated_gain(changes, folds)) if folds > 1 else Gain(float(changes.mean()), None, None)

    methods = settings[0].methods
    return {
        name: MeanScores(
            float(by_fold(name).mean()),
            float(by_fold(name, "macro_f1").mean()),
            gain(name, "original"),
            gain(name, "regularized") if "regularized" in methods else None,
        )
        for name in methods
    }
