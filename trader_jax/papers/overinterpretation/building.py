"""A new system's vocabulary, table and weights, and the named columns of its data."""

from collections import Counter
from collections.abc import Sequence

import jax
import numpy as np

from trader_jax.data.columns import checked, named_column
from trader_jax.data.dataset import Dataset
from trader_jax.data.learned_vectors import DEVIATION, learn_vectors, topic_vectors
from trader_jax.data.table import Source, Table
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, quoted
from trader_jax.models.building import ModelSpec, NewModel
from trader_jax.models.networks.rnn import RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.hin2vec import field_vectors
from trader_jax.papers.overinterpretation.networks.catalogue import build_system
from trader_jax.papers.overinterpretation.networks.system import UNKNOWN, Design, System, random_source
from trader_jax.papers.overinterpretation.slots import (
    SPECIAL,
    SUMMARIZERS,
    SlotTokenizer,
    words_by_slot,
)

SPARE = 32


def cells(table: Table, wanted: str | None, usual: Sequence[str], role: str) -> list[str]:
    """The column that `--ROLE_column` names, or else the first with a usual name."""
    if wanted:
        return [
            checked(cell).replace(PAIR_MARK, " ") for cell in table.columns[named_column(table, wanted, role) or wanted]
        ]
    if found := next(filter(None, (named_column(table, None, name) for name in usual)), None):
        return cells(table, found, (), role)
    advice = f"Name it with --{role}_column." if role in ("text", "pair", "label") else ""
    raise UserError(f"{table.name} has no column {quoted(usual)}. Its columns are {quoted(table.columns)}. {advice}")


def tables_to_predict(source: Source) -> list[Table]:
    return source.tables.get("test") or next(iter(source.tables.values()))


def rows_of(tables: Sequence[Table], texts: Sequence[str]) -> Dataset:
    """The rows that a system was asked about, with the columns that all their tables have."""
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    columns = {name: [cell for table in tables for cell in table.columns[name]] for name in shared}
    locations = [table.locations.at(row) for table in tables for row in range(len(table))]
    row_ids = np.array([location.row for location in locations], int)
    return Dataset.of(texts, columns=columns, row_ids=row_ids, locations=locations)


def shuffled(rows: Dataset, seed: int) -> Dataset:
    """Files are often sorted by project or date, and neighbours would make a ranking or a pairing too hard."""
    return rows.take(np.random.default_rng(seed).permutation(len(rows)))


def new_system(
    system: str, model_spec: ModelSpec, train: Dataset, slots: tuple[int, ...], labels: tuple[str, ...] = ()
) -> NewModel:
    """A system with a vocabulary of its own, and word vectors from `--vectors` or else from the training rows."""
    if model_spec.pretrained:
        raise UserError(f"--system={system} is trained from scratch, and takes no --model.")
    shape, published, language = model_spec.shape, model_spec.sizes.published, model_spec.sizes.language
    parts = [
        [
            [
                token
                for _, _, tokens in words_by_slot(system, language, part, text[: 10 * sum(slots)])
                for token in tokens
            ]
            for part, text in enumerate(whole.split(PAIR_MARK))
        ]
        for whole in train.texts
    ]
    vocabulary, written, spare = _vocabulary(system, parts, model_spec.sizes.vocabulary)
    table = _table(system, model_spec, vocabulary, parts)
    if published and system == "hindbr":
        fields = field_vectors([row[2] for row in parts], table.shape[1], shape.seed)
        learned = dict(zip(fields.words, fields.table, strict=True))
        table = np.stack([learned.get(word, row) for word, row in zip(vocabulary, table, strict=True)])
    design = Design(system, slots, table.shape[1], shape.hidden, shape.layers, written, published=published)
    tokenizer = SlotTokenizer(
        vocabulary,
        sum(slots),
        unknown=UNKNOWN,
        system=system,
        slots=slots,
        written=written,
        spare=spare,
        language=language,
    )
    return NewModel(TextModel(build_system(design, len(table), random_source(shape.seed, table)), tokenizer, labels))


def _commonest(texts: Sequence[Sequence[str]], size: int) -> list[str]:
    return [
        word
        for word, count in Counter(word for text in texts for word in dict.fromkeys(text)).most_common(size)
        if count > 1
    ]


def _vocabulary(system: str, parts: list[list[list[str]]], size: int) -> tuple[tuple[str, ...], int, int]:
    """The words, how many of them a summary is written with, and how many are spare."""
    if system not in SUMMARIZERS:
        return (*SPECIAL, *_commonest([part for row in parts for part in row], size)), 0, 0
    written = (*SPECIAL, *_commonest([row[0] for row in parts], size // 2))
    source = _commonest([row[1] for row in parts], size)
    if system == "codenn":
        return (*written, *source), len(written), 0
    known = set(written)
    return (*written, *(word for word in source if word not in known), *["<unk>"] * SPARE), len(written), SPARE


def _table(system: str, model_spec: ModelSpec, vocabulary: tuple[str, ...], parts: list[list[list[str]]]) -> np.ndarray:
    seed, dim = model_spec.shape.seed, model_spec.sizes.dim
    if model_spec.vectors:
        vectors = model_spec.vectors.read(Counter(vocabulary))
    elif system in SUMMARIZERS:
        vectors = learn_vectors([part for row in parts for part in row], seed, dim)
    else:
        vectors = topic_vectors([[token for part in row for token in part] for row in parts], seed, dim)
    rows = dict(zip(vectors.words, vectors.table * DEVIATION / vectors.table.std(), strict=True))
    if system not in SUMMARIZERS:
        # Two texts are no more alike for both having unknown words.
        rows[SPECIAL[UNKNOWN]] = np.zeros(vectors.table.shape[1])
    random = np.random.default_rng(seed).normal(0, DEVIATION, (len(vocabulary), vectors.table.shape[1]))
    return np.stack([rows.get(word, guess) for word, guess in zip(vocabulary, random, strict=True)], dtype=np.float32)


def redrawn(model: TableModel, seed: int) -> TableModel:
    """New weights on the same table. A pre-trained model stays as it is."""
    if isinstance(model, RNNClassifier):
        return RNNClassifier(model.table[...], init_network(model.architecture, jax.random.key(seed)))
    if isinstance(model, System) and not model.architecture.encoder:
        return build_system(model.architecture, model.words, random_source(seed, np.asarray(model.table[...])))
    return model
