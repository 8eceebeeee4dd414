"""Tokenizers for rows that hold several texts, such as a query and a snippet.

Each text is padded to a slot of fixed width, so that a network can cut the row apart with static slices.

`system` names the model that reads the row: "deepcs" searches code, "hindbr" and "dwen" find duplicate bug reports, and
the `SUMMARIZERS` summarize code.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.data.tokenizer import PAIR_MARK, Encoded, WordTokenizer
from trader_jax.papers.overinterpretation import code
from trader_jax.papers.overinterpretation.networks.system import END, PAD, UNKNOWN
from trader_jax.papers.overinterpretation.parsing import parsed_roles

SPECIAL = ("<pad>", "<unk>", "</s>")
SUMMARIZERS = ("transformer_summary", "codenn")
# A token, and the index of the word that it belongs to.
TokenOfWord = tuple[str, int]


def words_by_slot(
    system: str, language: str | None, code_punctuation: bool, part: int, text: str
) -> Iterator[tuple[str, int, Sequence[str]]]:
    """Each word of the row's text number `part`, with the index of its slot and its tokens."""
    if system == "deepcs" and part == 1:
        roles = parsed_roles(text, language) if language else code.roles(text)
        return ((word, slot, code.pieces(word)) for word, slot in roles)
    if system in ("hindbr", "dwen") and part % 3 == 2:
        # A report's third text holds `field=value` words, which are not split.
        return ((value, part, [value]) for value in text.split())
    # Punctuation is a third of a report's words and half of a snippet's, and says nothing of the subject.
    reads_punctuation = system in SUMMARIZERS and (part == 0 or code_punctuation)
    words = [word for word in code.code_words(text) if reads_punctuation or word[-1].isalnum()]
    return ((word, part, code.pieces(word)) for word in words)


@dataclasses.dataclass(frozen=True, eq=False)
class SlotTokenizer(WordTokenizer):
    """The tokenizer of a system that is trained from scratch. Its vocabulary begins with `SPECIAL`.

    Attributes:
        system: The value of `--system`.
        slots: The width of each slot, in tokens.
        written: The number of words, at the start of the vocabulary, that a summarizer can generate.
        spare: The number of entries, at its end, that stand for one row's unknown code words, so they can be copied.
        language: The language that DeepCS's code is parsed as, if any.
        code_punctuation: Whether a summarizer reads the punctuation of its code.
    """

    system: str = ""
    slots: tuple[int, ...] = ()
    written: int = 0
    spare: int = 0
    language: str | None = None
    code_punctuation: bool = True

    @functools.cached_property
    def _code_index(self) -> dict[str, int]:
        """The id of each word in code. CODE-NN's code words have ids apart from its summary words."""
        first = self.written if self.system == "codenn" else 0
        return {word: number for number, word in enumerate(self.vocabulary[first:], first)}

    def _encode(self, text: str) -> Encoded:
        contents: list[list[TokenOfWord]] = [[] for _ in self.slots]
        capacities = list(self.slots)
        if self.written:
            capacities[0] -= 1  # Room for the summary's end token.
        words: list[str] = []
        parts = []
        truncated = False
        for part, part_text in enumerate(text.split(PAIR_MARK)):
            for word, slot, tokens in words_by_slot(
                self.system, self.language, self.code_punctuation, part, part_text[: 40 * self.max_length]
            ):
                free = capacities[slot] - len(contents[slot])
                truncated |= len(tokens) > free
                if free:
                    contents[slot] += [(token, len(words)) for token in tokens[:free]]
                    words.append(word)
                    parts.append(part)
        if self.written:
            ids = self._summary_and_code_ids(*contents)
        else:
            ids = [[self.index.get(token, UNKNOWN) for token, _ in content] for content in contents]
        return _pad_slots(self.slots, PAD, ids, contents)._replace(words=words, truncated=truncated, parts=parts)

    def _summary_and_code_ids(self, summary: list[TokenOfWord], snippet: list[TokenOfWord]) -> list[list[int]]:
        code_tokens = [token for token, _ in snippet]
        unknown = dict.fromkeys(token for token in code_tokens if token not in self._code_index)
        spare_ids = dict(zip(unknown, range(len(self.vocabulary) - self.spare, len(self.vocabulary)), strict=False))
        code_ids = [self._code_index.get(token, spare_ids.get(token, UNKNOWN)) for token in code_tokens]
        copyable = dict(zip(code_tokens, code_ids, strict=True)) if self.spare else {}

        def summary_id(token: str) -> int:
            token_id = self.index.get(token, self.written)
            return token_id if token_id < self.written else copyable.get(token, UNKNOWN)

        return [[*(summary_id(token) for token, _ in summary), END], code_ids]

    def decode_summary(self, summary: Int[np.ndarray, " length"], text: str) -> list[str]:
        """The words of a summary's token ids. Copied words are looked up in the code of the row's `text`."""
        row = self._encode(text)
        code_start = self.slots[0]
        copied = dict(zip(row.ids[code_start:].tolist(), row.tokens[code_start:], strict=True))
        return [copied.get(token_id) or self.vocabulary[token_id] for token_id in summary.tolist() if token_id > END]


def _pad_slots(
    slots: Sequence[int], pad: int, ids: Sequence[Sequence[int]], contents: Sequence[Sequence[TokenOfWord]]
) -> Encoded:
    """Joins the slots into one row. The last slot is not padded, so that short rows stay short."""
    widths = [*slots[:-1], max(len(ids[-1]), 1)]
    row_ids: list[int] = []
    row_contents: list[TokenOfWord] = []
    for slot_ids, content, width in zip(ids, contents, widths, strict=True):
        row_ids += [*slot_ids, *[pad] * (width - len(slot_ids))]
        row_contents += [*content, *[("", -1)] * (width - len(content))]
    word_indices = np.array([word for _, word in row_contents], np.int32)
    return Encoded(np.array(row_ids, np.int32), word_indices, [token for token, _ in row_contents], [], False)


@dataclasses.dataclass(frozen=True, eq=False)
class TwinTokenizer(SubwordTokenizer):
    """A pre-trained tokenizer that encodes a row's query and code separately, each in its slot."""

    slots: tuple[int, ...] = ()
    pad: int = PAD

    @functools.cached_property
    def _slot_tokenizers(self) -> list[SubwordTokenizer]:
        settings = {"definition": self.definition, "reads_markers": self.reads_markers, "cut_side": self.cut_side}
        return [SubwordTokenizer(self.vocabulary, size, **settings) for size in self.slots]  # type: ignore[arg-type]

    def _encode(self, text: str) -> Encoded:
        texts = text.split(PAIR_MARK)
        query, snippet = (tokenizer.encode(part) for tokenizer, part in zip(self._slot_tokenizers, texts, strict=True))
        # The snippet's words are numbered after the query's. Special tokens keep -1.
        snippet_words = np.where(snippet.numbers >= 0, snippet.numbers + len(query.words), -1)
        contents = [
            list(zip(query.tokens, query.numbers, strict=True)),
            list(zip(snippet.tokens, snippet_words, strict=True)),
        ]
        return _pad_slots(self.slots, self.pad, [query.ids.tolist(), snippet.ids.tolist()], contents)._replace(
            words=query.words + snippet.words,
            truncated=query.truncated or snippet.truncated,
            parts=[0] * len(query.words) + [1] * len(snippet.words),
        )
