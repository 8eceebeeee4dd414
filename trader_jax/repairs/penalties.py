"""The four regularisation strategies of Peng et al. (EMNLP 2015), which the TRADER paper calls RS."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.recurrent import recurrent_layers
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.outcome import Details, PenaltyCandidate, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.runtime.noise import dropout
from trader_jax.training.compaction import PerWord
from trader_jax.training.tasks.classification import cross_entropy

STRENGTHS = {
    "weights": (1e-4, 1e-3),
    "embeddings": (1e-6, 1e-5),
    "reembedding": (1e-4, 1e-3),
    "dropout": (0.2, 0.5),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Penalised:
    """Cross-entropy with L2 on the kernels, on the table, or on its distance from `first_table`; or with dropout."""

    first_table: PerWord
    weights: float = 0.0
    embeddings: float = 0.0
    reembedding: float = 0.0
    dropout: float = 0.0

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        vectors, table = dropout(model.embed(batch.ids), self.dropout, key, stream=0), model.table[...]
        if (layers := recurrent_layers(model)) is None:
            logits = model.read(vectors, batch.ids, batch.lengths)
        else:
            logits = layers.read_out(dropout(layers.run(vectors, batch.lengths).pooled, self.dropout, key, stream=1))
        kernels = [leaf for leaf in jax.tree.leaves(model.with_table(table[:0])) if leaf.ndim >= 2]
        return (
            cross_entropy(logits, batch)
            + self.weights * sum(jnp.sum(kernel**2) for kernel in kernels)
            + self.embeddings * jnp.sum(table**2)
            + self.reembedding * jnp.sum((table - self.first_table.values) ** 2)
        )


def rs(problem: Problem, strategies: Sequence[str] = tuple(STRENGTHS)) -> Repair:
    """Trains table and network together under each strength, and keeps the best on validation."""
    plain = problem.retraining(problem.vectors, problem.steps)
    plain = dataclasses.replace(plain, optimizer=dataclasses.replace(plain.optimizer, table_rate=problem.rate))
    settings = [(strategy, strength) for strategy in strategies for strength in STRENGTHS[strategy]]
    first = PerWord(np.asarray(problem.vectors))
    trials = [dataclasses.replace(plain, objective=Penalised(first, **{name: value})) for name, value in settings]
    place, best, scores = problem.best_of(trials, "Trying penalties")
    tried = tuple(
        PenaltyCandidate(strategy, strength, *problem.accuracy_or_f1(score))
        for (strategy, strength), score in zip(settings, scores, strict=True)
    )

    def refit() -> TableModel:
        return problem.fit([problem.on_all_rows(trials[place], best.step)], "Refitting")[0].params

    return problem.finish(Details(candidates=tried, chosen=place), lambda: best.params, refit)
