"""Hugging Face tokenizers. Their pieces are grouped into words by offsets, which works for every kind of vocabulary."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import regex
import tokenizers
from jaxtyping import Int

from trader_jax.data.tokenizer import PAIR_MARK, Encoded, Tokenizer
from trader_jax.errors import UserError, brief
from trader_jax.io.hub import model_file, model_json

_WORD = regex.compile(r"(?:[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]|(?<=\w)['’](?=\w))+|\S", regex.VERSION1)


@dataclasses.dataclass(frozen=True, eq=False)
class SubwordTokenizer(Tokenizer):
    """`definition` is the text of a `tokenizer.json`."""

    definition: str = ""

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer, max_length: int) -> "SubwordTokenizer":
        ids = backend.get_vocab()
        names = {number: name for name, number in ids.items()}
        unknown, mask = (
            next((ids[name] for name in each if name in ids), None)
            for each in (("[UNK]", "<unk>"), ("[MASK]", "<mask>"))
        )
        vocabulary = tuple(names.get(number, "") for number in range(max(names) + 1))
        return cls(vocabulary, max_length, unknown=unknown, mask=mask, definition=backend.to_str())

    @functools.cached_property
    def backend(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self.definition)
        backend.no_padding()
        backend.enable_truncation(self.max_length)
        # A "[SEP]" that a user wrote is text.
        backend.encode_special_tokens = True
        return backend

    def _encode(self, text: str) -> Encoded:
        parts = text.split(PAIR_MARK, 1)
        encoding = self.backend.encode(parts[0], parts[1] if len(parts) > 1 else None)
        numbers = np.full(len(encoding), -1, np.int32)
        words: list[str] = []
        origins: list[int] = []
        sequences, offsets = encoding.sequence_ids, encoding.offsets
        for index, part in enumerate(parts):
            places = [place for place, sequence in enumerate(sequences) if sequence == index]
            own, spelled = _group(part, [offsets[place] for place in places])
            numbers[places] = np.array(own, np.int32) + len(words)
            words += spelled
            origins += [index] * len(spelled)
        ids = np.array(encoding.ids, np.int32)
        return Encoded(ids, numbers, encoding.tokens, words, bool(encoding.overflowing), origins)

    def word_ids(self, word: str) -> Int[np.ndarray, " pieces"]:
        # Byte-level vocabularies tell the start of a word by the space before it.
        return np.array(self.backend.encode(" " + word, add_special_tokens=False).ids, np.int32)

    def whole_words(self) -> dict[int, str]:
        spelled = map(str.strip, self.backend.decode_batch([[number] for number in range(len(self.vocabulary))]))
        return {
            number: word
            for number, word in enumerate(spelled)
            if _WORD.fullmatch(word) and self.word_ids(word).tolist() == [number]
        }


def _group(text: str, offsets: list[tuple[int, int]]) -> tuple[list[int], list[str]]:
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


def read_definition(path: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises plain Exception.
        raise UserError(f"{path} is not a tokenizer.json: {brief(error)}") from None


def model_tokenizer(model: str) -> tokenizers.Tokenizer:
    """From `tokenizer.json`, or from the older files of BERT, RoBERTa and GPT-2."""
    if path := model_file(model, "tokenizer.json"):
        return read_definition(path)
    if path := model_file(model, "vocab.txt"):
        lowercase = model_json(model, "tokenizer_config.json").get("do_lower_case", True)
        return tokenizers.Tokenizer.from_str(tokenizers.BertWordPieceTokenizer(str(path), lowercase=lowercase).to_str())
    if (path := model_file(model, "vocab.json")) and (merges := model_file(model, "merges.txt")):
        backend = tokenizers.Tokenizer.from_str(tokenizers.ByteLevelBPETokenizer(str(path), str(merges)).to_str())
        ids = backend.get_vocab()
        if "</s>" in ids and "<s>" in ids:
            end, start = ("</s>", ids["</s>"]), ("<s>", ids["<s>"])
            backend.post_processor = tokenizers.processors.RobertaProcessing(end, start, add_prefix_space=False)
        return backend
    raise UserError(f"{model} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt.")
