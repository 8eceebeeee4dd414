"""Vectors for the values of bug reports' fields, from the graph that the reports span (HIN2Vec; Fu et al., 2017)."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from trader_jax.data.learned_vectors import DEVIATION
from trader_jax.data.vectors import Vectors

# A relation is the sequence of node kinds on a path of up to this many hops.
HOPS = 3
NEGATIVES = 5
STEPS = 300
BATCH_SIZE = 256
LEARNING_RATE = 0.02
Weights = tuple[Float[Array, "nodes dim"], Float[Array, "relations dim"]]


def report_edges(reports: Sequence[Sequence[str]]) -> set[tuple[str, str]]:
    """HINDBR's graph, from each report's `FIELD=value` words. A product is reached through its components."""
    edges = set()
    for number, values in enumerate(reports):
        products = [value for value in values if _kind(value) == "product"]
        components = [value for value in values if _kind(value) == "component"]
        edges |= {(f"report={number}", value) for value in values if not (components and value in products)}
        edges |= set(itertools.product(components, products))
    return edges


def field_vectors(reports: Sequence[Sequence[str]], dim: int, seed: int) -> Vectors:
    """Learns to tell whether two nodes are joined by a kind of path, and returns the nodes that are not reports."""
    edges = report_edges(reports)
    if not edges:
        return Vectors([], np.zeros((0, dim), np.float32), 0)
    names, ends = np.unique(np.array(sorted(edges)), return_inverse=True)
    kinds = np.unique(list(map(_kind, names)), return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    walks = _random_walks(ends.reshape(-1, 2), STEPS * BATCH_SIZE, rng)
    hops = rng.integers(1, HOPS + 1, len(walks))
    paths = np.where(np.arange(HOPS + 1) <= hops[:, None], kinds[walks], -1)
    relations = np.unique(paths, axis=0, return_inverse=True)[1].ravel()
    targets = walks[np.arange(len(walks)), hops]
    # Negatives have the target's kind. The names are sorted, so the nodes of one kind are contiguous.
    kind_start = np.searchsorted(kinds, kinds[targets])
    kind_size = np.bincount(kinds)[kinds[targets]]
    negatives = kind_start[:, None] + rng.integers(kind_size[:, None], size=(len(targets), NEGATIVES))
    samples = np.column_stack([walks[:, 0], relations, targets, negatives]).reshape(STEPS, BATCH_SIZE, -1)
    node_vectors = rng.normal(0, 0.1, (len(names), dim)).astype(np.float32)
    relation_vectors = rng.normal(0, 0.1, (relations.max() + 1, dim)).astype(np.float32)
    trained_nodes, _ = _fit((node_vectors, relation_vectors), samples)
    is_value = np.array([_kind(name) != "report" for name in names])
    table = np.asarray(trained_nodes)[is_value]
    return Vectors(names[is_value].tolist(), table * DEVIATION / table.std(), len(table))


def _kind(node: str) -> str:
    return node.partition("=")[0]


def _random_walks(
    edges: Int[np.ndarray, "edges 2"], count: int, rng: np.random.Generator
) -> Int[np.ndarray, "count nodes"]:
    """Walks of `HOPS` steps. Start nodes are drawn in proportion to their degree, as in one long walk."""
    directed = np.concatenate([edges, edges[:, ::-1]])
    sources, targets = directed[directed[:, 0].argsort(kind="stable")].T
    degrees = np.bincount(sources)
    offsets = degrees.cumsum() - degrees
    walk = [rng.choice(sources, count)]
    for _ in range(HOPS):
        walk.append(targets[offsets[walk[-1]] + rng.integers(degrees[walk[-1]])])
    return np.stack(walk, axis=1)


@jax.jit
def _fit(weights: Weights, samples: Int[Array, "steps batch columns"]) -> Weights:
    """A sample's columns are a start node, a relation, the true end node, and the negative end nodes."""
    adam = optax.adam(LEARNING_RATE)

    def loss(weights: Weights, batch: Array) -> Array:
        nodes, relations = weights
        source = nodes[batch[:, 0]] * jax.nn.sigmoid(relations[batch[:, 1]])
        logits = jnp.einsum("bd,bnd->bn", source, nodes[batch[:, 2:]])
        return optax.sigmoid_binary_cross_entropy(logits, jnp.arange(1 + NEGATIVES) == 0).mean()

    def step(carry: tuple, batch: Array) -> tuple[tuple, None]:
        weights, adam_state = carry
        updates, adam_state = adam.update(jax.grad(loss)(weights, batch), adam_state)
        return (optax.apply_updates(weights, updates), adam_state), None

    return jax.lax.scan(step, (weights, adam.init(weights)), samples)[0][0]
