"""Finds the rows that depend on each other: duplicates, rows of one group, and phrases of one sentence.

Such rows stay in one split, and count as one unit in confidence intervals.
"""

import dataclasses
import weakref
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt64

from trader_jax.data.dataset import Dataset, RowSubset
from trader_jax.data.phrases import containing_texts
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.stats.resampling import Resampler

# Above this share of rows lying inside other rows, the data is taken for a set of phrases, as SST-2 is.
PHRASE_SHARE = 0.3
# A side of a pair that ties more than this share of the rows together is a template, such as a fixed question.
LARGEST_GROUP = 0.2
_FEWEST_TEMPLATE_USES = 10
_LONGEST_PHRASE = 400
# The search for phrases holds them all in memory, so this many texts first show whether it is needed.
_PHRASE_SAMPLE = 300_000
_RESAMPLERS: weakref.WeakKeyDictionary[Dataset, Resampler] = weakref.WeakKeyDictionary()


def resampler_of(rows: Dataset) -> Resampler:
    """The `Resampler` for these rows and their groups. It is cached, since finding the groups is slow."""
    if rows not in _RESAMPLERS:
        _RESAMPLERS[rows] = Resampler(groups_of(rows))
    return _RESAMPLERS[rows]


def joint_resampler(parts: Sequence[Dataset]) -> Resampler:
    """The `Resampler` for several splits concatenated. Groups may span the splits."""
    keys = [np.hstack([part.fingerprints[_group_leaders(part), None], part.keys]) for part in parts]
    return Resampler(connected(np.concatenate(keys)))


def _group_leaders(rows: Dataset) -> Int[np.ndarray, " rows"]:
    """The first row of each row's group."""
    groups = resampler_of(rows).groups
    return np.unique(groups, return_index=True)[1][groups]


def groups_of(data: Dataset) -> Int[np.ndarray, " rows"]:
    """Each row's group number. Duplicates and linked rows share one, as may a sentence and its phrases."""
    _, firsts, copy_of = np.unique(data.fingerprints, return_index=True, return_inverse=True)
    leaders = np.arange(len(data))
    rows = np.sort(firsts)
    holders = _containing_rows(data, rows[:_PHRASE_SAMPLE])
    if (holders != rows[:_PHRASE_SAMPLE]).sum() > PHRASE_SHARE * len(holders):
        leaders[rows] = holders if len(holders) == len(rows) else _containing_rows(data, rows)
    groups = leaders[firsts[copy_of]]
    return connected(np.hstack([data.fingerprints[groups, None], data.links])) if data.links.size else groups


def _containing_rows(data: Dataset, rows: Int[np.ndarray, " some"]) -> Int[np.ndarray, " some"]:
    return rows[containing_texts(text if len(text) <= _LONGEST_PHRASE else "" for text in RowSubset(data.texts, rows))]


def connected(keys: UInt64[np.ndarray, "rows keys"]) -> Int[np.ndarray, " rows"]:
    """Each row's connected component, where rows with a common key are connected. The key 0 is padding."""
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
    return pairs.with_notes(note)


def _key(text: str) -> int:
    return fingerprint(text) if text.strip() else 0


def related_to(rows: Dataset, others: Sequence[Dataset]) -> Bool[np.ndarray, " rows"]:
    """Which rows share a text, a group or one side of a pair with any of the others.

    A side that many of the others have is a template, such as a fixed question, and does not count.
    """
    keys = {key for part in others for key in part.keys.ravel().tolist()}
    sides = Counter(key for part in others for text in part.texts for key in _side_keys(text))
    template_count = max(LARGEST_GROUP * sum(map(len, others)), _FEWEST_TEMPLATE_USES)
    keys |= {key for key, count in sides.items() if count <= template_count}
    related = [
        not keys.isdisjoint([*own_keys, *_side_keys(text)])
        for text, own_keys in zip(rows.texts, rows.keys.tolist(), strict=True)
    ]
    return np.array(related, bool)


def _side_keys(text: str) -> set[int]:
    return {_key(side) for side in text.split(PAIR_MARK)} - {0}
