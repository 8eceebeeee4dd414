"""scikit-learn's multinomial logistic regression, solved in a way that suits many classes of sparse features.

Its L-BFGS keeps twenty copies of the weights in float64, and with millions of weights spends most of its time on them.
Nonlinear conjugate gradients keep two. The logits are linear in the step, so a line search reads no features.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse, special

Logits = Float[np.ndarray, "texts classes"]

# The limits of scikit-learn's solver: on the largest derivative of the mean loss, and on the iterations.
TOLERANCE = 1e-4
MAX_ITERATIONS = 500
_LINE_SEARCH_STEPS = 20


def fit_softmax(
    features: sparse.csr_matrix,
    labels: Int[np.ndarray, " texts"],
    row_weights: Float[np.ndarray, " texts"],
    inverse_penalty: float,
    tolerance: float = TOLERANCE,
) -> tuple[Float[np.ndarray, "classes features"], Float[np.ndarray, " classes"]]:
    """The weights and biases that minimise `sum(row_weights * log_loss) + |weights|² / (2 * inverse_penalty)`.

    Every class up to the largest of `labels` must have a row.
    """
    features = features.astype(np.float32)
    row_weights = row_weights.astype(np.float32)
    rows = np.arange(len(labels))
    # The features are centred, which uncouples the biases from the weights and so saves iterations.
    mean = features.T @ row_weights / row_weights.sum()
    # The biases are the last row, as the weights of a constant feature of about the others' size.
    constant = np.float32(0.1)
    parameters = np.zeros((features.shape[1] + 1, labels.max() + 1), np.float32)
    parameters[-1] = np.log(np.bincount(labels, row_weights)) / constant
    logits = np.tile(constant * parameters[-1], (len(labels), 1))
    direction = np.zeros_like(parameters)
    previous = None
    step = 0.0
    for _ in range(MAX_ITERATIONS):
        errors = special.softmax(logits, axis=1)
        errors[rows, labels] -= 1
        errors *= row_weights[:, None]
        totals = errors.sum(axis=0)
        gradient = parameters / np.float32(inverse_penalty)
        gradient[:-1] += features.T @ (errors - np.outer(row_weights / row_weights.sum(), totals))
        gradient[-1] = constant * totals
        if max(gradient.max(), -gradient.min(), np.abs(totals).max()) <= tolerance * row_weights.sum():
            break
        if previous is not None:
            # Polak and Ribière's rule, which starts afresh where it would be negative.
            change = float(np.vdot(gradient, gradient) - np.vdot(gradient, previous))
            direction *= max(change, 0) / float(np.vdot(previous, previous))
        direction -= gradient
        previous = gradient
        change = features @ direction[:-1] + (constant * direction[-1] - mean @ direction[:-1])
        penalty_slope = float(np.vdot(parameters[:-1], direction[:-1])) / inverse_penalty
        penalty_curvature = float(np.vdot(direction[:-1], direction[:-1])) / inverse_penalty
        step = _best_step(logits, change, labels, row_weights, (penalty_slope, penalty_curvature), step)
        parameters += step * direction
        logits += step * change
    return parameters[:-1].T, constant * parameters[-1] - mean @ parameters[:-1]


def _best_step(
    logits: Logits,
    change: Logits,
    labels: Int[np.ndarray, " texts"],
    row_weights: Float[np.ndarray, " texts"],
    penalty: tuple[float, float],
    step: float,
) -> float:
    """Newton's method along a line, from a first `step`. `penalty` is that term's slope at zero, and its curvature."""
    of_labels = change[np.arange(len(labels)), labels]
    low = 0.0
    high = np.inf
    for _ in range(_LINE_SEARCH_STEPS):
        weighted = special.softmax(logits + step * change, axis=1) * change
        means = weighted.sum(axis=1)
        slope = float(row_weights @ (means - of_labels)) + penalty[0] + step * penalty[1]
        curvature = float(row_weights @ (np.einsum("tc,tc->t", weighted, change) - means**2)) + penalty[1]
        if slope < 0:
            low = step
        else:
            high = step
        newton = step - slope / max(curvature, 1e-30)
        if abs(newton - step) <= 0.1 * step:
            return newton
        step = newton if low < newton < high else (low + high) / 2
    return step
