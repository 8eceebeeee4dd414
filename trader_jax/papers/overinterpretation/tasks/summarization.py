"""Code summarization with Ahmad et al.'s Transformer or CODE-NN."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import cast

import jax
import numpy as np

from trader_jax.config.audit import TaskOptions
from trader_jax.config.data import ColumnOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset
from trader_jax.data.table import SplitTables
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.building import ModelSpec, NewModel
from trader_jax.models.model import Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation import generation
from trader_jax.papers.overinterpretation.building import new_system
from trader_jax.papers.overinterpretation.code import code_tokens, without_docstring
from trader_jax.papers.overinterpretation.decoder_repair import diagnose_summarizer, repair_summarizer
from trader_jax.papers.overinterpretation.networks.system import System
from trader_jax.papers.overinterpretation.overlap import overlap_metrics, overlap_outcomes, require_metrics
from trader_jax.papers.overinterpretation.slots import SlotTokenizer
from trader_jax.papers.overinterpretation.tables import column_cells, prediction_rows, tables_to_predict
from trader_jax.papers.overinterpretation.tasks.described_code import CODE, DescribedCodeIO, prose_and_code
from trader_jax.reference.baselines import nearest_texts
from trader_jax.training.tasks.masked import Replacement, mask_vector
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

# A model's longest summary is this quantile of the training summaries' lengths, clipped to the range.
SUMMARY_LENGTH_QUANTILE = 0.99
SUMMARY_LENGTH_RANGE = (8, 50)
# The constant baseline ("floor") is the best of this many typical training summaries, on ten times as many others.
FLOOR_CANDIDATES = 40
CODENN_DROPOUT = 0.5


class SummarizationTask(Task):
    """Writes a summary of each snippet. Its answers are the summaries' token ids."""

    metric = "bleu"
    loss = staticmethod(generation.summary_loss)
    fields = {"code": (1,)}  # noqa: RUF012
    masks_whole_row = False

    def __init__(self, system: str):
        self.system = system

    @property
    def io(self) -> TaskIO:
        return SummarizationIO(self)

    @property
    def recipe(self) -> TrainingRecipe:
        return SummarizationRecipe(self)

    @property
    def baselines(self) -> Baselines:
        return SummarizationBaselines(self)

    def answers(self, networks: Sequence[TableModel], corpus: Corpus, replacement: Replacement, beam: int) -> Answers:
        return generation.summaries(networks, replacement, corpus, beam)

    def format_answers(self, model: Model, rows: Dataset, answers: Answers) -> list[str]:
        return [" ".join(words) for words in _summary_words(model, answers, rows.texts)]

    def outcomes(self, model: Model, rows: Dataset, answers: Answers) -> Outcomes:
        return overlap_outcomes(_references(rows), _summary_words(model, answers, rows.texts))

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return overlap_metrics(outcomes)

    def confidence(
        self, model: TextModel, rows: Dataset, corpus: Corpus, replacement: Replacement, options: TaskOptions
    ) -> Confidence:
        summaries = self.answers([model.classifier], corpus, replacement, options.beam)
        # The model's own summary takes the place of the reference, at the start of each row.
        tokens = corpus.tokens.copy()
        tokens[corpus.offsets[:-1, None] + np.arange(summaries.shape[1])] = summaries
        corpus = dataclasses.replace(corpus, tokens=tokens)
        return Confidence(
            judge=jax.tree_util.Partial(generation.likelihood_ratio, model.classifier, replacement),
            corpus=corpus.relabelled(generation.mean_likelihoods(model.classifier, replacement, corpus)),
            threshold=options.kept_probability,
            meaning="share of the likelihood, word for word, that the model gives its own summary",
            answers=self.format_answers(model, rows, summaries),
        )


class CodeNNTask(SummarizationTask):
    """CODE-NN's decoder is an LSTM, so TRADER's diagnosis and repair apply to it."""

    custom_diagnosis = diagnose_summarizer
    custom_repair = repair_summarizer


