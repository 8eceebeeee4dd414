"""What a repair changed: the words whose vectors moved, and the texts that got another answer."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from trader_jax.data.batching import pass_rows
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.row_table import RowTable, row_identities, row_table
from trader_jax.models.model import Ability, Model
from trader_jax.models.networks.table import Ids, Lengths, TableModel
from trader_jax.models.networks.table_sizes import with_rounded_table
from trader_jax.serial import FLAT
from trader_jax.stats.neighbours import neighbours
from trader_jax.training.tasks.scoring import is_correct
from trader_jax.training.tasks.task import Outcomes
from trader_jax.training.tasks.text_classification import ClassificationTask

CHANGED_FILE = "changed.csv"
EXAMPLES_OF_A_KIND = 30
WORDS_SHOWN = 20
NEIGHBOURS_SHOWN = 5
# Neighbours are sought among this many of the commonest training words.
COMMON_WORDS = 10_000


@dataclasses.dataclass(frozen=True)
class MovedWord:
    """A word with its nearest neighbours before and after. `distance` is relative to the mean vector norm."""

    word: str
    distance: float
    before: list[str]
    after: list[str]


@dataclasses.dataclass(frozen=True)
class TokenPredictions:
    """A model's prediction and, if it exposes its states, the top class and its probability after each token."""

    prediction: str
    words: list[str]
    classes: list[int]
    probabilities: list[float]


@dataclasses.dataclass(frozen=True)
class ChangedText:
    """A test text that was `fixed`, `broken` or is `still wrong`. `identity` has its text, location and own columns."""

    kind: str
    label: str
    before: TokenPredictions
    after: TokenPredictions
    identity: Mapping[str, Any] = dataclasses.field(default_factory=dict, metadata=FLAT)


def words_that_moved(original: Model, repaired: Model, train: Corpus) -> list[MovedWord]:
    """The common training words whose vectors moved furthest."""
    counts = train.token_counts()
    common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), COMMON_WORDS)]
    old = np.asarray(original.require_network().classifier.table[...])
    # A repair may have added words, at the table's end.
    new = np.asarray(repaired.require_network().classifier.table[...])[: len(old)]
    mean_norm = max(float(np.linalg.norm(old[common], axis=1).mean()), 1e-12)
    distances = np.linalg.norm(new[common] - old[common], axis=1) / mean_norm
    furthest = np.argsort(-distances, kind="stable")[: min(WORDS_SHOWN, np.count_nonzero(distances))]
    vocabulary = repaired.require_network().tokenizer.vocabulary

    def nearest_words(table: np.ndarray) -> list[list[str]]:
        nearest = neighbours(table, common[furthest], common, NEIGHBOURS_SHOWN)
        return [[vocabulary[token] for token in tokens] for tokens in nearest]

    words = [vocabulary[token] for token in common[furthest].tolist()]
    return list(map(MovedWord, words, distances[furthest].tolist(), nearest_words(old), nearest_words(new)))


def changed_texts(
    task: ClassificationTask,
    original: Model,
    repaired: Model,
    rows: Dataset,
    before: Outcomes,
    after: Outcomes,
    *,
    traced: bool,
) -> list[ChangedText]:
    """The first fixed, broken and still wrong texts.

    `before` and `after` hold `(label, prediction)` for each row. If `traced`, each token gets the answer so far.
    """
    changes = _changes(before, after)
    kind_of: dict[int, str] = {}
    for kind in ("fixed", "broken", "still wrong"):
        kind_of |= dict.fromkeys(np.flatnonzero(changes == kind)[:EXAMPLES_OF_A_KIND].tolist(), kind)
    chosen = list(kind_of)
    texts = [rows.texts[row] for row in chosen]
    old = _token_predictions(task, original, texts, task.label_names(original, before[chosen, 1]), traced)
    new = _token_predictions(task, repaired, texts, task.label_names(repaired, after[chosen, 1]), traced)
    labels = task.label_names(repaired, after[chosen, 0])
    identities = row_identities(rows.take(chosen), ChangedText)
    return list(map(ChangedText, kind_of.values(), labels, old, new, identities))


def changed_table(
    task: ClassificationTask, model: Model, rows: Dataset, before: Outcomes, after: Outcomes, best: Outcomes | None
) -> RowTable:
    """Every test row that one of the models gets wrong. `best` is None unless the best model is a third one."""
    outcomes = [each for each in (before, after, best) if each is not None]
    chosen = np.flatnonzero(~np.all(list(map(is_correct, outcomes)), axis=0))
    findings = {
        "change": _changes(before, after)[chosen].tolist(),
        "label": task.label_names(model, after[chosen, 0]),
        "before": task.label_names(model, before[chosen, 1]),
        "after": task.label_names(model, after[chosen, 1]),
    }
    if best is not None:
        findings["best_change"] = _changes(before, best)[chosen].tolist()
        findings["best"] = task.label_names(model, best[chosen, 1])
    return row_table(rows.take(chosen), findings)


def _changes(before: Outcomes, after: Outcomes) -> Shaped[np.ndarray, " rows"]:
    names = np.array([["still wrong", "fixed"], ["broken", "still right"]])
    return names[is_correct(before).astype(int), is_correct(after).astype(int)]


@jax.jit
def _step_logits(network: TableModel, ids: Ids, lengths: Lengths) -> jax.Array:
    return network.steps(network.embed(ids), ids, lengths).logits


def _token_predictions(
    task: ClassificationTask, model: Model, texts: Sequence[str], predictions: Sequence[str], traced: bool
) -> list[TokenPredictions]:
    if not (traced and model.can(Ability.STATES)):
        return [
            TokenPredictions(answer, model.words(text), [], []) for text, answer in zip(texts, predictions, strict=True)
        ]
    model = model.require_network()
    corpus = model.tokenizer.corpus(texts)
    network = with_rounded_table(model.classifier)
    steps = [np.zeros((0, 1))] * len(texts)
    for rows, width in pass_rows(corpus.lengths):
        batch = corpus.batch(rows, width)
        probabilities = task.link.probabilities(np.asarray(_step_logits(network, *batch[:2]), float))
        for place, row in enumerate(rows[rows >= 0]):
            steps[row] = probabilities[place, : batch.lengths[place]]
    return [
        TokenPredictions(
            prediction, model.tokenizer.encode(text).tokens, each.argmax(-1).tolist(), each.max(-1).round(2).tolist()
        )
        for text, prediction, each in zip(texts, predictions, steps, strict=True)
    ]
