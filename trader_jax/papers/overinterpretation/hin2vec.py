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

# A relation is the sequence of node kinds on a path of up to so many hops.
HOPS = 3
NEGATIVES = 5
STEPS, BATCH, RATE = 300, 256, 0.02
Weights = tuple[Float[Array, "nodes dim"], Float[Array, "relations dim"]]


def report_edges(reports: Sequence[Sequence[str]]) -> set[tuple[str, str]]:
    """HINDBR's graph, from each report's `FIELD=value` words. A product is reached through its components."""
    edges = set()
    for number, values in enumerate(reports):
        products, components = ([v for v in values if _kind(v) == kind] for kind in ("product", "component"))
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
    random = np.random.default_rng(seed)
    walks = _walks(ends.reshape(-1, 2), STEPS * BATCH, random)
    hops = random.integers(1, HOPS + 1, len(walks))
    paths = np.where(np.arange(HOPS + 1) <= hops[:, None], kinds[walks], -1)
    relations = np.unique(paths, axis=0, return_inverse=True)[1].ravel()
    last = walks[np.arange(len(walks)), hops]
    # The names are sorted, so the nodes of one kind stand together.
    first, count = np.searchsorted(kinds, kinds[last]), np.bincount(kinds)[kinds[last]]
    wrong = first[:, None] + random.integers(count[:, None], size=(len(last), NEGATIVES))
    samples = np.column_stack([walks[:, 0], relations, last, wrong]).reshape(STEPS, BATCH, -1)
    start = tuple(random.normal(0, 0.1, (rows, dim)).astype(np.float32) for rows in (len(names), relations.max() + 1))
    values = np.array([_kind(name) != "report" for name in names])
    table = np.asarray(_fit(start, samples)[0])[values]
    return Vectors(names[values].tolist(), table * DEVIATION / table.std(), len(table))


def _kind(node: str) -> str:
    return node.partition("=")[0]


def _walks(
    edges: Int[np.ndarray, "edges 2"], count: int, random: np.random.Generator
) -> Int[np.ndarray, "count nodes"]:
    """Each starts at the end of a random edge, as a stretch of one long walk would."""
    both = np.concatenate([edges, edges[:, ::-1]])
    sources, targets = both[both[:, 0].argsort(kind="stable")].T
    degrees = np.bincount(sources)
    offsets, walk = degrees.cumsum() - degrees, [random.choice(sources, count)]
    for _ in range(HOPS):
        walk.append(targets[offsets[walk[-1]] + random.integers(degrees[walk[-1]])])
    return np.stack(walk, axis=1)


@jax.jit
def _fit(weights: Weights, samples: Int[Array, "steps batch columns"]) -> Weights:
    """A sample is a node, a relation, the node that it led to, and others of that kind."""
    adam = optax.adam(RATE)

    def loss(weights: Weights, batch: Array) -> Array:
        nodes, relations = weights
        source = nodes[batch[:, 0]] * jax.nn.sigmoid(relations[batch[:, 1]])
        logits = jnp.einsum("bd,bnd->bn", source, nodes[batch[:, 2:]])
        return optax.sigmoid_binary_cross_entropy(logits, jnp.arange(1 + NEGATIVES) == 0).mean()

    def step(carry: tuple, batch: Array) -> tuple[tuple, None]:
        weights, moments = carry
        updates, moments = adam.update(jax.grad(loss)(weights, batch), moments)
        return (optax.apply_updates(weights, updates), moments), None

    return jax.lax.scan(step, (weights, adam.init(weights)), samples)[0][0]
