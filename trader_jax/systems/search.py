"""Code search with DeepCS or CodeBERT."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config import DataOptions, PredictConfig, SystemOptions, TaskOptions
from trader_jax.data.linked import Item, Parts
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.io.foreign.transformer import load_transformer
from trader_jax.io.opening import check_reachable
from trader_jax.models.text_model import TextModel
from trader_jax.networks.table import TableModel
from trader_jax.papers.overinterpretation import retrieval
from trader_jax.papers.overinterpretation.code import code_tokens, without_docstring
from trader_jax.papers.overinterpretation.networks.code_search import TwinEncoder
from trader_jax.papers.overinterpretation.networks.system import Design
from trader_jax.papers.overinterpretation.slots import TwinTokenizer
from trader_jax.stats.baselines import bm25
from trader_jax.systems.building import cells, new_system, tables_to_predict
from trader_jax.systems.described_code import CODE, PROSE, halves, read_described_code
from trader_jax.systems.task import Cell, Confidence, Outcomes, Task, replacement_of
from trader_jax.training.corpus import Corpus

CODEBERT = "microsoft/codebert-base"
# DeepCS's lengths of a description, a name, the calls and the other tokens.
DEEPCS_SLOTS = (30, 6, 30, 50)
QUERY_TOKENS = 32


def _numbered(rows: Sequence[Item], key: int) -> np.ndarray:
    return np.unique(np.array([row.keys[key] for row in rows], np.uint64), return_inverse=True)[1]


def _ranked(rows: Sequence[Item], scores: Callable[[np.ndarray], np.ndarray]) -> Outcomes:
    queries, codes = _numbered(rows, 0), _numbered(rows, 1)
    return np.concatenate(
        [retrieval.rank_outcomes(scores(pool), queries[pool], codes[pool]) for pool in retrieval.pools(len(rows))]
    )


class CodeSearch(Task):
    metric, floor, baseline = "mrr", "random ranking", "BM25"
    fields = {"code": (1,), "query": (0,), "both": (0, 1)}  # noqa: RUF012
    loss = staticmethod(retrieval.matching_loss)

    def read(self, config: DataOptions) -> tuple[Parts, list[str]]:
        return read_described_code(config)

    def new_model(self, config: SystemOptions, items: list[Item]) -> TextModel:
        if config.system == "deepcs":
            return new_system(config, items, tuple(min(size, config.max_length) for size in DEEPCS_SLOTS))
        name = (config.model or CODEBERT).removeprefix("hf:")
        check_reachable(name)
        loaded: Any = load_transformer(name, labels=("no", "yes"))
        reader, plan = loaded.tokenizer, loaded.classifier.architecture
        pad = next((reader.vocabulary.index(token) for token in ("<pad>", "[PAD]") if token in reader.vocabulary), None)
        if pad is None:
            raise UserError(f"{name} has no padding token. Code search needs an encoder such as BERT or RoBERTa.")
        slots = (min(QUERY_TOKENS, config.max_length), min(config.max_length, reader.max_length))
        settings: dict[str, Any] = {field.name: getattr(reader, field.name) for field in dataclasses.fields(reader)}
        settings |= {"max_length": sum(slots), "slots": slots, "pad": pad}
        tokenizer = TwinTokenizer(**settings)
        design = Design("codebert", slots, plan.dim, pad=pad, encoder=plan)
        return TextModel(TwinEncoder(design, loaded.classifier), tokenizer, (), origin=loaded.origin)

    def corpus(self, model: TextModel, rows: Sequence[Item]) -> Corpus:
        return super().corpus(model, rows).relabelled(_numbered(rows, 1))

    def outcomes(
        self, model: TextModel, members: Sequence[TableModel], rows: Sequence[Item], corpus: Corpus, beam: int
    ) -> Outcomes:
        queries, codes = retrieval.points(members, replacement_of(model), corpus)
        return _ranked(rows, lambda pool: queries[pool] @ codes[pool].T)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return retrieval.rank_metrics(outcomes)

    def references(self, model: TextModel, train: Sequence[Item], test: Sequence[Item]) -> tuple[Outcomes, Outcomes]:
        queries, codes = (np.array(each, object) for each in halves(test))
        return (
            _ranked(test, lambda pool: np.zeros((len(pool), len(pool)))),
            _ranked(test, lambda pool: bm25(queries[pool], codes[pool], code_tokens)),
        )

    def confidence(self, model: TextModel, rows: Sequence[Item], corpus: Corpus, config: TaskOptions) -> Confidence:
        first = np.sort(np.unique(corpus.labels, return_index=True)[1])[: retrieval.POOL]
        if len(first) <= config.rank:
            raise UserError(f"--rank={config.rank} needs more than that many snippets, and there are {len(first)}.")
        gallery = retrieval.points([model.classifier], replacement_of(model), corpus.take(first))[1]
        places = np.full(corpus.labels.max() + 1, -1)
        places[corpus.labels[first]] = np.arange(len(first))
        lead = functools.partial(retrieval.lead, config.rank)
        judge = jax.tree_util.Partial(lead, model.classifier, replacement_of(model), gallery)
        meaning = f"lead in cosine that keeps the right snippet in the first {config.rank} of {len(first)}"
        return Confidence(judge, corpus.relabelled(places[corpus.labels]), 0.0, meaning, [""] * len(rows))

    def predict(self, model: TextModel, config: PredictConfig) -> dict[str, Sequence[Cell]]:
        """Each row's query is searched for among all rows' code. Either cell may be empty."""
        tables = tables_to_predict(config, (*CODE, *PROSE))
        codes = [cell for table in tables for cell in cells(table, config.text_column, CODE, "text")]
        lines = [cell for table in tables for cell in cells(table, config.pair_column, PROSE, "pair")]
        texts = (line + PAIR_MARK + without_docstring(code) for line, code in zip(lines, codes, strict=True))
        queries, points = retrieval.points([model.classifier], replacement_of(model), model.tokenizer.corpus(texts))
        if not len(present := np.flatnonzero([bool(code.strip()) for code in codes])):
            raise UserError(f"{config.data} holds no code to search.")
        points = points[present]
        best = [int((points @ query).argmax()) for query in queries]
        return {
            "text": lines,
            "prediction": [codes[present[place]] for place in best],
            "row": [int(present[place]) + 1 for place in best],
            "similarity": [float(query @ points[place]) for query, place in zip(queries, best, strict=True)],
        }
