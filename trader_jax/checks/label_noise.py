"""How given labels relate to true ones, estimated from the logits of classifiers that never saw the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special, stats

Logits = Float[np.ndarray, "rows classes"]
Labels = Int[np.ndarray, " rows"]

# Even careful labels, and even a classifier's surest answers, disagree this often.
USUAL_NOISE = 0.03
SHARES = (0.07, 0.12, 0.2, 0.3)
ROUNDS = 30
# A few weights are fitted to at most so many logits.
MAX_VALUES = 300_000
# Each class's row of the transition matrix starts with this many pseudo-counts.
PRIOR_ROWS = 10


class LabelNoise(NamedTuple):
    """`truth` has each row's chance of each true class. `transition[true, given]` is how often that mistake is made."""

    truth: Float[np.ndarray, "rows classes"]
    transition: Float[np.ndarray, "classes classes"]


class ExcessNoise(NamedTuple):
    """The chance `p` of such labels in usual data, and the `share` that is wrong: of one class's `label`, or of all."""

    p: float
    share: float
    label: int | None


def even_noise(share: float, classes: int) -> Float[np.ndarray, "classes classes"]:
    """This share of every class gets any other label."""
    return np.where(np.eye(classes, dtype=bool), 1 - share, share / (classes - 1))


def posterior(logits: Logits, given: Labels, transition: Float[np.ndarray, "classes classes"]) -> Logits:
    return special.softmax(logits + np.log(transition[:, given].T), axis=1)


def fit_transition(logits: Logits, given: Labels, share: float) -> LabelNoise:
    """Expectation-maximisation of the transition matrix, from even noise of this share."""
    classes = logits.shape[1]
    transition = start = even_noise(share, classes)
    marks = np.eye(classes, dtype=np.float32)[given]
    for _ in range(ROUNDS):
        counts = posterior(logits, given, transition).T @ marks + PRIOR_ROWS * start
        transition = counts / counts.sum(axis=1, keepdims=True)
    return LabelNoise(posterior(logits, given, transition), transition)


def counted_transition(logits: Logits, given: Labels) -> LabelNoise:
    """Counts the transition matrix from the logits alone.

    `fit_transition` takes a mistake to be blind to the text, and so explains away those that the text gives away.
    This keeps them, at the price of counting the classifier's own errors as noise too.
    """
    classes = logits.shape[1]
    counts = special.softmax(logits, axis=1).T @ np.eye(classes)[given] + PRIOR_ROWS * even_noise(USUAL_NOISE, classes)
    transition = counts / counts.sum(axis=1, keepdims=True)
    return LabelNoise(posterior(logits, given, transition), transition)


def calibrated(sources: Sequence[Logits], given: Labels, share: float) -> Logits:
    """The sources' logits, weighted to give the true class's probability where this share of the labels is wrong."""
    stacked = standardized(sources)
    return stacked @ _weigh(stacked, given, even_noise(share, stacked.shape[1])).x


def excess_noise(sources: Sequence[Logits], given: Labels) -> ExcessNoise:
    """Tells wrong labels from hard texts.

    With right labels, a classifier agrees with them ever more often as it grows surer. With wrong ones, the agreement
    levels off below one. This is a likelihood-ratio test of such a ceiling, in all classes or in one, against
    `USUAL_NOISE`. Mistakes that are regular enough for the classifier to learn leave no ceiling.
    """
    classes = sources[0].shape[1]
    sizes = np.broadcast_to(np.log(np.bincount(given, minlength=classes) + 1), sources[0].shape)
    stacked = standardized([*sources, sizes])
    usual = even_noise(USUAL_NOISE, classes)

    def negative_log_likelihood(share: float, label: int | None = None) -> float:
        noisy = np.arange(classes) == label if label is not None else np.ones(classes, bool)
        return _weigh(stacked, given, np.where(noisy[:, None], even_noise(share, classes), usual), signed=True).fun

    null = min(negative_log_likelihood(USUAL_NOISE * part) for part in (0.2, 0.5, 1))
    large = np.flatnonzero(np.bincount(given) >= len(given) / 10).tolist()
    found = []
    for label in (None, *large):
        least, share = min((negative_log_likelihood(share, label), share) for share in SHARES)
        # Half the allowance goes to even noise, and the other half is shared among the classes.
        p = stats.chi2.sf(2 * max(null - least, 0), 1) * (1 if label is None else len(large))
        found.append(ExcessNoise(min(float(p), 1.0), share, label))
    return min(found, key=lambda excess: excess.p)


def standardized(sources: Sequence[Logits]) -> Float[np.ndarray, "rows classes sources"]:
    centred = [logits - logits.mean(axis=1, keepdims=True) for logits in sources]
    return np.stack([logits / max(float(logits.std()), 1e-9) for logits in centred], axis=-1).astype(np.float32)


def _weigh(
    stacked: Float[np.ndarray, "rows classes sources"], given: Labels, transition: np.ndarray, signed: bool = False
) -> optimize.OptimizeResult:
    """The sources' weights under which the given labels are likeliest. Unless `signed`, none is negative."""
    step = max(stacked.size // MAX_VALUES, 1)
    stacked = stacked[::step]
    likelihood = transition[:, given[::step]].T

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        prior = special.softmax(stacked @ weights, axis=1)
        evidence = (prior * likelihood).sum(axis=1, keepdims=True)
        slope = np.tensordot(prior - prior * likelihood / evidence, stacked, 2)
        return float(-np.log(evidence).sum()), slope

    count = stacked.shape[-1]
    return optimize.minimize(loss, np.ones(count), jac=True, bounds=[(-15 if signed else 0, 15)] * count, tol=1e-6)
