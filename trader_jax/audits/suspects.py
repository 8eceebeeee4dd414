"""The words that look like shortcuts, from the data, the model's first table and its behaviour."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import shares_key
from trader_jax.models.model import Ability, Model
from trader_jax.probes.suspects import HOSTS, leads, sway

MOST_TEXTS = 10_000
FEWEST_TEXTS = 3


@dataclasses.dataclass(frozen=True)
class Suspect:
    """A word that is tied to a class more than its meaning warrants. `probes.suspects` defines the figures."""

    word: str
    label: str
    score: float
    sway: float
    coverage: float
    lean: float
    neighbour_lean: float
    neighbours: list[str]


def find_suspects(model: Model, rows: Dataset, seed: int) -> list[Suspect]:
    """Ties to a class are counted in the model's training rows or, without enough of those, in its own answers.

    The words that are found may go into a repair, so `rows` must not be the ones that it will be judged on.
    """
    trained = shares_key(rows, model.record.trained)
    known = len(np.unique(rows.keys[trained])) >= len(model.record.trained) / 2 > 0
    source = rows.take(trained).sample(MOST_TEXTS, seed) if known else rows.sample(MOST_TEXTS // 10, seed)
    classes = model.classes(source.labels) if known else model.classify(source.texts).top_labels()
    marks = classes if classes.ndim > 1 else np.eye(len(model.labels))[classes]

    texts, by_class = Counter[str](), defaultdict[str, Any](int)
    for text, mark in zip(source.texts, marks, strict=True):
        for word in dict.fromkeys(map(str.lower, model.words(text))):
            texts[word] += 1
            by_class[word] = by_class[word] + mark
    words, vectors = _meanings(model, [word for word, count in texts.items() if count >= FEWEST_TEXTS])
    if not words:
        return []
    counts, totals = np.stack([by_class[word] for word in words]), np.array([texts[word] for word in words])
    if not (candidates := leads(counts, totals, marks.sum(axis=0), len(source), vectors)):
        return []

    hosts = (rows if trained.all() else rows.take(~trained)).sample(4 * HOSTS, seed)
    sways = sway(model, hosts.texts, [words[lead.word] for lead in candidates], seed)
    suspects = [
        Suspect(
            words[lead.word],
            model.labels[lead.label],
            lead.suspicion(float(moved[lead.label])),
            float(moved[lead.label]),
            lead.coverage,
            lead.lean,
            lead.neighbour_lean,
            [words[near] for near in lead.neighbours],
        )
        for lead, moved in zip(candidates, sways, strict=True)
    ]
    return sorted((suspect for suspect in suspects if suspect.score), key=lambda suspect: -suspect.score)


def _meanings(model: Any, words: Sequence[str]) -> tuple[Sequence[str], Float[np.ndarray, "words dim"] | None]:
    """The words that the model knows, with their vectors from before any training, where it has such."""
    if model.lacks(Ability.VECTORS):
        return words, None
    table, pieces = model.original_table, {word: model.tokenizer.word_ids(word) for word in words}
    known = [word for word, ids in pieces.items() if (ids != model.tokenizer.unknown).any()]
    return known, np.array([table[pieces[word]].mean(axis=0) for word in known])
