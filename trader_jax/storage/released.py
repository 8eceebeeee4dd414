"""Finished work folders of release 0.1.0, which hashed some data otherwise and kept its summary only in the report."""

import dataclasses
import html
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import groups_of
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint


class Item(NamedTuple):
    """A row of a study or a system. The release hashed its `repr`."""

    text: str
    label: Any
    keys: tuple[int, ...]


def released_rows(data: Sequence[Dataset]) -> Iterator[tuple[str, Item]]:
    for whole in data:
        for split in whole.split_sizes():
            rows = whole.take(whole.splits == split)
            holders = rows.fingerprints[groups_of(dataclasses.replace(rows, links=rows.links[:, :0]))].tolist()
            for (_, text, label), links, holder in zip(rows.contents(), rows.links.tolist(), holders, strict=True):
                sides = map(fingerprint, filter(None, text.split(PAIR_MARK)))
                keys = (fingerprint(text), holder, *sides) if label else tuple(filter(None, links))
                yield split, Item(text, label, keys)


def released_summary(page: str | None) -> list[str]:
    """The sentences that a report of the release opens with."""
    answer = re.search(r'<section class="answer">(.*?)</section>', page or "", re.DOTALL)
    sentences = re.findall(r"<p>(.*?)</p>", answer[1], re.DOTALL) if answer else ["This job had already finished."]
    return list(map(html.unescape, sentences))
