"""Regression: squared error, and a subset has to keep the value within a tolerance."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import stats

from trader_jax.networks.table import TableModel
from trader_jax.probes.masking import Scorer
from trader_jax.tasks.masked import Seen, weighted_mean
from trader_jax.training.corpus import Batch


def squared_error(model: TableModel, batch: Batch, seen: Seen) -> Float[Array, ""]:
    values = model.read(seen.vectors, batch.ids, batch.lengths, seen.drop)[:, 0]
    return weighted_mean((values - batch.labels) ** 2, batch.weights)


def closeness(score: Scorer, batch: Batch, keep: Float[Array, "batch time"]) -> Float[Array, " batch"]:
    """Minus the distance to the label, which here is the model's own value on the full text."""
    return -jnp.abs(score(batch.ids, batch.lengths, keep)[:, 0] - batch.labels)


def correlations(outcomes: Float[np.ndarray, "texts 2"]) -> dict[str, float]:
    """Of `(label, value)` rows. A constant answer counts as zero."""
    if not (np.ptp(outcomes, axis=0) > 1e-6).all():
        return {"pearson": 0.0, "spearman": 0.0}
    ranks = stats.rankdata(outcomes, axis=0)
    return {"pearson": float(np.corrcoef(outcomes.T)[0, 1]), "spearman": float(np.corrcoef(ranks.T)[0, 1])}
