"""Rows that have to stay in one split."""

import dataclasses

import numpy as np
from jaxtyping import Int, UInt64

from trader_jax.data.dataset import Dataset, Selection
from trader_jax.data.phrases import containers
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint

# Above this share of rows lying inside other rows, the data is taken for a set of phrases, as SST-2 is.
PHRASE_SHARE = 0.3
# A side of a pair that ties more than this share of the rows together is a template, such as a fixed question.
LARGEST_GROUP = 0.2
_LONGEST_PHRASE = 400
# The search for phrases holds them all in memory.
_MOST_PHRASES = 300_000


def groups_of(data: Dataset) -> Int[np.ndarray, " rows"]:
    """A number shared by copies, by linked rows and, in a set of phrases, by a text and the phrases inside it."""
    _, firsts, copy_of = np.unique(data.fingerprints, return_index=True, return_inverse=True)
    leaders = np.arange(len(data))
    if len(firsts) <= _MOST_PHRASES:
        rows = np.sort(firsts)
        holders = rows[containers(text if len(text) <= _LONGEST_PHRASE else "" for text in Selection(data.texts, rows))]
        if (holders != rows).sum() > PHRASE_SHARE * len(rows):
            leaders[rows] = holders
    groups = leaders[firsts[copy_of]]
    return connected(np.hstack([data.fingerprints[groups, None], data.links])) if data.links.size else groups


def connected(keys: UInt64[np.ndarray, "rows keys"]) -> Int[np.ndarray, " rows"]:
    """A number shared by all rows that a chain of equal keys connects. 0 is no key."""
    from scipy import sparse

    rows = np.nonzero(keys)[0]
    _, firsts, key_numbers = np.unique(keys[keys != 0], return_index=True, return_inverse=True)
    graph = sparse.coo_array((np.ones(len(rows)), (rows, rows[firsts[key_numbers]])), shape=(len(keys),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def linked_by_sides(pairs: Dataset) -> Dataset:
    """Links pairs that share either of their texts, as the hypotheses of one premise do."""
    sides = np.array([[_key(side) for side in text.partition(PAIR_MARK)[::2]] for text in pairs.texts], np.uint64)
    for chosen in ([0, 1], [0], [1]):
        if np.bincount(connected(sides[:, chosen])).max() <= max(LARGEST_GROUP * len(pairs), 1):
            return dataclasses.replace(pairs, links=np.hstack([pairs.links, sides[:, chosen]]))
    note = "So many pairs share each text that pairs with a text in common cannot be kept in one split."
    return pairs.noting(note)


def _key(text: str) -> int:
    return fingerprint(text) if text.strip() else 0
