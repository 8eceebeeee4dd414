"""The four regularisation strategies of Peng et al. (EMNLP 2015), which the TRADER paper calls RS."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from trader_jax.networks.rnn import RNNClassifier
from trader_jax.remedies.problem import Problem, Repair
from trader_jax.tasks.classification import cross_entropy
from trader_jax.training.compaction import PerWord
from trader_jax.training.corpus import Batch
from trader_jax.training.noise import dropout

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

    def __call__(self, model: RNNClassifier, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        run = model.network.run(dropout(model.embed(batch.ids), self.dropout, key, stream=0), batch.lengths)
        logits, table = model.network.read_out(dropout(run.pooled, self.dropout, key, stream=1)), model.table[...]
        return (
            cross_entropy(logits, batch)
            + self.weights * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(model.network) if leaf.ndim == 2)
            + self.embeddings * jnp.sum(table**2)
            + self.reembedding * jnp.sum((table - self.first_table.values) ** 2)
        )


def rs(problem: Problem, strategies: Sequence[str] = tuple(STRENGTHS)) -> Repair:
    """Trains table and network together under each strength, and refits the best on training and validation rows."""
    plain = problem.new_model(problem.table, problem.steps)
    plain = dataclasses.replace(plain, optimizer=dataclasses.replace(plain.optimizer, table_rate=problem.rate))
    settings = [(strategy, strength) for strategy in strategies for strength in STRENGTHS[strategy]]
    first = PerWord(np.asarray(problem.table))
    trials = [dataclasses.replace(plain, objective=Penalised(first, **{name: value})) for name, value in settings]
    fitted = problem.fit(trials, "Trying penalties", validate=True)
    best = int(np.argmax([each.score for each in fitted]))
    model = problem.fit([problem.on_all_rows(trials[best], fitted[best].step)], "Refitting")[0].params
    tried = [
        {"strategy": name, "strength": value, "validation_accuracy": problem.accuracy(each)}
        for (name, value), each in zip(settings, fitted, strict=True)
    ]
    return Repair(model, {"candidates": tried, "chosen": best}, lambda: fitted[best].params)
