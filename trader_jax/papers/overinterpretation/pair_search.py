"""Code search as CodeBERT does it: query and code are read as one pair. It reranks BM25's best candidates."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import expit, logit

from trader_jax.config.audit import TaskOptions
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation import retrieval
from trader_jax.papers.overinterpretation.search import CodeSearch, ranked
from trader_jax.reference.baselines import bm25
from trader_jax.training.tasks.masked import Replacement, Seen, see, shown_outputs, weighted_mean
from trader_jax.training.tasks.task import Answers, Confidence, Outcomes, replacement_of

SHORTLIST = 10
# The training step is chosen on so many validation rows, each with its own snippet and a wrong one.
TUNING_ROWS = 64


def pair_loss(model: Any, batch: Batch, seen: Seen) -> Float[Array, ""]:
    """Every other query gets another row's snippet, so that there are as many wrong pairs as right ones."""
    query, code = model.slots(seen.vectors, batch.ids, batch.lengths)
    rows = jnp.arange(len(batch.ids))
    partners = jnp.where(rows % 2, (rows + 2) % jnp.maximum(batch.weights.sum().astype(int), 1), rows)
    logits = model.match(query, jax.tree.map(lambda leaf: leaf[partners], code), seen.drop)
    odds = jnp.where(batch.labels == batch.labels[partners], 1, -1) * (logits[:, 1] - logits[:, 0])
    return weighted_mean(jax.nn.softplus(-odds), batch.weights)


def _match_odds(model: Any, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    logits = model.read(see(model, batch, replacement, keep).vectors, batch.ids, batch.lengths)
    return logits[:, 1] - logits[:, 0]


def _odds(
    networks: Sequence[Any], replacement: Replacement, corpus: Corpus, pairs: Int[np.ndarray, "pairs 2"]
) -> Float[np.ndarray, " pairs"]:
    """The log odds that the first row's query and the second row's snippet belong together."""
    edge = networks[0].architecture.slots[0]
    ids, words = (
        [np.concatenate([of(query)[:edge], of(code)[edge:]]) for query, code in pairs]
        for of in (corpus.__getitem__, corpus.word_numbers)
    )
    joined = dataclasses.replace(Corpus.from_texts(ids, None, words), limit=corpus.limit)
    return np.mean([np.diff(shown_outputs(each, replacement, joined))[:, 0] for each in networks], axis=0)


def _reranked(
    networks: Sequence[Any], replacement: Replacement, corpus: Corpus, queries: np.ndarray, snippets: np.ndarray
) -> Float[np.ndarray, "queries snippets"]:
    """The shortlist's log odds. All other snippets score lower, in BM25's order. BM25 sees no masked token either."""
    design = networks[0].architecture

    def shown(row: int, part: slice) -> list[int]:
        ids, hidden = corpus[row][part], corpus.word_numbers(row)[part] < -1
        return ids[~hidden & (ids != design.pad)].tolist()

    edge = design.slots[0]
    asked, offered = [shown(row, slice(edge)) for row in queries], [shown(row, slice(edge, None)) for row in snippets]
    overlap = bm25(asked, offered, list)  # type: ignore[arg-type]
    order = np.lexsort((np.random.default_rng(0).random(overlap.shape), -overlap))
    best = order[:, :SHORTLIST]
    pairs = np.stack([queries.repeat(best.shape[1]), snippets[best].ravel()], axis=1)
    odds = _odds(networks, replacement, corpus, pairs).reshape(best.shape)
    scores = odds.min() - order.argsort(axis=1)
    np.put_along_axis(scores, best, odds, axis=1)
    return scores


class PairSearch(CodeSearch):
    """Its answers are each query's scores for the rows of its pool."""

    loss = staticmethod(pair_loss)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        pools = list(retrieval.pools(corpus.labels))
        answers = np.zeros((len(corpus), max(len(pool) for pool, _ in pools)), np.float32)
        for pool, scored in pools:
            _, first, snippet = np.unique(corpus.labels[pool], return_index=True, return_inverse=True)
            scores = _reranked(networks, replacement, corpus, pool[scored], pool[first])
            answers[pool[scored], : len(pool)] = scores[:, snippet]
        return answers

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return ranked(rows, lambda pool: answers[pool, : len(pool)])

    def tuning_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        own = np.arange(min(len(corpus), TUNING_ROWS))
        right, wrong = (
            _odds([network], replacement_of(model), corpus, np.stack([own, np.roll(own, by)], axis=1)) for by in (0, 1)
        )
        return -float(np.logaddexp(0, wrong - right).mean())

    def remarks(self) -> list[str]:
        return [f"The model reranks the {SHORTLIST} best snippets by BM25 on its own tokens."]

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        judge = jax.tree_util.Partial(_match_odds, model.classifier, replacement)
        meaning = "probability that the query and its snippet belong together"
        return Confidence(judge, corpus, float(logit(options.threshold)), meaning, [""] * len(rows), expit)

    def best_snippets(self, model: Any, corpus: Corpus, snippets: np.ndarray) -> list[tuple[int, float]]:
        found: list[tuple[int, float]] = []
        for queries in np.array_split(np.arange(len(corpus)), -(-len(corpus) // retrieval.POOL)):
            scores = _reranked([model.classifier], replacement_of(model), corpus, queries, snippets)
            found += zip(snippets[scores.argmax(axis=1)].tolist(), expit(scores.max(axis=1)).tolist(), strict=True)
        return found
