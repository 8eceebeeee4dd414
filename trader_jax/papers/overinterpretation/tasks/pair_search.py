"""Code search with a cross-encoder, as in CodeBERT's paper. It reranks the snippets that BM25 ranks best."""

import dataclasses
import functools
import math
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
from trader_jax.papers.overinterpretation.networks.code_search import PairScorer
from trader_jax.papers.overinterpretation.tasks.code_search import (
    CodeSearchIO,
    CodeSearchRecipe,
    CodeSearchTask,
    ranking_outcomes,
)
from trader_jax.reference.baselines import bm25
from trader_jax.training.tasks.masked import (
    MaskedInput,
    Replacement,
    embed_masked,
    mask_vector,
    masked_outputs,
    weighted_mean,
)
from trader_jax.training.tasks.task import TASKS, Answers, Confidence, Outcomes, TaskIO, TrainingRecipe

# How many snippets are reranked for each query.
SHORTLIST = 10
# The best training step is chosen on this many validation rows, each with its own snippet and a wrong one.
TUNING_ROWS = 64


def pair_loss(model: PairScorer, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
    """Logistic loss. Every second query gets another row's snippet, so that half of the pairs are negatives."""
    query, code = model.slots(inputs.vectors, batch.ids, batch.lengths)
    rows = jnp.arange(len(batch.ids))
    real_rows = jnp.maximum(batch.weights.sum().astype(int), 1)
    partners = jnp.where(rows % 2, (rows + 2) % real_rows, rows)
    logits = model.match(query, jax.tree.map(lambda leaf: leaf[partners], code), inputs.drop)
    signs = jnp.where(batch.labels == batch.labels[partners], 1, -1)
    return weighted_mean(jax.nn.softplus(-(signs * (logits[:, 1] - logits[:, 0]))), batch.weights)


class PairSearchTask(CodeSearchTask):
    """Scores each query against its pool: the rows whose snippets it is ranked among."""

    loss = staticmethod(pair_loss)

    @property
    def io(self) -> TaskIO:
        return PairSearchIO(self)

    @property
    def recipe(self) -> TrainingRecipe:
        return PairSearchRecipe(self)

    @property
    def notes(self) -> list[str]:
        return [f"The model reranks the {SHORTLIST} best snippets by BM25 on its own tokens."]

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        pools = list(retrieval.pools(corpus.labels))
        answers = np.zeros((len(corpus), max(len(pool) for pool, _ in pools)), np.float32)
        for pool, scored in pools:
            _, first, snippet = np.unique(corpus.labels[pool], return_index=True, return_inverse=True)
            scores = _rerank(networks, replacement, corpus, pool[scored], pool[first])
            answers[pool[scored], : len(pool)] = scores[:, snippet]
        return answers

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return ranking_outcomes(rows, lambda pool: answers[pool, : len(pool)])

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        return Confidence(
            judge=jax.tree_util.Partial(_match_log_odds, model.classifier, replacement),
            corpus=corpus,
            threshold=float(logit(options.kept_probability)),
            meaning="probability that the query and its snippet belong together",
            answers=[""] * len(rows),
            unit=expit,
        )


TASKS.add("codebert_pair", functools.partial(PairSearchTask, "codebert_pair"))


class PairSearchIO(CodeSearchIO):
    def best_snippets(self, model: TextModel, corpus: Corpus, candidates: np.ndarray) -> list[tuple[int, float]]:
        best: list[tuple[int, float]] = []
        for queries in np.array_split(np.arange(len(corpus)), math.ceil(len(corpus) / retrieval.POOL_SIZE)):
            scores = _rerank([model.classifier], mask_vector(model), corpus, queries, candidates)
            best += zip(candidates[scores.argmax(axis=1)].tolist(), expit(scores.max(axis=1)).tolist(), strict=True)
        return best


class PairSearchRecipe(CodeSearchRecipe):
    def validation_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        """Minus a pairwise ranking loss, since a full reranking at every evaluation would be too slow."""
        queries = np.arange(min(len(corpus), TUNING_ROWS))
        replacement = mask_vector(model)
        positive = _pair_log_odds([network], replacement, corpus, np.stack([queries, queries], axis=1))
        negative = _pair_log_odds([network], replacement, corpus, np.stack([queries, np.roll(queries, 1)], axis=1))
        return -float(np.logaddexp(0, negative - positive).mean())


def _match_log_odds(model: PairScorer, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    logits = model.read(embed_masked(model, batch, replacement, keep).vectors, batch.ids, batch.lengths)
    return logits[:, 1] - logits[:, 0]


def _pair_log_odds(
    networks: Sequence[Any], replacement: Replacement, corpus: Corpus, pairs: Int[np.ndarray, "pairs 2"]
) -> Float[np.ndarray, " pairs"]:
    """For each pair of rows, the log odds that the first row's query matches the second row's snippet."""
    code_start = networks[0].architecture.slots[0]
    ids = []
    words = []
    for query, code in pairs:
        ids.append(np.concatenate([corpus[query][:code_start], corpus[code][code_start:]]))
        words.append(np.concatenate([corpus.word_numbers(query)[:code_start], corpus.word_numbers(code)[code_start:]]))
    joined = dataclasses.replace(Corpus.from_texts(ids, None, words), limit=corpus.limit)
    return np.mean([np.diff(masked_outputs(network, replacement, joined))[:, 0] for network in networks], axis=0)


def _rerank(
    networks: Sequence[Any], replacement: Replacement, corpus: Corpus, queries: np.ndarray, snippets: np.ndarray
) -> Float[np.ndarray, "queries snippets"]:
    """Scores BM25's shortlist by the networks' log odds. All other snippets score lower, in BM25's order."""
    config = networks[0].architecture
    code_start = config.slots[0]

    def visible_tokens(row: int, part: slice) -> list[int]:
        """BM25 must not see the tokens that are masked for the network."""
        ids = corpus[row][part]
        is_masked = corpus.word_numbers(row)[part] < -1
        return ids[~is_masked & (ids != config.pad)].tolist()

    query_tokens = [visible_tokens(row, slice(code_start)) for row in queries]
    snippet_tokens = [visible_tokens(row, slice(code_start, None)) for row in snippets]
    bm25_scores = bm25(query_tokens, snippet_tokens, list)  # type: ignore[arg-type]
    tie_break = np.random.default_rng(0).random(bm25_scores.shape)
    order = np.lexsort((tie_break, -bm25_scores))
    shortlist = order[:, :SHORTLIST]
    pairs = np.stack([queries.repeat(shortlist.shape[1]), snippets[shortlist].ravel()], axis=1)
    log_odds = _pair_log_odds(networks, replacement, corpus, pairs).reshape(shortlist.shape)
    scores = log_odds.min() - order.argsort(axis=1)
    np.put_along_axis(scores, shortlist, log_odds, axis=1)
    return scores
