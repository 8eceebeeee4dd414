"""Rows that are tied together by shared keys, and splits that cut no tie."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from trader_jax.data.splits import HELD_OUT_SHARE, SPLITS, Record
from trader_jax.errors import UserError
from trader_jax.io.tables.sources import UNSPLIT
from trader_jax.stats.partition import deal


class Item(NamedTuple):
    """`text` joins the row's parts with `PAIR_MARK`. Rows that share a key would leak into each other."""

    text: str
    label: str
    keys: tuple[int, ...]


Parts = dict[str, list[Item]]


def linked_groups(items: Sequence[Item]) -> Int[np.ndarray, " items"]:
    """A number shared by all items that a chain of keys connects."""
    from scipy import sparse

    first: dict[int, int] = {}
    ties = np.array([(row, first.setdefault(key, row)) for row, item in enumerate(items) for key in item.keys])
    graph = sparse.coo_array((np.ones(len(ties)), tuple(ties.T)), shape=(len(items),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _keys(items: Sequence[Item]) -> frozenset[int]:
    return frozenset(itertools.chain.from_iterable(item.keys for item in items))


def contents(parts: Parts) -> Iterator[tuple[str, Item]]:
    return ((split, item) for split, items in parts.items() for item in items)


def record_of(parts: Parts) -> Record:
    return Record(*(_keys(parts[split]) for split in SPLITS))


def split_items(given: Parts, seed: int) -> tuple[Parts, list[str]]:
    """Keeps the given held-out splits, and deals the missing ones from the rest. Each comes in random order."""
    parts, notes = dict(given), []
    if not {"train", UNSPLIT} & set(parts):
        notes += ["There is no training split, so all rows were pooled and split anew."] * (len(parts) > 1)
        parts = {UNSPLIT: [item for own in parts.values() for item in own]}
    elif "train" in parts and "validation" in parts and "test" not in parts:
        parts["test"] = parts.pop("validation")
        notes.append("The data's validation split serves as the test split. Tuning uses a tenth of its training split.")
    parts["train"] = parts.pop(UNSPLIT, []) + parts.get("train", [])
    for split, later in (("train", ("validation", "test")), ("validation", ("test",))):
        held_out = _keys([item for name in later for item in parts.get(name, [])])
        kept = [item for item in parts.get(split, []) if held_out.isdisjoint(item.keys)]
        if dropped := len(parts.get(split, [])) - len(kept):
            notes.append(f"{dropped} {split} rows share a text with held-out rows, and are left out.")
            parts[split] = kept
    if (missing := [split for split in SPLITS[1:] if split not in parts]) and (pool := parts["train"]):
        shares = [1 - HELD_OUT_SHARE * len(missing)] + [HELD_OUT_SHARE] * len(missing)
        dealt = defaultdict(list)
        for item, part in zip(pool, deal(np.zeros(len(pool)), linked_groups(pool), shares, seed), strict=True):
            dealt[part].append(item)
        parts |= {split: dealt[part] for part, split in enumerate(["train", *missing])}
    if small := [split for split in SPLITS if len(parts.get(split, [])) < 2]:
        raise UserError(f"Too few rows are left for the {small[0]} split once linked rows are kept together.")
    return {split: _shuffled(parts[split], seed) for split in SPLITS}, notes


def held_out_items(given: Parts, record: Record, split: str, seed: int) -> list[Item]:
    """A trained model's own `split`, and rows that are new to it. None is tied to a row that it has seen."""
    if not record.trained:
        return _shuffled(given.get(split) or given.get("validation") or next(iter(given.values())), seed)
    seen = record.trained | (record.validation if split == "test" else record.test)
    items = [item for own in given.values() for item in own]
    # A dropped training row is in no split of the record, though it shares a key with one.
    own = getattr(record, split)
    items = [
        item
        for item in items
        if seen.isdisjoint(item.keys) and (own.issuperset(item.keys) or own.isdisjoint(item.keys))
    ]
    if len(items) < 2:
        raise UserError(f"The model was trained or tuned on these rows. Give its {split} rows, or new ones.")
    return _shuffled(items, seed)


def _shuffled(items: list[Item], seed: int) -> list[Item]:
    return [items[row] for row in np.random.default_rng(seed).permutation(len(items))]
