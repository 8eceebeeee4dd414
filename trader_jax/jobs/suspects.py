"""The words that look like shortcuts, from the data, the model's first table and its behaviour."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config import AuditConfig
from trader_jax.data.examples import Example
from trader_jax.jobs.subsets import Subsets
from trader_jax.models.text_model import TextModel
from trader_jax.probes.suspects import choose_hosts, leads, sway
from trader_jax.training.inference import predictions

MOST_TEXTS = 10_000


def find_suspects(
    found: Subsets, model: TextModel, config: AuditConfig, rows: Sequence[Example]
) -> list[dict[str, Any]]:
    """Ties to a class are counted in the model's training rows or, without them, in its audited predictions."""
    key = jax.random.key(config.seed)
    training = [row for row in rows if row.fingerprint in model.record.trained]
    known = len(training) >= len(model.record.trained) / 2 > 0
    source = training if known else found.rows
    source = [source[row] for row in np.random.default_rng(config.seed).permutation(len(source))[:MOST_TEXTS]]
    classes = (
        model.classes([row.label for row in source]) if known else predictions(model.classifier, model.corpus(source))
    )

    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(model.labels)))
    for row, label in zip(source, classes, strict=True):
        for word in dict.fromkeys(map(str.lower, model.tokenizer.encode(row.text).words)):
            counts[word][label] += 1
    pieces = {word: model.tokenizer.word_ids(word) for word, count in counts.items() if count.sum() >= 3}
    words = [word for word, ids in pieces.items() if (ids != model.tokenizer.unknown).any()]
    if not words:
        return []
    table = model.original_table
    vectors = np.stack([table[pieces[word]].mean(axis=0) for word in words])
    candidates = leads(
        np.stack([counts[word] for word in words]), np.bincount(classes, minlength=len(model.labels)), vectors
    )
    if not candidates:
        return []

    hosts = found.corpus.take(choose_hosts(found.corpus.labels, key))
    inserts = [pieces[words[lead.word]] for lead in candidates]
    sways = sway(model.scorer(config.replacement), hosts, inserts, key, model.tokenizer.max_length)
    suspects: list[dict[str, Any]] = [
        {
            "word": words[lead.word],
            "label": model.labels[lead.label],
            "score": lead.suspicion(float(moved[lead.label])),
            "sway": float(moved[lead.label]),
            "coverage": lead.coverage,
            "lean": lead.lean,
            "neighbour_lean": lead.neighbour_lean,
            "neighbours": [words[near] for near in lead.neighbours],
        }
        for lead, moved in zip(candidates, sways, strict=True)
    ]
    return sorted((entry for entry in suspects if entry["score"]), key=lambda entry: -entry["score"])
