"""Opens what `--vectors` names: a file, or the embedding table of a Hugging Face model."""

import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from trader_jax.config.training import ADVERSARIAL
from trader_jax.data.tokenizer import normalize
from trader_jax.data.vectors import Vectors, VectorSource, read_vectors
from trader_jax.errors import UserError
from trader_jax.models.convert.hub import model_file, weight_files
from trader_jax.models.convert.tensors import read_tensors
from trader_jax.models.convert.tokenizer_files import read_definition


def open_vectors(name: str | None) -> VectorSource | None:
    """None where the vectors are to be learned from the training rows."""
    if not name or name == ADVERSARIAL:
        return None
    if name.startswith("hf:"):
        return VectorSource(name, functools.partial(read_hub_vectors, name.removeprefix("hf:")))
    return VectorSource(name, functools.partial(read_vectors, Path(name).expanduser()))


_TABLE_NAMES = ("word_embeddings.weight", "word_embedding.weight", "wte.weight", "embed_tokens.weight", "shared.weight")


def read_hub_vectors(model: str, wanted: Iterable[str]) -> Vectors:
    """Vectors for the `wanted` words and the model's whole-word tokens. Each is the mean of its subword embeddings."""
    # These load JAX, which `inspect` does without for a file of vectors.
    from trader_jax.data.subwords import SubwordTokenizer
    from trader_jax.models.convert.hub_tokenizers import model_tokenizer

    tables = (
        table
        for path in weight_files(model)
        for table in read_tensors(path, lambda name: name.endswith(_TABLE_NAMES)).values()
    )
    if (table := next(tables, None)) is None:
        raise UserError(f"{model} has no tensor that is known as an input table.")
    # For single words, the file of any family will do, and it is much quicker than importing transformers.
    path = model_file(model, "tokenizer.json")
    tokenizer = SubwordTokenizer.of(read_definition(path), 64) if path else model_tokenizer(model, 64)
    pieces = {
        word: tokenizer.word_ids(word)
        for word in dict.fromkeys([*map(normalize, tokenizer.whole_words().values()), *wanted])
    }
    known = {word: ids for word, ids in pieces.items() if (ids != tokenizer.unknown).any()}
    return Vectors(list(known), np.stack([table[ids].mean(axis=0) for ids in known.values()]), len(table))
