"""What a repair changed: the words whose vectors moved, and the texts that got another answer."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.data.batching import pass_rows
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.row_table import row_identities
from trader_jax.models.model import Ability
from trader_jax.models.networks.table import Ids, Lengths, TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.movement import moved_words
from trader_jax.serial import FLAT
from trader_jax.training.tasks.labelling import Labelling, is_right
from trader_jax.training.tasks.task import Outcomes

EXAMPLES_OF_A_KIND = 30
# Neighbours are sought among so many of the commonest training words.
COMMON_WORDS = 10_000


@dataclasses.dataclass(frozen=True)
class MovedWord:
    """A word with its nearest neighbours before and after. `distance` is in mean lengths of a vector."""

    word: str
    distance: float
    before: list[str]
    after: list[str]


@dataclasses.dataclass(frozen=True)
class Leaning:
    """A model's answer and, if it has states, the class that it leans to after each token, and how strongly."""

    prediction: str
    words: list[str]
    classes: list[int]
    probabilities: list[float]


@dataclasses.dataclass(frozen=True)
class ChangedText:
    """A test text that was `fixed`, `broken` or is `still wrong`. `identity` has its text, location and own columns."""

    kind: str
    label: str
    before: Leaning
    after: Leaning
    identity: Mapping[str, Any] = dataclasses.field(default_factory=dict, metadata=FLAT)


def words_that_moved(original: TextModel, repaired: TextModel, train: Corpus) -> list[MovedWord]:
    counts, spelling = train.token_counts(), repaired.tokenizer.vocabulary
    common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), COMMON_WORDS)]
    # A repair may have added words, at the table's end.
    old, new = (np.asarray(model.classifier.table[...])[: original.classifier.words] for model in (original, repaired))
    return [
        MovedWord(spelling[word], distance, [spelling[near] for near in before], [spelling[near] for near in after])
        for word, distance, before, after in moved_words(old, new, common)
    ]


def changed_texts(
    task: Labelling, original: TextModel, repaired: TextModel, rows: Dataset, before: Outcomes, after: Outcomes
) -> list[ChangedText]:
    """The first texts of each kind, under both models."""
    was_right, now_right = is_right(before), is_right(after)
    kinds = {"fixed": now_right & ~was_right, "broken": was_right & ~now_right, "still wrong": ~was_right & ~now_right}
    kind_of = {
        row: kind for kind, holds in kinds.items() for row in np.flatnonzero(holds)[:EXAMPLES_OF_A_KIND].tolist()
    }
    chosen = list(kind_of)
    texts = [rows.texts[row] for row in chosen]
    old = _leanings(task, original, texts, task.spell(original, before[chosen, 1]))
    new = _leanings(task, repaired, texts, task.spell(repaired, after[chosen, 1]))
    labels = task.spell(repaired, after[chosen, 0])
    identities = row_identities(rows.take(chosen), ChangedText)
    return list(map(ChangedText, kind_of.values(), labels, old, new, identities))


@jax.jit
def _step_logits(network: TableModel, ids: Ids, lengths: Lengths) -> jax.Array:
    return network.steps(network.embed(ids), ids, lengths).logits


def _leanings(task: Labelling, model: TextModel, texts: Sequence[str], predictions: Sequence[str]) -> list[Leaning]:
    corpus, steps = model.tokenizer.corpus(texts), [np.zeros((0, 1))] * len(texts)
    for rows, width in () if model.lacks(Ability.STATES) else pass_rows(corpus.lengths):
        batch = corpus.batch(rows, width)
        probabilities = task.link.probabilities(np.asarray(_step_logits(model.classifier, *batch[:2]), float))
        for place, row in enumerate(rows[rows >= 0]):
            steps[row] = probabilities[place, : batch.lengths[place]]
    return [
        Leaning(
            prediction, model.tokenizer.encode(text).tokens, each.argmax(-1).tolist(), each.max(-1).round(2).tolist()
        )
        for text, prediction, each in zip(texts, predictions, steps, strict=True)
    ]
