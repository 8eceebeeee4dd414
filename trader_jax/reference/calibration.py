"""Mixes the scores of several kernels into probabilities, with weights that are fitted on leave-one-out scores."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from trader_jax.reference.expansions import Scores

# Deviations of the Gaussian priors. They keep the fit finite on separable rows, and rare classes near the others.
_WEIGHT_PRIOR = 10.0
_BIAS_PRIOR = 0.5
_LOG_SLOPE_PRIOR = 0.3
# A kernel must lower the summed log loss by this much to stay. A useless one does so about once in forty.
_LEAST_GAIN = 2.0


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """`logits = slopes * sum(weights[kernel] * scores[kernel]) + bias`.

    Attributes:
        weights: Each kernel's weight, which is never negative.
        slopes: One for each class. They differ from 1 only with several labels a text.
        bias: One for each class.
        loss: The summed log loss that was reached, with the priors' terms.
    """

    weights: dict[str, float]
    slopes: Float[np.ndarray, " classes"]
    bias: Float[np.ndarray, " classes"]
    loss: float

    def logits(self, scores: Mapping[str, Scores]) -> Scores:
        return self.slopes * sum(self.weights[name] * each for name, each in scores.items()) + self.bias

    def probabilities(self, scores: Mapping[str, Scores], multi_label: bool) -> Scores:
        logits = self.logits(scores)
        return special.expit(logits) if multi_label else special.softmax(logits, axis=1)


def calibrate(
    scores: Mapping[str, Scores], targets: Scores, row_weights: Float[np.ndarray, " rows"], multi_label: bool
) -> Calibration:
    """Minimises the log loss of a softmax, or with several labels a text of a sigmoid for each."""
    stacked = np.stack(list(scores.values()))
    kernels, _, classes = stacked.shape
    row_weights = (row_weights / row_weights.mean())[:, None]
    # The parameters: the kernels' weights, a bias that all classes share, and each class's bias and log slope.
    cuts = np.cumsum([kernels, 1, classes])
    bias_prior = 2 * _BIAS_PRIOR if multi_label else _BIAS_PRIOR
    priors = np.repeat([_WEIGHT_PRIOR, _WEIGHT_PRIOR, bias_prior, _LOG_SLOPE_PRIOR], [kernels, 1, classes, classes])

    def loss_and_gradient(parameters: Float[np.ndarray, " count"]) -> tuple[float, Float[np.ndarray, " count"]]:
        weights, shared, bias, log_slopes = np.split(parameters.astype(np.float32), cuts)
        slopes = np.exp(log_slopes)
        mixed = slopes * np.tensordot(weights, stacked, 1)
        losses, errors = _log_loss(mixed + shared + bias, targets, multi_label)
        errors *= row_weights
        by_weight = stacked.reshape(kernels, -1) @ (errors * slopes).ravel()
        by_slope = (errors * mixed).sum(axis=0) if multi_label else np.zeros(classes)
        gradient = np.concatenate([by_weight, [errors.sum()], errors.sum(axis=0), by_slope])
        loss = (losses * row_weights).sum(dtype=np.float64) + ((parameters / priors) ** 2).sum() / 2
        return loss, gradient + parameters / priors**2

    start = np.zeros(len(priors))
    start[:kernels] = (3 + np.log(classes)) / kernels
    bounds = [(0, None)] * kernels + [(None, None)] * (1 + classes) + [(-3, 3)] * classes
    options = {"maxiter": 100, "ftol": 1e-6}
    result = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    weights, shared, bias, log_slopes = np.split(result.x.astype(np.float32), cuts)
    named = dict(zip(scores, weights.tolist(), strict=True))
    return Calibration(named, np.exp(log_slopes), shared + bias, float(result.fun))


def select_kernels(
    scores: Mapping[str, Scores], targets: Scores, row_weights: Float[np.ndarray, " rows"], multi_label: bool
) -> Calibration:
    """As `calibrate`, without the kernels that add nothing. The first kernel always stays."""
    best = calibrate(scores, targets, row_weights, multi_label)
    for name in sorted(list(scores)[1:], key=best.weights.__getitem__):
        others = {other: scores[other] for other in best.weights if other != name}
        smaller = calibrate(others, targets, row_weights, multi_label)
        if smaller.loss < best.loss + _LEAST_GAIN:
            best = smaller
    return best


def _log_loss(logits: Scores, targets: Scores, multi_label: bool) -> tuple[Scores, Scores]:
    """Each entry's loss, and its derivative by the logit."""
    if multi_label:
        return np.logaddexp(0, logits) - targets * logits, special.expit(logits) - targets
    log_probabilities = special.log_softmax(logits, axis=1)
    return -targets * log_probabilities, np.exp(log_probabilities) - targets
