"""Rows cut down to what a model reads of them, so that a baseline gets no more than the model does."""

import dataclasses
from collections.abc import Collection

from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK, Tokenizer, WordTokenizer


def visible_to_model(tokenizer: Tokenizer, rows: Dataset, inputs: Collection[int]) -> Dataset:
    """Drops unknown and truncated tokens from the parts in `inputs`. Other parts, such as a summary, stay whole."""
    unfocused = dataclasses.replace(tokenizer, focus=())
    return dataclasses.replace(rows, texts=[_visible_text(unfocused, text, inputs) for text in rows.texts])


def _visible_text(tokenizer: Tokenizer, text: str, inputs: Collection[int]) -> str:
    encoded = tokenizer.encode(text)
    parts = text.split(PAIR_MARK)
    # Each token that the model reads, with the index of its word.
    if isinstance(tokenizer, WordTokenizer):
        tokens = zip(encoded.tokens, encoded.numbers.tolist(), encoded.ids.tolist(), strict=True)
        visible = [(token, word) for token, word, token_id in tokens if word >= 0 and token_id != tokenizer.unknown]
    elif encoded.truncated:
        visible = [(token, word) for word, token in enumerate(encoded.words)]
    else:
        return text
    part_of_word = encoded.parts
    if not part_of_word:
        first_part_words = len(tokenizer.encode(parts[0]).words)
        part_of_word = [int(word >= first_part_words) for word in range(len(encoded.words))]
    for index in range(len(parts)):
        if index in inputs:
            parts[index] = " ".join(token for token, word in visible if part_of_word[word] == index)
    return PAIR_MARK.join(parts)
