"""Which training rows lie behind a reference model's answer, and whether any is like the row at all."""

import numpy as np
from jaxtyping import Float, Int

from trader_jax.reference.features import RELATION
from trader_jax.reference.kernels import Rows, chunks, positions_in
from trader_jax.reference.model import ReferenceModel
from trader_jax.reference.solvers import ExactSolver

# A row's nearness is its mean similarity to so many training rows.
_NOVELTY_NEIGHBOURS = 3
# So many training rows show what nearness is usual.
_NOVELTY_SAMPLE = 2000
# Without an exact fit, batches of rows get one on each row's nearest training rows.
_LOCAL_BATCH = 32
_LOCAL_NEIGHBOURS = 32


def contributing_rows(
    model: ReferenceModel, rows: Rows, classes: Int[np.ndarray, " rows"], count: int = 3
) -> tuple[Int[np.ndarray, "rows count"], Float[np.ndarray, "rows count"]]:
    """The training rows that add most to a given class's score, for each row.

    A ridge regression's score for a class is a weighted count of the training rows with that label. These are the
    rows of largest weight. Past the size of an exact fit, the weights are those of a fit on the nearest rows.

    Args:
        model: The reference model.
        rows: The rows to explain. A training row is not explained by its own group.
        classes: The class to explain, for each row.
        count: How many training rows to give for each.

    Returns:
        Their row numbers, largest first, with -1 where no more add anything; and what each adds, on a scale where a
        class that is certain scores about 1 in all.
    """
    rows = np.asarray(rows, int)
    classes = np.asarray(classes, int)
    found = np.full((len(rows), count), -1)
    shares = np.zeros((len(rows), count), np.float32)
    kernels = model.features.kernels(model.side)
    exact = {name: solver for name, solver in model.solvers.items() if isinstance(solver, ExactSolver)}
    is_exact = len(exact) == len(model.solvers)
    nearest = None if is_exact else _nearest(model, rows, _LOCAL_NEIGHBOURS)[0]
    for chunk in chunks(len(rows), 512 if is_exact else _LOCAL_BATCH):
        training = model.training
        solvers = exact
        if nearest is not None:
            training = training.take(np.unique(nearest[chunk]))
            solvers = {name: ExactSolver(kernels[name], training, model.penalties[name]) for name in model.solvers}
        weights = np.zeros((len(rows[chunk]), len(training)), np.float32)
        for name, share in model.mixture.items():
            weights += share * solvers[name].label_weights(kernels[name], rows[chunk])
        weights *= training.targets[:, classes[chunk]].toarray().T
        weights[_groups_of(model, rows[chunk])[:, None] == training.groups] = 0
        best = np.argsort(-weights, axis=1, kind="stable")[:, :count]
        added = np.take_along_axis(weights, best, axis=1)
        found[chunk, : best.shape[1]] = np.where(added > 0, training.rows[best], -1)
        shares[chunk, : best.shape[1]] = np.maximum(added, 0)
    return found, shares


def novelty(model: ReferenceModel, rows: Rows) -> Float[np.ndarray, " rows"]:
    """How unlike all training rows each row is, from 0 to 1.

    It is the share of training rows that are nearer to training rows outside their group than this row is. So rows
    that are drawn like the training rows get uniform values, and 5% of them lie above 0.95.
    """
    sample = model.rows[model.training.sample(_NOVELTY_SAMPLE)]
    _, similarities = _nearest(model, np.concatenate([sample, np.asarray(rows, int)]), _NOVELTY_NEIGHBOURS)
    nearness = similarities.mean(axis=1)
    usual = np.sort(nearness[: len(sample)])
    return 1 - np.searchsorted(usual, nearness[len(sample) :], side="right") / len(usual)


def _groups_of(model: ReferenceModel, rows: Rows) -> Int[np.ndarray, " rows"]:
    """-1 for a row that is no training row."""
    positions = positions_in(model.rows, rows)
    return np.where(positions < 0, -1, model.groups[positions])


def _nearest(
    model: ReferenceModel, rows: Rows, count: int
) -> tuple[Int[np.ndarray, "rows count"], Float[np.ndarray, "rows count"]]:
    """The positions of each row's most similar training rows outside its group, and their similarities."""
    kernels = model.features.kernels(model.side)
    # How a pair's texts relate says nothing of what they are about. The floor gives a say to a kernel of weight zero.
    shares = {name: max(share, 0.01) for name, share in model.mixture.items() if name != RELATION}
    count = min(count, len(model.rows))
    positions = np.zeros((len(rows), count), int)
    similarities = np.zeros((len(rows), count), np.float32)
    groups = _groups_of(model, rows)
    for chunk in chunks(len(rows)):
        queries = {name: kernels[name].inputs(rows[chunk]) for name in shares}
        for known in chunks(len(model.rows), 4096):
            block = np.zeros((len(rows[chunk]), len(model.rows[known])), np.float32)
            for name, share in shares.items():
                block += share * kernels[name].similarity(queries[name], kernels[name].inputs(model.rows[known]))
            block[groups[chunk, None] == model.groups[known]] = 0
            # The best so far stand in the first columns.
            candidates = np.hstack([similarities[chunk], block])
            best = np.argpartition(-candidates, count - 1, axis=1)[:, :count]
            earlier = np.take_along_axis(positions[chunk], np.minimum(best, count - 1), axis=1)
            positions[chunk] = np.where(best < count, earlier, known.start + best - count)
            similarities[chunk] = np.take_along_axis(candidates, best, axis=1)
    return positions, similarities
