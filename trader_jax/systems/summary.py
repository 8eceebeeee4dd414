"""Code summarization with Ahmad et al.'s Transformer or CODE-NN."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config import DataOptions, PredictConfig, SystemOptions, TaskOptions
from trader_jax.data.linked import Item, Parts
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.text_model import TextModel
from trader_jax.networks.table import TableModel
from trader_jax.papers.overinterpretation import generation
from trader_jax.papers.overinterpretation.code import code_tokens, without_docstring
from trader_jax.papers.overinterpretation.overlap import overlap_metrics, overlap_outcomes
from trader_jax.stats.baselines import nearest_texts
from trader_jax.systems.building import cells, new_system, tables_to_predict
from trader_jax.systems.described_code import CODE, halves, read_described_code
from trader_jax.systems.task import Cell, Confidence, Outcomes, Task, replacement_of
from trader_jax.training.corpus import Corpus

LONGEST_SUMMARY = 50
# The floor is the best of so many training summaries, judged on five times as many.
CONSTANTS = 40


def _written(
    model: TextModel, members: Sequence[Any], texts: Sequence[str], corpus: Corpus, beam: int
) -> list[list[str]]:
    tokenizer: Any = model.tokenizer
    found = generation.summaries(members, replacement_of(model), corpus, beam)
    return [tokenizer.spell(ids, text) for ids, text in zip(found, texts, strict=True)]


def _wanted(rows: Sequence[Item]) -> list[list[str]]:
    return list(map(code_tokens, halves(rows)[0]))


class Summarization(Task):
    metric, floor, baseline = "bleu", "one summary for all code", "the nearest snippet's summary"
    fields = {"code": (1,)}  # noqa: RUF012
    loss = staticmethod(generation.summary_loss)

    def read(self, config: DataOptions) -> tuple[Parts, list[str]]:
        return read_described_code(config)

    def new_model(self, config: SystemOptions, items: list[Item]) -> TextModel:
        return new_system(config, items, (int(np.clip(config.max_length // 3, 8, LONGEST_SUMMARY)), config.max_length))

    def outcomes(
        self, model: TextModel, members: Sequence[TableModel], rows: Sequence[Item], corpus: Corpus, beam: int
    ) -> Outcomes:
        return overlap_outcomes(_wanted(rows), _written(model, members, [row.text for row in rows], corpus, beam))

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return overlap_metrics(outcomes)

    def tuning_score(self, model: TextModel, member: TableModel, rows: Sequence[Item], corpus: Corpus) -> float:
        return float(generation.mean_likelihoods(member, replacement_of(model), corpus).mean())

    def references(self, model: TextModel, train: Sequence[Item], test: Sequence[Item]) -> tuple[Outcomes, Outcomes]:
        known, wanted = _wanted(train), _wanted(test)
        judges = known[CONSTANTS : 6 * CONSTANTS] or known
        constant = max(
            known[:CONSTANTS], key=lambda one: overlap_metrics(overlap_outcomes(judges, [one] * len(judges)))["bleu"]
        )
        nearest = nearest_texts(halves(test)[1], halves(train)[1], code_tokens)[:, 0]
        return overlap_outcomes(wanted, [constant] * len(test)), overlap_outcomes(
            wanted, [known[row] for row in nearest]
        )

    def confidence(self, model: TextModel, rows: Sequence[Item], corpus: Corpus, config: TaskOptions) -> Confidence:
        tokenizer: Any = model.tokenizer
        blank = replacement_of(model)
        own = generation.summaries([model.classifier], blank, corpus, config.beam)
        tokens = corpus.tokens.copy()
        tokens[corpus.offsets[:-1, None] + np.arange(own.shape[1])] = own
        corpus = dataclasses.replace(corpus, tokens=tokens)
        return Confidence(
            jax.tree_util.Partial(generation.likelihood_ratio, model.classifier, blank),
            corpus.relabelled(generation.mean_likelihoods(model.classifier, blank, corpus)),
            config.threshold,
            "share of the likelihood, word for word, that the model gives its own summary",
            [" ".join(tokenizer.spell(ids, row.text)) for ids, row in zip(own, rows, strict=True)],
        )

    def predict(self, model: TextModel, config: PredictConfig) -> dict[str, Sequence[Cell]]:
        codes = [
            cell for table in tables_to_predict(config, CODE) for cell in cells(table, config.text_column, CODE, "text")
        ]
        texts = [PAIR_MARK + without_docstring(code) for code in codes]
        written = _written(model, [model.classifier], texts, model.tokenizer.corpus(texts), config.beam)
        return {"text": codes, "prediction": [" ".join(words) for words in written]}
