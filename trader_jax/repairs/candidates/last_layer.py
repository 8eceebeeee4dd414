"""A closed-form refit of a network's last layer alone, which costs one pass over the training rows.

On rows in which a shortcut no longer helps, this is the deep feature reweighting of Kirichenko et al. (ICLR 2023).
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from trader_jax.models.heads import LinearHead, head_inputs, read_head, with_head
from trader_jax.models.model import Targets
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.reference.discriminant import fit_discriminant, standardizing
from trader_jax.reference.features import MatrixFeatures
from trader_jax.reference.model import fit_reference, linear_head
from trader_jax.repairs.thresholds import calibrating_scale

Matrix = Float[np.ndarray, "texts features"]

# Little suits a network that was trained too briefly, and much one that knows its rows by heart.
SHRINKAGES = (0.05, 0.5)
# A linear layer gains little from more rows than this.
MAX_ROWS = 10_000


def refit_last_layer(
    model: TextModel,
    texts: Sequence[str],
    targets: Targets,
    tuning: tuple[Sequence[str], Targets] | None = None,
) -> TableModel | None:
    """The model's network with a new last layer. None if that layer is not known, or has no bias.

    Args:
        model: The model.
        texts: The training texts.
        targets: Their labels.
        tuning: The texts and labels that choose the shrinkage and the temperature. By default the training rows do.
    """
    classes = len(model.labels)
    head = read_head(model.classifier, classes)
    if head is None or head.bias is None:
        return None
    rows = np.sort(np.random.default_rng(0).permutation(len(texts))[:MAX_ROWS])
    tuning_texts, tuning_targets = tuning or ((), targets[rows])
    matrix = head_inputs(model, [*(texts[row] for row in rows), *tuning_texts])
    if matrix is None:
        return None
    inputs = matrix[: len(rows)]
    if model.multi_label:
        return with_head(model.classifier, _ridge_head(inputs, targets[rows]))
    tuning_inputs = matrix[len(rows) :] if tuning else inputs
    heads = [LinearHead(*fit_discriminant(inputs, targets[rows], classes, each)) for each in SHRINKAGES]
    best = max(heads, key=lambda each: (each.logits(tuning_inputs).argmax(axis=1) == tuning_targets).mean())
    assert best.bias is not None
    scale = calibrating_scale(best.logits(tuning_inputs), tuning_targets)
    return with_head(model.classifier, LinearHead(scale * best.kernel, scale * best.bias))


def _ridge_head(inputs: Matrix, targets: Targets) -> LinearHead:
    centre, scale = standardizing(inputs)
    features = MatrixFeatures((inputs - centre) / scale)
    weights, bias = linear_head(fit_reference(features, np.arange(len(inputs)), targets, targets.shape[1]))
    kernel = weights / scale[:, None]
    return LinearHead(kernel, bias - centre @ kernel)
