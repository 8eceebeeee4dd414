"""Building a system that is trained from scratch: its vocabulary, embedding table and weights.

A "system" is a published model for code search, code summarization or duplicate bug reports, chosen by `--system`.
"""

from collections import Counter
from collections.abc import Sequence

import jax
import numpy as np

from trader_jax.config.training import SystemShapeOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.learned_vectors import DEVIATION, learn_vectors, topic_vectors
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec, NewModel
from trader_jax.models.networks.layers import WeightSource
from trader_jax.models.networks.rnn import RNNClassifier, init_network
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.hin2vec import field_vectors
from trader_jax.papers.overinterpretation.networks.catalogue import build_system
from trader_jax.papers.overinterpretation.networks.summarizers import Summarizer
from trader_jax.papers.overinterpretation.networks.system import END, UNKNOWN, System, SystemConfig, random_source
from trader_jax.papers.overinterpretation.slots import SPECIAL, SUMMARIZERS, SlotTokenizer, words_by_slot

# The vocabulary entries that a summarizer with a copy mechanism reserves for a row's unknown words.
COPY_ENTRIES = 32
# How strongly a new summarizer's output layer and CODE-NN's context vector speak for a word of the code.
OUTPUT_SCALE = 2.0
CONTEXT_SCALE = 2.0
# The tokens of each part of each row.
RowTokens = list[list[list[str]]]


def new_system(
    system: str, model_spec: ModelSpec, train: Dataset, slots: tuple[int, ...], labels: tuple[str, ...] = ()
) -> NewModel:
    """An untrained system. Its word vectors come from `--vectors`, or are learned from the training rows.

    Args:
        system: A value of `--system`.
        model_spec: Its sizes and seed.
        train: The rows that the vocabulary is taken from.
        slots: The width in tokens of each field of a row.
        labels: The class names, if it is a classifier.
    """
    if model_spec.pretrained:
        raise UserError(f"--system={system} is trained from scratch, and takes no --model.")
    shape = model_spec.shape
    sizes = model_spec.sizes
    rows = [_tokenize_parts(system, sizes, text, max_characters=10 * sum(slots)) for text in train.texts]
    vocabulary, summary_words, copy_entries = _vocabulary(system, rows, sizes.vocabulary)
    table = _embedding_table(system, model_spec, vocabulary, rows)
    if sizes.published and system == "hindbr":
        fields = field_vectors([row[2] for row in rows], table.shape[1], shape.seed)
        graph_vectors = dict(zip(fields.words, fields.table, strict=True))
        table = np.stack([graph_vectors.get(word, vector) for word, vector in zip(vocabulary, table, strict=True)])
    config = SystemConfig(
        system,
        slots,
        table.shape[1],
        shape.hidden,
        shape.layers,
        summary_words,
        published=sizes.published,
        min_summary=max(sizes.min_summary, 1),
    )
    tokenizer = SlotTokenizer(
        vocabulary,
        sum(slots),
        unknown=UNKNOWN,
        system=system,
        slots=slots,
        written=summary_words,
        spare=copy_entries,
        language=sizes.language,
        code_punctuation=sizes.published,
    )
    source = random_source(shape.seed, table)
    if system in SUMMARIZERS:
        counts = Counter(token for row in rows for token in [*row[0], SPECIAL[END]])
        frequencies = np.array([counts[word] + 1 for word in vocabulary[:summary_words]])
        source = _summarizer_source(source, table, np.log(frequencies / frequencies.sum()))
    network = build_system(config, len(table), source)
    return NewModel(TextModel(network, tokenizer, labels))


def reinitialized(network: TableModel, seed: int) -> TableModel:
    """The network with new random weights and the same embedding table. A pre-trained one is returned unchanged."""
    if rnn := network.as_rnn():
        return RNNClassifier(rnn.table[...], init_network(rnn.architecture, jax.random.key(seed)))
    if isinstance(network, System) and not network.architecture.encoder:
        table = np.asarray(network.table[...])
        source = random_source(seed, table)
        if isinstance(network, Summarizer):
            source = _summarizer_source(source, table, np.asarray(network.head.bias))
        return build_system(network.architecture, network.words, source)
    return network


def _summarizer_source(source: WeightSource, table: np.ndarray, log_frequencies: np.ndarray) -> WeightSource:
    """Starts a summarizer as a unigram model of the summaries, which favours the words of the code that it attends to.

    The output layer starts as the word vectors, and CODE-NN's attention passes vectors on unchanged. From random
    weights, CODE-NN has to learn for each word that it may be repeated, which small data does not teach.
    """
    dim = table.shape[1]
    starts = {
        "head.bias": log_frequencies,
        "head.kernel": OUTPUT_SCALE * table[: len(log_frequencies)].T / dim**0.5,
        "context.kernel": CONTEXT_SCALE * np.eye(dim),
    }
    return lambda name, shape: starts[name].astype(np.float32) if name in starts else source(name, shape)


def _tokenize_parts(system: str, sizes: SystemShapeOptions, text: str, max_characters: int) -> list[list[str]]:
    parts = []
    for index, part in enumerate(text.split(PAIR_MARK)):
        words = words_by_slot(system, sizes.language, sizes.published, index, part[:max_characters])
        parts.append([token for _, _, tokens in words for token in tokens])
    return parts


def _frequent_words(texts: Sequence[Sequence[str]], size: int) -> list[str]:
    """Up to `size` words that occur in two texts or more, by falling document frequency."""
    frequencies = Counter(word for text in texts for word in dict.fromkeys(text))
    return [word for word, count in frequencies.most_common(size) if count > 1]


def _vocabulary(system: str, rows: RowTokens, size: int) -> tuple[tuple[str, ...], int, int]:
    """The words, the number at the start that a summary can use, and the number at the end reserved for copying."""
    if system not in SUMMARIZERS:
        return (*SPECIAL, *_frequent_words([part for row in rows for part in row], size)), 0, 0
    summary_words = (*SPECIAL, *_frequent_words([row[0] for row in rows], size // 2))
    code_words = _frequent_words([row[1] for row in rows], size)
    if system == "codenn":
        # CODE-NN embeds code and summaries separately, so a word may be listed twice.
        return (*summary_words, *code_words), len(summary_words), 0
    listed = set(summary_words)
    code_only = [word for word in code_words if word not in listed]
    return (*summary_words, *code_only, *["<unk>"] * COPY_ENTRIES), len(summary_words), COPY_ENTRIES


def _embedding_table(system: str, model_spec: ModelSpec, vocabulary: tuple[str, ...], rows: RowTokens) -> np.ndarray:
    """One vector for each word. A word without a given or learned vector gets a random one."""
    seed = model_spec.shape.seed
    if model_spec.vectors:
        vectors = model_spec.vectors.read(Counter(vocabulary))
    elif system in SUMMARIZERS:
        vectors = learn_vectors([part for row in rows for part in row], seed, model_spec.sizes.dim)
    else:
        vectors = topic_vectors([[token for part in row for token in part] for row in rows], seed, model_spec.sizes.dim)
    dim = vectors.table.shape[1]
    known = dict(zip(vectors.words, vectors.table * DEVIATION / vectors.table.std(), strict=True))
    if system not in SUMMARIZERS:
        # Otherwise two texts would look similar just because both have unknown words.
        known[SPECIAL[UNKNOWN]] = np.zeros(dim)
    random_vectors = np.random.default_rng(seed).normal(0, DEVIATION, (len(vocabulary), dim))
    table = [known.get(word, fallback) for word, fallback in zip(vocabulary, random_vectors, strict=True)]
    return np.stack(table, dtype=np.float32)
