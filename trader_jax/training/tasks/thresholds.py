"""From a multi-label model's probabilities to sets of labels, and the scores of those."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

Probabilities = Float[np.ndarray, "texts labels"]
Marks = Bool[np.ndarray, "texts labels"] | Int[np.ndarray, "texts labels"]

_CANDIDATES = np.arange(1, 20) / 20
# A label's own best threshold counts for half once so many held-out rows have the label.
HALF_TRUST = 20


def decide(probabilities: Probabilities, thresholds: Sequence[float] | float) -> Bool[np.ndarray, "texts labels"]:
    """The labels whose probability reaches their threshold."""
    return probabilities >= np.asarray(thresholds)


def best_thresholds(probabilities: Probabilities, marks: Marks) -> tuple[float, ...]:
    """For each label, the threshold with the best F1 on these held-out rows.

    A rare label's own optimum is mostly noise, so it is drawn towards the best threshold for all labels at once.
    """
    present = np.asarray(marks, bool)
    hits = np.array([(decide(probabilities, each) & present).sum(axis=0) for each in _CANDIDATES])
    mentions = np.array([decide(probabilities, each).sum(axis=0) for each in _CANDIDATES]) + present.sum(axis=0)
    # Of equally good thresholds, the one nearest to a half wins.
    tie_break = -1e-9 * np.abs(_CANDIDATES - 0.5)
    shared = _CANDIDATES[np.argmax(hits.sum(axis=1) / np.maximum(mentions.sum(axis=1), 1) + tie_break)]
    separate = _CANDIDATES[np.argmax(hits / np.maximum(mentions, 1) + tie_break[:, None], axis=0)]
    trust = present.sum(axis=0) / (present.sum(axis=0) + HALF_TRUST)
    return tuple((trust * separate + (1 - trust) * shared).round(4).tolist())


def label_scores(marks: Marks, decided: Marks) -> dict[str, float]:
    """`micro_f1` over all labels at once, `macro_f1` over those that occur, and the `accuracy` of whole sets."""
    from sklearn.metrics import f1_score

    marks, decided = np.asarray(marks, bool), np.asarray(decided, bool)
    occurring = np.flatnonzero((marks | decided).any(axis=0))
    return {
        "micro_f1": float(f1_score(marks, decided, average="micro", zero_division=0)),
        "macro_f1": float(f1_score(marks, decided, labels=occurring, average="macro")) if len(occurring) else 0.0,
        "accuracy": float((marks == decided).all(axis=1).mean()),
    }
