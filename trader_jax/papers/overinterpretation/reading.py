"""Rows cut down to what a model reads of them, so that a baseline gets no more than the model does."""

import dataclasses
from collections.abc import Collection

from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK, Tokenizer, WordTokenizer


def as_read(tokenizer: Tokenizer, rows: Dataset, inputs: Collection[int]) -> Dataset:
    """Drops unknown and cut-off tokens from the parts that are `inputs`. Others, such as a reference, stay whole."""
    unfocused = dataclasses.replace(tokenizer, focus=())
    return dataclasses.replace(rows, texts=[_as_read(unfocused, text, inputs) for text in rows.texts])


def _as_read(tokenizer: Tokenizer, text: str, inputs: Collection[int]) -> str:
    encoded, parts = tokenizer.encode(text), text.split(PAIR_MARK)
    if isinstance(tokenizer, WordTokenizer):
        tokens = zip(encoded.tokens, encoded.numbers.tolist(), encoded.ids.tolist(), strict=True)
        read = [(token, word) for token, word, number in tokens if word >= 0 and number != tokenizer.unknown]
    elif encoded.truncated:
        read = [(spelling, word) for word, spelling in enumerate(encoded.words)]
    else:
        return text
    owners = encoded.parts
    if not owners:
        in_first = len(tokenizer.encode(parts[0]).words)
        owners = [int(word >= in_first) for word in range(len(encoded.words))]
    return PAIR_MARK.join(
        " ".join(token for token, word in read if owners[word] == place) if place in inputs else part
        for place, part in enumerate(parts)
    )