TASKS.add("transformer_summary", functools.partial(SummarizationTask, "transformer_summary"))
TASKS.add("codenn", functools.partial(CodeNNTask, "codenn"))


class SummarizationIO(DescribedCodeIO):
    def predict(self, model: Model, source: SplitTables, columns: ColumnOptions, beam: int) -> Predictions:
        model = cast(TextModel, model)
        tables = tables_to_predict(source)
        snippets = [cell for table in tables for cell in column_cells(table, columns.text_column, CODE, "text")]
        texts = [PAIR_MARK + without_docstring(code) for code in snippets]
        summaries = self.task.answers([model.classifier], model.tokenizer.corpus(texts), mask_vector(model), beam)
        rows = prediction_rows(tables, texts)
        return Predictions(rows, {"text": snippets, "prediction": self.task.format_answers(model, rows, summaries)})


class SummarizationRecipe(TrainingRecipe):
    task: SummarizationTask
    epochs = 30

    @property
    def optional_flags(self) -> tuple[str, ...]:
        return ("published", "summary_length", "min_summary")

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> NewModel:
        require_metrics()
        lengths = [len(words) for words in _references(train)]
        with_end_token = 1 + np.quantile(lengths, SUMMARY_LENGTH_QUANTILE, method="higher")
        summary_length = model_spec.sizes.summary_length or int(np.clip(with_end_token, *SUMMARY_LENGTH_RANGE))
        return new_system(self.task.system, model_spec, train, (summary_length, model_spec.shape.max_length))

    def dropout(self, model: TextModel) -> float:
        if self.task.system == "codenn" and cast(System, model.classifier).architecture.published:
            return CODENN_DROPOUT
        return super().dropout(model)

    def validation_score(self, model: TextModel, network: TableModel, rows: Dataset, corpus: Corpus) -> float:
        """The references' log-likelihood, which needs no decoding."""
        return float(generation.mean_likelihoods(network, mask_vector(model), corpus).mean())


class SummarizationBaselines(Baselines):
    floor_name = "one summary for all code"
    baseline_name = "the nearest snippet's summary"

    def floor_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        summaries = _references(train)
        candidates = _most_typical(summaries, FLOOR_CANDIDATES)
        references = [words for words in summaries if words not in candidates][: 10 * FLOOR_CANDIDATES] or summaries

        def score(summary: list[str]) -> float:
            return self.task.main_score(overlap_outcomes(references, [summary] * len(references)))

        constant = max(candidates, key=score)
        return overlap_outcomes(_references(test), [constant] * len(test))

    def baseline_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        summaries = _references(train)
        _, train_code = prose_and_code(train)
        _, test_code = prose_and_code(test)
        nearest = nearest_texts(test_code, train_code, code_tokens)[:, 0]
        return overlap_outcomes(_references(test), [summaries[row] for row in nearest])


def _most_typical(summaries: Sequence[list[str]], count: int) -> list[list[str]]:
    """Those with the commonest trigrams, for the usual length. A model that reads nothing writes such a summary."""
    trigrams = [set(zip(words, words[1:], words[2:], strict=False)) for words in summaries]
    frequencies = Counter(trigram for own in trigrams for trigram in own)
    usual_length = sum(map(len, summaries)) / len(summaries)
    typicality = [
        sum(frequencies[trigram] for trigram in own) / max(len(words), usual_length)
        for own, words in zip(trigrams, summaries, strict=True)
    ]
    ranked = dict.fromkeys(tuple(summaries[row]) for row in np.argsort(typicality)[::-1])
    return [list(words) for words in ranked][:count]


def _summary_words(model: Model, summaries: Answers, texts: Sequence[str]) -> list[list[str]]:
    tokenizer = cast(SlotTokenizer, cast(TextModel, model).tokenizer)
    return [tokenizer.decode_summary(ids, text) for ids, text in zip(summaries, texts, strict=True)]


def _references(rows: Dataset) -> list[list[str]]:
    """The tokens of each row's reference summary."""
    lines, _ = prose_and_code(rows)
    return [code_tokens(line) for line in lines]
