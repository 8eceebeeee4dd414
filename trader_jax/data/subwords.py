"""Hugging Face tokenizers. Their pieces are grouped into words by offsets, which works for every kind of vocabulary."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import regex
import tokenizers
from jaxtyping import Int

from trader_jax.data.corpus import Corpus
from trader_jax.data.tokenizer import PAIR_MARK, Encoded, Tokenizer

_WORD = regex.compile(r"(?:[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]|(?<=\w)['’](?=\w))+|\S", regex.VERSION1)


@dataclasses.dataclass(frozen=True, eq=False)
class SubwordTokenizer(Tokenizer):
    """A tokenizer of the `tokenizers` library.

    Attributes:
        definition: The text of a `tokenizer.json`.
        reads_markers: Whether a marker such as "[SEP]" that is written in a text becomes its special token.
        cut_side: Where a text that is too long loses its tokens: `right` or `left`.
        separator: For a network with token type ids (segments), the token that ends a pair's first text.
        pad_id: The padding token, where one is known.
    """

    definition: str = ""
    reads_markers: bool = False
    cut_side: str = "right"
    separator: int | None = None
    pad_id: int | None = None

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer, max_length: int, **settings: Any) -> "SubwordTokenizer":
        """`settings` are any other fields. The unknown and mask tokens are otherwise found by their usual names."""
        ids = backend.get_vocab()
        names = {number: name for name, number in ids.items()}
        usual: dict[str, Any] = {
            "unknown": ids.get("[UNK]", ids.get("<unk>")),
            "mask": ids.get("[MASK]", ids.get("<mask>")),
        }
        vocabulary = tuple(names.get(number, "") for number in range(max(names) + 1))
        return cls(vocabulary, max_length, definition=backend.to_str(), **usual | settings)

    @functools.cached_property
    def backend(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self.definition)
        backend.no_padding()
        backend.enable_truncation(self.max_length, direction=self.cut_side)
        backend.encode_special_tokens = not self.reads_markers
        return backend

    def with_delimiter(self, token: str) -> "SubwordTokenizer":
        """Puts `token` between the texts of a pair, if this tokenizer would run them together with no marker at all."""
        backend = tokenizers.Tokenizer.from_str(self.definition)
        if backend.num_special_tokens_to_add(is_pair=True):
            return self
        delimiter = {"id": "delimiter", "ids": [backend.token_to_id(token)], "tokens": [token]}
        backend.post_processor = tokenizers.processors.TemplateProcessing("$A", "$A delimiter $B", [delimiter])
        return dataclasses.replace(self, definition=backend.to_str())

    def network_input(self, text: str) -> Encoded:
        """Adds a padding token for each separator that is written inside the first text.

        From the ids alone, a network could not tell "a [SEP] b", which is one segment, from the pair of "a" and "b".
        """
        encoded = self.encode(text)
        if self.separator is None or self.pad_id is None:
            return encoded
        # `numbers` has each token's word index. It is -1 for a special token that the tokenizer added itself.
        written = encoded.numbers[encoded.ids == self.separator] >= 0
        if not (count := int(written.cumprod().sum())):
            return encoded
        return encoded._replace(
            ids=np.pad(encoded.ids, (0, count), constant_values=self.pad_id),
            numbers=np.pad(encoded.numbers, (0, count), constant_values=-1),
            tokens=encoded.tokens + [""] * count,
        )

    def corpus(self, texts: Iterable[str], labels: Iterable[int] | None = None) -> Corpus:
        corpus = super().corpus(texts, labels)
        # The padding that `network_input` adds can make a text longer than `max_length`.
        return dataclasses.replace(corpus, limit=int(corpus.lengths.max(initial=self.max_length)))

    def _encode(self, text: str) -> Encoded:
        parts = text.split(PAIR_MARK, 1)
        encoding = self.backend.encode(parts[0], parts[1] if len(parts) > 1 else None)
        numbers = np.full(len(encoding), -1, np.int32)
        words: list[str] = []
        origins: list[int] = []
        sequences = encoding.sequence_ids
        offsets = encoding.offsets
        for index, part in enumerate(parts):
            positions = [position for position, sequence in enumerate(sequences) if sequence == index]
            own, spelled = _group_into_words(part, [offsets[position] for position in positions])
            numbers[positions] = np.array(own, np.int32) + len(words)
            words += spelled
            origins += [index] * len(spelled)
        ids = np.array(encoding.ids, np.int32)
        return Encoded(ids, numbers, encoding.tokens, words, bool(encoding.overflowing), origins)

    def word_ids(self, word: str) -> Int[np.ndarray, " pieces"]:
        # Byte-level vocabularies tell the start of a word by the space before it.
        return np.array(self.backend.encode(" " + word, add_special_tokens=False).ids, np.int32)

    def whole_words(self) -> dict[int, str]:
        """The tokens that are complete words by themselves, by id."""
        spelled = map(str.strip, self.backend.decode_batch([[number] for number in range(len(self.vocabulary))]))
        return {
            number: word
            for number, word in enumerate(spelled)
            if _WORD.fullmatch(word) and self.word_ids(word).tolist() == [number]
        }


def _group_into_words(text: str, offsets: list[tuple[int, int]]) -> tuple[list[int], list[str]]:
    """Each token's word, and the words. A bare space joins the next word, and a token that spans words unites them."""
    if not offsets:
        return [], []
    starts, ends = np.array([match.span() for match in _WORD.finditer(text)] or [(0, len(text))]).T
    firsts = np.minimum(np.searchsorted(ends, [start for start, _ in offsets], side="right"), len(ends) - 1)
    lasts = np.maximum(np.searchsorted(starts, [end for _, end in offsets]) - 1, firsts)
    spans: list[list[int]] = []
    numbers = []
    for first, last in zip(firsts, lasts, strict=True):
        if spans and first <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], last)
        else:
            spans.append([first, last])
        numbers.append(len(spans) - 1)
    return numbers, [text[starts[first] : ends[last]] for first, last in spans]
