"""From data flags to a repair problem: the steps that all training jobs begin with."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config import ADVERSARIAL, MethodOptions, ModelOptions, convert
from trader_jax.data.embedding import build_embedding
from trader_jax.data.examples import Example, Labelled
from trader_jax.data.labels import label_key
from trader_jax.data.learned_vectors import DIM as LEARNED_DIM
from trader_jax.data.splits import Splits, make_splits
from trader_jax.data.tokenizer import normalize
from trader_jax.errors import UserError, quoted
from trader_jax.models.text_model import TextModel
from trader_jax.networks.rnn import RNNClassifier, architecture_of, init_network
from trader_jax.networks.table import TableModel
from trader_jax.remedies import adversarial_vectors as adversarial
from trader_jax.remedies.problem import Problem
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress


@dataclasses.dataclass(frozen=True)
class Prepared:
    """`reader` turns rows into ids. It is the given model, or else an untrained one."""

    splits: Splits
    reader: TextModel
    problem: Problem
    facts: dict[str, Any]

    def keep(self, classifier: TableModel, used_validation: bool) -> TextModel:
        trained_on = self.splits.train + (self.splits.validation if used_validation else [])
        return self.reader.retrained(classifier, self.splits.record(trained_on, self.reader.record))

    def ignoring(self, words: Sequence[str]) -> "Prepared":
        """The same job for a model that never reads these words, and is trained anew without them."""
        tokenizer = self.reader.tokenizer
        if several := [word for word in words if len(tokenizer.encode(word).words) != 1]:
            raise UserError(f"--ignore_words takes single words, and the model does not read {quoted(several)} as one.")
        present = {normalize(word) for row in self.splits.train for word in tokenizer.encode(row.text).words}
        if absent := [word for word in words if normalize(word) not in present]:
            raise UserError(f"--ignore_words: no training text has {quoted(absent)}.")
        # The rows are blanked too, for the sake of exported tables, which go without the tokenizer.
        table = np.array(self.problem.table)
        table[
            [token for token, word in tokenizer.whole_words().items() if normalize(word) in map(normalize, words)]
        ] = table.mean(axis=0)
        reader = dataclasses.replace(self.reader, tokenizer=tokenizer.ignoring(words))
        train, validation = reader.corpus(self.splits.train), reader.corpus(self.splits.validation)
        # An imported model has to go on from its own weights. Any other starts afresh, and so keeps no trace.
        given = reader.rnn.with_table(table) if self.problem.continues else None
        problem = dataclasses.replace(self.problem, table=table, train=train, validation=validation, given=given)
        return dataclasses.replace(self, reader=reader, problem=problem)


def prepare(
    config: ModelOptions,
    data: Labelled,
    progress: Progress,
    memory: Memory,
    given: TextModel | None = None,
    splits: Splits | None = None,
) -> Prepared:
    splits = splits or make_splits(
        data, config.seed, record=given.record if given else None, allow_seen=config.allow_seen
    )
    notes, facts = list(splits.notes), {}
    advance = progress("Reading texts and vectors", 2)
    if given:
        reader = given
        if given.origin and not given.record.trained and not {"validation", "test"} <= set(data.parts):
            notes.append(
                "Which rows an imported model was trained on is not known. If it saw the held-out rows, its scores "
                "flatter it: name rows that it never saw with --validation_data and --test_data."
            )
    else:
        texts = (row.text for row in splits.train)
        source, width = (None, adversarial.DIM) if config.vectors == ADVERSARIAL else (config.vectors, LEARNED_DIM)
        tokenizer, table, facts["vectors"], remarks = build_embedding(
            source, texts, config.max_length, config.seed, width
        )
        notes += remarks
        architecture = architecture_of(config, table.shape[1], len(data.classes))
        reader = TextModel(RNNClassifier(table, init_network(architecture, jax.random.key(0))), tokenizer, data.classes)
    advance(1)
    problem = Problem(
        reader.rnn.architecture,
        np.asarray(reader.classifier.table[...]),
        reader.corpus(splits.train),
        reader.corpus(splits.validation),
        convert(config, MethodOptions),
        given.rnn if given else None,
        progress,
        continues=bool(reader.origin),
        memory=memory,
    )
    if config.vectors == ADVERSARIAL and not given:
        problem = dataclasses.replace(problem, table=adversarial.adversarial_vectors(problem))
        reader = dataclasses.replace(reader, classifier=reader.rnn.with_table(problem.table))
        facts["vectors"]["source"] = ADVERSARIAL
    # An unknown label among the test rows is better found now than after training.
    reader.classes([row.label for row in splits.test])
    described = describe(
        config, data, splits.test, reader, notes, problem.train.truncated + problem.validation.truncated
    )
    described["data"]["splits"] = splits.sizes()
    advance(1)
    return Prepared(splits, reader, problem, described | facts)


def describe(
    config: Any, data: Labelled, rows: list[Example], model: TextModel, notes: list[str], truncated: int = 0
) -> dict[str, Any]:
    """The part of a result that says what was run, and on what. `truncated` counts texts outside `rows`."""
    truncated += sum(model.tokenizer.is_truncated(row.text) for row in rows)
    if renamed := [
        f"{label} is {model.labels[n]}"
        for label, n in _matched(model, rows)
        if label_key(label) != label_key(model.labels[n])
    ]:
        notes = [*notes, f"Labels were matched to the model's own: {', '.join(renamed)}."]
    if truncated:
        notes = [*notes, f"{truncated} texts were cut to their first {model.tokenizer.max_length} tokens."]
    return {
        "config": dataclasses.asdict(config),
        "labels": list(model.labels),
        "model": model.classifier.describe(),
        "data": data_facts(data) | {"truncated": truncated},
        "notes": notes,
    }


def _matched(model: TextModel, rows: list[Example]) -> list[tuple[str, int]]:
    labels = sorted({row.label for row in rows})
    return list(zip(labels, model.classes(labels), strict=True))


def data_facts(data: Labelled) -> dict[str, Any]:
    return {
        "rows": len(data.rows),
        "classes": data.class_counts(),
        "text_column": data.text_column,
        "label_column": data.label_column,
        "empty_texts": data.empty_texts,
        "empty_labels": data.empty_labels,
    }
