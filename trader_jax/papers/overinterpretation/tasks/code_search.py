"""Code search with DeepCS or CodeBERT, which embed queries and snippets in one space."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Int

from trader_jax.config.audit import TaskOptions
from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.table import SplitTables
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec, NewModel
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation import retrieval
from trader_jax.papers.overinterpretation.building import new_system
from trader_jax.papers.overinterpretation.code import code_tokens, without_docstring
from trader_jax.papers.overinterpretation.networks.code_search import PRETRAINED
from trader_jax.papers.overinterpretation.networks.system import SystemConfig
from trader_jax.papers.overinterpretation.slots import TwinTokenizer
from trader_jax.papers.overinterpretation.tables import column_cells, prediction_rows, tables_to_predict
from trader_jax.papers.overinterpretation.tasks.described_code import CODE, PROSE, DescribedCodeIO, prose_and_code
from trader_jax.reference.baselines import bm25
from trader_jax.training.tasks.masked import Loss, Replacement, mask_vector
from trader_jax.training.tasks.task import (
    TASKS,
    Answers,
    Baselines,
    Confidence,
    Outcomes,
    Predictions,
    Task,
    TaskIO,
    TrainingRecipe,
)

# DeepCS's lengths of the query, the function's name, its calls and its other tokens.
DEEPCS_SLOTS = (30, 6, 30, 50)
QUERY_TOKENS = 32


class CodeSearchTask(Task):
    """Each query has to rank its own snippet first. Its answers are unit vectors, of shape `[rows, 2, dim]`."""

    metric = "mrr"
    loss: Loss = staticmethod(retrieval.matching_loss)
    ranks_rows = True
    fields = {"code": (1,), "query": (0,), "both": (0, 1)}  # noqa: RUF012
    masks_whole_row = False

    def __init__(self, system: str):
        self.system = system

    @property
    def io(self) -> TaskIO:
        return CodeSearchIO(self)

    @property
    def recipe(self) -> TrainingRecipe:
        return CodeSearchRecipe(self)

    @property
    def baselines(self) -> Baselines:
        return CodeSearchBaselines(self)

    def targets(self, model: Model, rows: Dataset) -> np.ndarray:
        return _snippet_ids(rows)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        return retrieval.embeddings(networks, replacement, corpus).swapaxes(0, 1)

    def format_answers(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return [f"the right snippet at rank {rank:.0f}" for rank in self.outcomes(model, rows, answers)[:, 0]]

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return ranking_outcomes(rows, lambda pool: answers[pool, 0] @ answers[pool, 1].T)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return retrieval.rank_metrics(outcomes)

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        _, first_rows = np.unique(corpus.labels, return_index=True)
        gallery_rows = np.sort(first_rows)[: retrieval.POOL_SIZE]
        size = len(gallery_rows)
        if size <= options.rank:
            raise UserError(f"--rank={options.rank} needs more than that many snippets, and there are {size}.")
        _, gallery = retrieval.embeddings([model.classifier], replacement, corpus.take(gallery_rows))
        gallery_index = np.full(corpus.labels.max() + 1, -1)
        gallery_index[corpus.labels[gallery_rows]] = np.arange(size)
        margin = functools.partial(retrieval.rank_margin, options.rank)
        return Confidence(
            judge=jax.tree_util.Partial(margin, model.classifier, replacement, gallery),
            corpus=corpus.relabelled(gallery_index[corpus.labels]),
            threshold=0.0,
            meaning=f"lead in cosine that keeps the right snippet in the first {options.rank} of {size}",
            answers=[""] * len(rows),
        )


TASKS.add("deepcs", functools.partial(CodeSearchTask, "deepcs"))
TASKS.add("codebert", functools.partial(CodeSearchTask, "codebert"))


class CodeSearchIO(DescribedCodeIO):
    def predict(self, model: Model, source: SplitTables, columns: ColumnOptions, beam: int) -> Predictions:
        """Searches all rows' code for each row's query. Either cell of a row may be empty."""
        model = cast(TextModel, model)
        tables = tables_to_predict(source)
        snippets = [cell for table in tables for cell in column_cells(table, columns.text_column, CODE, "text")]
        queries = [cell for table in tables for cell in column_cells(table, columns.pair_column, PROSE, "pair")]
        texts = [query + PAIR_MARK + without_docstring(code) for query, code in zip(queries, snippets, strict=True)]
        rows_with_code = np.flatnonzero([bool(code.strip()) for code in snippets])
        if not len(rows_with_code):
            raise UserError(f"{tables[0].name} holds no code to search.")
        best = self.best_snippets(model, model.tokenizer.corpus(texts), rows_with_code)
        output: dict[str, Sequence[str | float]] = {
            "text": queries,
            "prediction": [snippets[row] for row, _ in best],
            "row": [row + 1 for row, _ in best],
            "similarity": [score for _, score in best],
        }
        return Predictions(prediction_rows(tables, texts), output)

    def best_snippets(self, model: TextModel, corpus: Corpus, candidates: np.ndarray) -> list[tuple[int, float]]:
        """For each row's query, the row among `candidates` with the best snippet, and its score."""
        queries, snippets = retrieval.embeddings([model.classifier], mask_vector(model), corpus)
        snippets = snippets[candidates]
        return [(int(candidates[cosines.argmax()]), float(cosines.max())) for cosines in map(snippets.dot, queries)]


