"""Code search with DeepCS or CodeBERT."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config.audit import TaskOptions
from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.table import Source
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.building import Built, ModelSpec
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation import retrieval
from trader_jax.papers.overinterpretation.building import cells, new_system, rows_of, tables_to_predict
from trader_jax.papers.overinterpretation.code import code_tokens, without_docstring
from trader_jax.papers.overinterpretation.described_code import CODE, PROSE, DescribedCode, prose_and_code
from trader_jax.papers.overinterpretation.networks.code_search import PRETRAINED
from trader_jax.papers.overinterpretation.networks.system import Design
from trader_jax.papers.overinterpretation.slots import TwinTokenizer
from trader_jax.reference.baselines import bm25
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.task import Answers, Confidence, Outcomes, Predictions, replacement_of

USUAL_ENCODERS = dict.fromkeys(PRETRAINED, "microsoft/codebert-base")
# DeepCS's lengths of a description, a name, the calls and the other tokens.
DEEPCS_SLOTS = (30, 6, 30, 50)
QUERY_TOKENS = 32


def _numbered(rows: Dataset, link: int) -> np.ndarray:
    """A number shared by rows with the same query (link 0) or the same snippet (link 1)."""
    return np.unique(rows.links[:, link], return_inverse=True)[1]


def ranked(rows: Dataset, scores: Callable[[np.ndarray], np.ndarray]) -> Outcomes:
    queries, codes = _numbered(rows, 0), _numbered(rows, 1)
    outcomes = np.empty((len(rows), 1 + len(retrieval.CUTS)))
    for pool, scored in retrieval.pools(codes):
        outcomes[pool[scored]] = retrieval.rank_outcomes(scores(pool), queries[pool], codes[pool])[scored]
    return outcomes


class CodeSearch(DescribedCode):
    """Its answers are each row's query and snippet as unit vectors."""

    metric, floor, baseline = "mrr", "random ranking", "BM25"
    fields = {"code": (1,), "query": (0,), "both": (0, 1)}  # noqa: RUF012
    loss = staticmethod(retrieval.matching_loss)
    ranks_rows = True

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> Built:
        longest = model_spec.shape.max_length
        if self.system == "deepcs" or not model_spec.pretrained:
            return new_system(self.system, model_spec, train, tuple(min(size, longest) for size in DEEPCS_SLOTS))
        loaded: Any = model_spec.pretrained(("no", "yes"))
        reader, plan = loaded.tokenizer, loaded.classifier.architecture
        pad = next((reader.vocabulary.index(token) for token in ("<pad>", "[PAD]") if token in reader.vocabulary), None)
        if pad is None:
            raise UserError("The model has no padding token. Code search needs an encoder such as BERT or RoBERTa.")
        slots = (min(QUERY_TOKENS, longest), min(longest, reader.max_length))
        settings: dict[str, Any] = {field.name: getattr(reader, field.name) for field in dataclasses.fields(reader)}
        settings |= {"max_length": sum(slots), "slots": slots, "pad": pad}
        network = PRETRAINED[self.system](
            Design(self.system, slots, plan.dim, pad=pad, encoder=plan), loaded.classifier
        )
        return Built(TextModel(network, TwinTokenizer(**settings), (), origin=loaded.origin))

    def targets(self, model: Model, rows: Dataset) -> np.ndarray:
        return _numbered(rows, 1)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        return retrieval.points(networks, replacement, corpus).swapaxes(0, 1)

    def in_words(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return [f"the right snippet at rank {rank:.0f}" for rank in self.outcomes(model, rows, answers)[:, 0]]

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return ranked(rows, lambda pool: answers[pool, 0] @ answers[pool, 1].T)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return retrieval.rank_metrics(outcomes)

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        return ranked(test, lambda pool: np.zeros((len(pool), len(pool))))

    def baseline_outcomes(self, model: TextModel, train: Dataset, test: Dataset) -> Outcomes:
        queries, codes = (np.array(each, object) for each in prose_and_code(test))
        return ranked(test, lambda pool: bm25(queries[pool], codes[pool], code_tokens))

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        first = np.sort(np.unique(corpus.labels, return_index=True)[1])[: retrieval.POOL]
        if len(first) <= options.rank:
            raise UserError(f"--rank={options.rank} needs more than that many snippets, and there are {len(first)}.")
        gallery = retrieval.points([model.classifier], replacement, corpus.take(first))[1]
        places = np.full(corpus.labels.max() + 1, -1)
        places[corpus.labels[first]] = np.arange(len(first))
        lead = functools.partial(retrieval.lead, options.rank)
        judge = jax.tree_util.Partial(lead, model.classifier, replacement, gallery)
        meaning = f"lead in cosine that keeps the right snippet in the first {options.rank} of {len(first)}"
        return Confidence(judge, corpus.relabelled(places[corpus.labels]), 0.0, meaning, [""] * len(rows))

    def predict(self, model: Any, source: Source, columns: ColumnOptions, beam: int) -> Predictions:
        """Each row's query is searched for among all rows' code. Either cell may be empty."""
        tables = tables_to_predict(source)
        codes = [cell for table in tables for cell in cells(table, columns.text_column, CODE, "text")]
        lines = [cell for table in tables for cell in cells(table, columns.pair_column, PROSE, "pair")]
        texts = [line + PAIR_MARK + without_docstring(code) for line, code in zip(lines, codes, strict=True)]
        if not len(present := np.flatnonzero([bool(code.strip()) for code in codes])):
            raise UserError(f"{tables[0].name} holds no code to search.")
        best = self.best_snippets(model, model.tokenizer.corpus(texts), present)
        found: dict[str, Sequence[str | float]] = {
            "text": lines,
            "prediction": [codes[row] for row, _ in best],
            "row": [row + 1 for row, _ in best],
            "similarity": [score for _, score in best],
        }
        return Predictions(rows_of(tables, texts), found)

    def best_snippets(self, model: Any, corpus: Corpus, snippets: np.ndarray) -> list[tuple[int, float]]:
        """For each row's query, the best of the rows `snippets`, and its score."""
        queries, points = retrieval.points([model.classifier], replacement_of(model), corpus)
        points = points[snippets]
        return [(int(snippets[cosines.argmax()]), float(cosines.max())) for cosines in map(points.dot, queries)]
