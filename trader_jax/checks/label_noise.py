"""How given labels relate to true ones, estimated from the logits of classifiers that never saw the rows."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import optimize, special, stats

Labels = Int[np.ndarray, " rows"]
Logits = Float[np.ndarray, "rows classes"]
Probabilities = Float[np.ndarray, "rows classes"]
Transition = Float[np.ndarray, "given true"]
# The logits of several classifiers for the same rows.
Sources = Float[np.ndarray, "rows classes sources"]

# Careful labels are wrong about this often: 3.3% on average in ten benchmarks (Northcutt et al., 2021).
USUAL_NOISE = 0.03
# Past this share, two classes could swap names and explain the labels as well.
MOST_NOISE = 0.45
# Noise in one class is looked for where the class has this share of the rows. A smaller one is always hard to learn.
LARGE_CLASS = 0.15
# In carefully labelled sets, one class that overlaps with others shows a ceiling of up to this share.
OVERLAP_NOISE = 0.1
# The deviation of the Gaussian prior on a class's bias. It keeps the fit finite for a class without rows.
_BIAS_PRIOR = 1.0
# Each row of a counted transition matrix starts from so many rows with usual noise.
_PRIOR_ROWS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class NoiseFit:
    """A mixture of classifiers for the true class, and the share of labels that are replaced by another at random.

    Attributes:
        weights: One for each source.
        bias: One for each class.
        share: The share of wrong labels.
        label: The true class whose rows have that share, while the others have `USUAL_NOISE`. None for all classes.
        loss: The negative log likelihood of the given labels.
    """

    weights: Float[np.ndarray, " sources"]
    bias: Float[np.ndarray, " classes"]
    share: float
    label: int | None
    loss: float

    def logits(self, sources: Sources) -> Logits:
        """Those of the true class, by the text alone."""
        return sources @ self.weights + self.bias

    def posterior(self, sources: Sources, given: Labels) -> Probabilities:
        """Each row's chance of each true class, by its text and its given label."""
        return posterior(self.logits(sources), _likelihood(given, len(self.bias), self.share, self.label))


def fit_noise(
    sources: Sources,
    given: Labels,
    shares: tuple[float, float],
    label: int | None = None,
    bias: Float[np.ndarray, " classes"] | None = None,
) -> NoiseFit:
    """Fits by maximum likelihood.

    Args:
        sources: Logits for the rows, from classifiers that never saw them.
        given: The rows' labels.
        shares: The least and the greatest share of wrong labels to consider.
        label: The one true class that has this share, or None for all.
        bias: Each class's bias, if it is not to be fitted.
    """
    _, classes, count = sources.shape
    scales = np.maximum(sources.std(axis=(0, 1)), 1e-9)
    scaled = sources / scales
    without_noise = _likelihood(given, classes, 0.0, label)
    by_share = _likelihood(given, classes, 1.0, label) - without_noise

    def loss_and_gradient(parameters: Float[np.ndarray, " count"]) -> tuple[float, Float[np.ndarray, " count"]]:
        weights, biases, (share,) = np.split(parameters, [count, count + classes])
        prior = special.softmax(scaled @ weights + biases, axis=1)
        joint = prior * (without_noise + share * by_share)
        evidence = joint.sum(axis=1, keepdims=True) + 1e-30
        by_logit = prior - joint / evidence
        loss = -np.log(evidence).sum() + ((biases / _BIAS_PRIOR) ** 2).sum() / 2
        by_bias = by_logit.sum(axis=0) + biases / _BIAS_PRIOR**2
        return loss, np.r_[np.tensordot(by_logit, scaled, 2), by_bias, -(prior * by_share / evidence).sum()]

    start = np.r_[np.ones(count), np.zeros(classes) if bias is None else bias, np.mean(shares)]
    bias_bounds = [(None, None)] * classes if bias is None else [(each, each) for each in bias]
    # At the upper bound, a typical row's logits lie so far apart that the answer is certain.
    bounds = [(0, 15)] * count + bias_bounds + [shares]
    result = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    weights, biases, (share,) = np.split(result.x, [count, count + classes])
    return NoiseFit((weights / scales).astype(np.float32), biases.astype(np.float32), float(share), label, result.fun)


def excess_noise(sources: Sources, given: Labels, design_effect: float = 1.0) -> tuple[NoiseFit, float]:
    """Tells wrong labels from hard texts, and returns the best fit with its p-value.

    With right labels, a classifier agrees with them ever more often as it grows surer. With wrong ones, the agreement
    levels off below one. This is a likelihood-ratio test of such a ceiling, in all classes or in one, against
    `USUAL_NOISE`. Mistakes that are regular enough for the classifier to learn leave no ceiling.
    """
    usual = fit_noise(sources, given, (USUAL_NOISE / 100, USUAL_NOISE))
    large = np.flatnonzero(np.bincount(given) >= LARGE_CLASS * len(given)).tolist()
    found = []
    for label in (None, *large):
        fit = fit_noise(sources, given, (USUAL_NOISE, MOST_NOISE), label)
        if label is not None and fit.share <= OVERLAP_NOISE:
            continue
        p = stats.norm.sf(np.sqrt(2 * max(usual.loss - fit.loss, 0) / design_effect))
        # Half of the allowance goes to noise in all classes, and the other half is shared among the single ones.
        tests = 2 if label is None else 2 * len(large)
        found.append((fit, min(float(p) * tests, 1.0)))
    return min(found, key=lambda pair: (pair[1], pair[0].loss))


def counted_transition(logits: Logits, given: Labels, share: float | None = None) -> Transition:
    """How often each true class gets each label, if the logits are right about the true classes.

    It is counted, since a fit by maximum likelihood takes a mistake to be blind to the text, and so explains away those
    that follow from the text. A count takes the classifier's own errors for noise too. `share` corrects for that: the
    pattern of the mistakes is kept, and their share of all rows is scaled down to it.
    """
    classes = logits.shape[1]
    counts = _PRIOR_ROWS * _likelihood(np.arange(classes), classes, USUAL_NOISE, None)
    np.add.at(counts, given, special.softmax(logits, axis=1))
    transition = counts / counts.sum(axis=0)
    if share is None:
        return transition
    kept = min(share / (1 - np.trace(counts) / counts.sum()), 1)
    return kept * transition + (1 - kept) * np.eye(classes, dtype=np.float32)


def posterior(logits: Logits, likelihood: Probabilities) -> Probabilities:
    """Each row's chance of each true class, by its text and by the chance of its given label under that class."""
    return special.softmax(logits + np.log(likelihood + 1e-12), axis=1)


def acceptable_classes(
    given: Labels, classes: int, order: Int[np.ndarray, " classes"] | None
) -> Bool[np.ndarray, "rows classes"]:
    """The true classes under which a label is not wrong: itself, and its neighbours on a scale of three or more."""
    if order is None or classes < 3:
        return given[:, None] == np.arange(classes)
    return np.abs(order[given, None] - order) <= 1


def _likelihood(given: Labels, classes: int, share: float, label: int | None) -> Probabilities:
    """The chance of each row's given label under each true class."""
    shares = np.full(classes, share if label is None else USUAL_NOISE, np.float32)
    if label is not None:
        shares[label] = share
    return np.where(given[:, None] == np.arange(classes), 1 - shares, shares / (classes - 1))
