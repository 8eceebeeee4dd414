"""The four regularisation strategies of Peng et al. (EMNLP 2015), which the TRADER paper calls RS."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.models.networks.rnn import recurrent_layers
from trader_jax.models.networks.table import TableModel
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.outcome import Details, PenaltyCandidate, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.retraining import accuracy_or_f1, final_repair, on_all_rows, retraining_run, train_and_pick_best
from trader_jax.runtime.noise import dropout
from trader_jax.training.compaction import PerWord
from trader_jax.training.tasks.losses import cross_entropy

# The values that are tried for each strategy, by the name of its field in `Penalised`.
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
        vectors = dropout(model.embed(batch.ids), self.dropout, key, stream=0)
        table = model.table[...]
        layers = recurrent_layers(model)
        if layers is None:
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


@METHODS.register("rs")
def rs(problem: Problem, strategies: Sequence[str] = tuple(STRENGTHS)) -> Repair:
    """Trains table and network together under each strength, and keeps the best on validation."""
    plain = retraining_run(problem, problem.start.table, problem.schedule.steps)
    optimizer = dataclasses.replace(plain.optimizer, table_rate=problem.schedule.learning_rate)
    first_table = PerWord(np.asarray(problem.start.table))
    settings = [(strategy, strength) for strategy in strategies for strength in STRENGTHS[strategy]]
    runs = [
        dataclasses.replace(plain, optimizer=optimizer, objective=Penalised(first_table, **{strategy: strength}))
        for strategy, strength in settings
    ]
    best = train_and_pick_best(problem, runs, "Trying penalties")
    tried = tuple(
        PenaltyCandidate(strategy, strength, *accuracy_or_f1(problem, score))
        for (strategy, strength), score in zip(settings, best.scores, strict=True)
    )

    def refit() -> TableModel:
        run = dataclasses.replace(runs[best.position], steps=best.fitted.step)
        return problem.search_trainer.fit([on_all_rows(problem, run)], "Refitting")[0].params

    return final_repair(problem, Details(candidates=tried, chosen=best.position), lambda: best.fitted.params, refit)


for _strategy in STRENGTHS:
    METHODS.add(f"rs_{_strategy}", functools.partial(rs, strategies=[_strategy]))