class CodeSearchRecipe(TrainingRecipe):
    task: CodeSearchTask
    epochs = 30

    @property
    def default_encoder(self) -> str | None:
        return "microsoft/codebert-base" if self.task.system in PRETRAINED else None

    @property
    def optional_flags(self) -> tuple[str, ...]:
        return ("published", "language") if self.task.system == "deepcs" else ()

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> NewModel:
        system = self.task.system
        max_length = model_spec.shape.max_length
        if system == "deepcs" or not model_spec.pretrained:
            return new_system(system, model_spec, train, tuple(min(size, max_length) for size in DEEPCS_SLOTS))
        pretrained = model_spec.pretrained(("no", "yes"))
        tokenizer = pretrained.tokenizer
        encoder = cast(Transformer, pretrained.classifier)
        pad_tokens = [token for token in ("<pad>", "[PAD]") if token in tokenizer.vocabulary]
        if not pad_tokens:
            raise UserError("The model has no padding token. Code search needs an encoder such as BERT or RoBERTa.")
        pad = tokenizer.vocabulary.index(pad_tokens[0])
        slots = (min(QUERY_TOKENS, max_length), min(max_length, tokenizer.max_length))
        settings: dict[str, Any] = {
            field.name: getattr(tokenizer, field.name) for field in dataclasses.fields(tokenizer)
        }
        settings |= {"max_length": sum(slots), "slots": slots, "pad": pad}
        config = SystemConfig(system, slots, encoder.architecture.dim, pad=pad, encoder=encoder.architecture)
        network = PRETRAINED[system](config, encoder)
        return NewModel(TextModel(network, TwinTokenizer(**settings), (), origin=pretrained.origin))


class CodeSearchBaselines(Baselines):
    floor_name = "random ranking"
    baseline_name = "BM25"

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        return ranking_outcomes(test, lambda pool: np.zeros((len(pool), len(pool))))

    def baseline_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        queries, snippets = (np.array(texts, object) for texts in prose_and_code(test))
        return ranking_outcomes(test, lambda pool: bm25(queries[pool], snippets[pool], code_tokens))


def ranking_outcomes(rows: Dataset, score_pool: Callable[[np.ndarray], np.ndarray]) -> Outcomes:
    """Ranks the snippets of each pool. `score_pool` maps a pool's rows to a `[queries, snippets]` matrix of scores."""
    queries = _query_ids(rows)
    snippets = _snippet_ids(rows)
    outcomes = np.empty((len(rows), 1 + len(retrieval.CUTOFFS)))
    for pool, scored in retrieval.pools(snippets):
        outcomes[pool[scored]] = retrieval.rank_outcomes(score_pool(pool), queries[pool], snippets[pool])[scored]
    return outcomes


def _query_ids(rows: Dataset) -> Int[np.ndarray, " rows"]:
    """Rows with the same query get the same id."""
    return np.unique(rows.links[:, 0], return_inverse=True)[1]


def _snippet_ids(rows: Dataset) -> Int[np.ndarray, " rows"]:
    """Rows with the same snippet get the same id."""
    return np.unique(rows.links[:, 1], return_inverse=True)[1]
