"""Code summarization with Ahmad et al.'s Transformer or CODE-NN."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config.audit import TaskOptions
from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.table import Source
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.building import Built, ModelSpec
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation import generation
from trader_jax.papers.overinterpretation.building import cells, new_system, rows_of, tables_to_predict
from trader_jax.papers.overinterpretation.code import code_tokens, without_docstring
from trader_jax.papers.overinterpretation.described_code import CODE, DescribedCode, prose_and_code
from trader_jax.papers.overinterpretation.overlap import overlap_metrics, overlap_outcomes, require_metrics
from trader_jax.reference.baselines import nearest_texts
from trader_jax.training.tasks.masked import Replacement
from trader_jax.training.tasks.task import Answers, Confidence, Outcomes, Predictions, replacement_of

# A model can write summaries as long as this share of the training rows' own, within these limits.
SUMMARIES_THAT_FIT, SHORTEST_LIMIT, LONGEST_SUMMARY = 0.99, 8, 50
# The floor is the best of so many training summaries, judged on five times as many.
CONSTANTS = 40
CODENN_DROPOUT = 0.5


def _spelled(model: Any, summaries: Answers, texts: Sequence[str]) -> list[list[str]]:
    return [model.tokenizer.spell(ids, text) for ids, text in zip(summaries, texts, strict=True)]


def _references(rows: Dataset) -> list[list[str]]:
    return list(map(code_tokens, prose_and_code(rows)[0]))


class Summarization(DescribedCode):
    """Its answers are the token ids of each row's summary."""

    metric, floor, baseline = "bleu", "one summary for all code", "the nearest snippet's summary"
    fields = {"code": (1,)}  # noqa: RUF012
    loss = staticmethod(generation.summary_loss)

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> Built:
        require_metrics()
        with_end_mark = 1 + np.quantile(list(map(len, _references(train))), SUMMARIES_THAT_FIT, method="higher")
        slots = int(np.clip(with_end_mark, SHORTEST_LIMIT, LONGEST_SUMMARY)), model_spec.shape.max_length
        return new_system(self.system, model_spec, train, slots)

    def dropout(self, model: Any) -> float:
        return CODENN_DROPOUT if model.classifier.architecture.published else super().dropout(model)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        return generation.summaries(networks, replacement, corpus, beam)

    def in_words(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return list(map(" ".join, _spelled(model, answers, rows.texts)))

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return overlap_outcomes(_references(rows), _spelled(model, answers, rows.texts))

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return overlap_metrics(outcomes)

    def tuning_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        return float(generation.mean_likelihoods(network, replacement_of(model), corpus).mean())

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        known = _references(train)
        judges = known[CONSTANTS : 6 * CONSTANTS] or known
        constant = max(
            known[:CONSTANTS], key=lambda one: self.main_score(overlap_outcomes(judges, [one] * len(judges)))
        )
        return overlap_outcomes(_references(test), [constant] * len(test))

    def baseline_outcomes(self, model: TextModel, train: Dataset, test: Dataset) -> Outcomes:
        known, nearest = (
            _references(train),
            nearest_texts(prose_and_code(test)[1], prose_and_code(train)[1], code_tokens),
        )
        return overlap_outcomes(_references(test), [known[row] for row in nearest[:, 0]])

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        summaries, tokens = self.answers([model.classifier], corpus, replacement, options.beam), corpus.tokens.copy()
        tokens[corpus.offsets[:-1, None] + np.arange(summaries.shape[1])] = summaries
        corpus = dataclasses.replace(corpus, tokens=tokens)
        return Confidence(
            jax.tree_util.Partial(generation.likelihood_ratio, model.classifier, replacement),
            corpus.relabelled(generation.mean_likelihoods(model.classifier, replacement, corpus)),
            options.threshold,
            "share of the likelihood, word for word, that the model gives its own summary",
            self.in_words(model, rows, summaries),
        )

    def predict(self, model: Any, source: Source, columns: ColumnOptions, beam: int) -> Predictions:
        tables = tables_to_predict(source)
        codes = [cell for table in tables for cell in cells(table, columns.text_column, CODE, "text")]
        texts = [PAIR_MARK + without_docstring(code) for code in codes]
        summaries = self.answers([model.classifier], model.tokenizer.corpus(texts), replacement_of(model), beam)
        rows = rows_of(tables, texts)
        return Predictions(rows, {"text": codes, "prediction": self.in_words(model, rows, summaries)})
