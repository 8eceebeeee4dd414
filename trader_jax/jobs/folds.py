"""Methods run on the same folds, kept as they finish, and summed up with paired intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from trader_jax.errors import UserError, quoted
from trader_jax.remedies.methods import METHODS
from trader_jax.remedies.problem import Problem
from trader_jax.stats.baselines import tfidf_predictions
from trader_jax.stats.intervals import Interval, cross_validated_gain, paired_gain, verdict
from trader_jax.stats.partition import deal
from trader_jax.stats.scores import majority, scores
from trader_jax.training.corpus import Corpus
from trader_jax.training.inference import predictions

REFERENCES = ("majority", "tfidf")
# One method on one fold: the test rows' `labels`, `groups` and `predicted` classes, and the method's `details`.
Run = dict[str, Any]


class Fold(NamedTuple):
    """`groups` is the same for test rows that are copies of one text."""

    problem: Problem
    test: Corpus
    groups: Sequence[int]


def fold_rows(
    labels: Sequence[str] | np.ndarray, groups: Int[np.ndarray, " rows"], folds: int, fold: int, seed: int
) -> list[np.ndarray]:
    """One fold's training, validation and test rows. Validation is a ninth of what the test rows leave."""
    classes = np.asarray(labels)
    if small := [name for name in np.unique(classes) if len(np.unique(groups[classes == name])) < max(folds, 4)]:
        raise UserError(f"Too small for {folds} folds: class {quoted(small)}. Add texts, or lower --folds.")
    in_test = deal(classes, groups, [1 / folds] * folds, seed) == fold
    rest = np.flatnonzero(~in_test)
    in_validation = deal(classes[rest], groups[rest], [8 / 9, 1 / 9], seed + fold + 1) == 1
    return [rest[~in_validation], rest[in_validation], np.flatnonzero(in_test)]


def run_method(name: str, fold: Fold) -> Run:
    problem, details = fold.problem, {}
    if name == "majority":
        predicted = majority(problem.all_rows.labels, len(fold.test))
    elif name == "tfidf":
        predicted = tfidf_predictions(problem.all_rows, fold.test)
    else:
        repaired = METHODS[name](problem)
        predicted, details = predictions(repaired.model, fold.test), repaired.details
    return {
        "labels": fold.test.labels.tolist(),
        "groups": list(fold.groups),
        "predicted": predicted.tolist(),
        "details": details,
    }


def run_scores(runs: Sequence[Run]) -> dict[str, np.ndarray]:
    each = [scores(np.array(run["labels"]), np.array(run["predicted"])) for run in runs]
    return {name: np.array([run[name] for run in each]) for name in ("accuracy", "macro_f1")}


def gain_over(runs: Sequence[Run], baseline: Sequence[Run], folds: int) -> Interval:
    """Over folds, an interval that allows for their shared training rows. On one split, an interval over its texts."""
    if folds > 1:
        return cross_validated_gain(run_scores(runs)["accuracy"] - run_scores(baseline)["accuracy"], folds)
    before, after = (
        np.concatenate([np.equal(run["labels"], run["predicted"]) for run in each]) for each in (baseline, runs)
    )
    return paired_gain(before, after, np.concatenate([np.array(run["groups"], np.uint64) for run in runs]))


def method_table(runs: dict[str, list[Run]], folds: int) -> dict[str, dict[str, Any]]:
    table = {}
    for name, own in runs.items():
        each, gain = run_scores(own), gain_over(own, runs["original"], folds)
        table[name] = {
            "accuracy": float(each["accuracy"].mean()),
            "macro_f1": float(each["macro_f1"].mean()),
            "gain": {"accuracy": gain.value, "low": gain.low, "high": gain.high},
            "verdict": verdict(gain),
            "accuracies": each["accuracy"].tolist(),
        }
    return table
