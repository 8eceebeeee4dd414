"""Linear discriminant analysis, the closed-form fit of a network's last layer."""

import numpy as np
from jaxtyping import Float, Int

# A class without rows gets a logit this far below the lowest that any other class has on the rows.
_ABSENT_MARGIN = 20.0


def fit_discriminant(
    features: Float[np.ndarray, "rows dim"], labels: Int[np.ndarray, " rows"], classes: int, shrinkage: float
) -> tuple[Float[np.ndarray, "dim classes"], Float[np.ndarray, " classes"]]:
    """The weights and bias with which `features @ weights + bias` gives the classes' logits.

    Ridge regression on few features lets classes mask each other (Hastie et al., The Elements of Statistical Learning,
    4.2): on an LSTM's 64 features for 77 classes it was 6 to 10 points worse.

    Args:
        features: A row for each text.
        labels: Their classes.
        classes: How many classes there are. Some may have no row.
        shrinkage: How far the features' covariance is moved toward the identity, from 0 to below 1.
    """
    centre, scale = standardizing(features)
    features = (features - centre) / scale
    present, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.zeros((len(present), features.shape[1]))
    np.add.at(means, numbers, features)
    means /= sizes[:, None]
    residuals = features - means[numbers]
    covariance = residuals.T @ residuals / len(features)
    identity = max(covariance.diagonal().mean(), 1e-6) * np.eye(len(covariance))
    weights = np.zeros((features.shape[1], classes))
    weights[:, present] = np.linalg.solve((1 - shrinkage) * covariance + shrinkage * identity, means.T)
    present_bias = np.log(sizes) - (means * weights[:, present].T).sum(axis=1) / 2
    bias = np.full(classes, (features @ weights[:, present] + present_bias).min() - _ABSENT_MARGIN)
    bias[present] = present_bias
    weights /= scale[:, None]
    return weights, bias - centre @ weights


def standardizing(
    features: Float[np.ndarray, "rows dim"],
) -> tuple[Float[np.ndarray, " dim"], Float[np.ndarray, " dim"]]:
    """What to subtract and to divide by. Features that hardly vary are not blown up, as that would be their noise."""
    deviations = features.std(axis=0)
    return features.mean(axis=0), np.maximum(deviations, 0.1 * deviations.mean() + 1e-12)
