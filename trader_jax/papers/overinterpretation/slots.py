"""Tokenizers for the systems, whose rows hold several texts, each in a slot of fixed width."""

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
# A token, and the number of its word.
Placed = tuple[str, int]


def words_by_slot(system: str, language: str | None, part: int, text: str) -> Iterator[tuple[str, int, Sequence[str]]]:
    """Each word of one part of a row, with its slot and its tokens."""
    if system == "deepcs" and part == 1:
        roles = parsed_roles(text, language) if language else code.roles(text)
        return ((word, slot, code.pieces(word)) for word, slot in roles)
    if system in ("hindbr", "dwen") and part % 3 == 2:
        return ((value, part, [value]) for value in text.split())
    # Marks are a third of a report's words, and say nothing of its subject.
    marks = system in SUMMARIZERS
    return ((word, part, code.pieces(word)) for word in code.code_words(text) if marks or word[-1].isalnum())


@dataclasses.dataclass(frozen=True, eq=False)
class SlotTokenizer(WordTokenizer):
    """The vocabulary begins with `SPECIAL`, and its first `written` words are those that a summary can be written with.

    Its last `spare` entries stand, within one row, for the unknown words of the code, so that they can be copied.
    """

    system: str = ""
    slots: tuple[int, ...] = ()
    written: int = 0
    spare: int = 0
    language: str | None = None

    @functools.cached_property
    def _code_index(self) -> dict[str, int]:
        """CODE-NN has a table of its own for code."""
        first = self.written if self.system == "codenn" else 0
        return {word: number for number, word in enumerate(self.vocabulary[first:], first)}

    def _encode(self, text: str) -> Encoded:
        filled: list[list[Placed]] = [[] for _ in self.slots]
        room = [size - (slot == 0 and self.written > 0) for slot, size in enumerate(self.slots)]
        words, parts, truncated = list[str](), [], False
        for part, own in enumerate(text.split(PAIR_MARK)):
            for word, slot, tokens in words_by_slot(self.system, self.language, part, own[: 40 * self.max_length]):
                left = room[slot] - len(filled[slot])
                truncated |= len(tokens) > left
                if left:
                    filled[slot] += [(token, len(words)) for token in tokens[:left]]
                    words.append(word)
                    parts.append(part)
        ids = (
            self._summary_ids(*filled) if self.written else [[self.index.get(t, UNKNOWN) for t, _ in s] for s in filled]
        )
        return lay_out(self.slots, PAD, ids, filled)._replace(words=words, truncated=truncated, parts=parts)

    def _summary_ids(self, summary: list[Placed], source: list[Placed]) -> list[list[int]]:
        strangers = dict.fromkeys(token for token, _ in source if token not in self._code_index)
        spare = dict(zip(strangers, range(len(self.vocabulary) - self.spare, len(self.vocabulary)), strict=False))
        source_ids = [self._code_index.get(token, spare.get(token, UNKNOWN)) for token, _ in source]
        copyable = dict(zip((token for token, _ in source), source_ids, strict=True)) if self.spare else {}

        def summary_id(token: str) -> int:
            number = self.index.get(token, self.written)
            return number if number < self.written else copyable.get(token, UNKNOWN)

        return [[*(summary_id(token) for token, _ in summary), END], source_ids]

    def decode_summary(self, summary: Int[np.ndarray, " longest"], text: str) -> list[str]:
        """A summary's words. Those that were copied are spelled as in the row's `text`."""
        row = self._encode(text)
        copied = dict(zip(row.ids[self.slots[0] :].tolist(), row.tokens[self.slots[0] :], strict=True))
        return [copied.get(number) or self.vocabulary[number] for number in summary.tolist() if number > END]


def lay_out(
    slots: Sequence[int], pad: int, ids: Sequence[Sequence[int]], placed: Sequence[Sequence[Placed]]
) -> Encoded:
    """Fills each slot up with padding. The last ends with its last token, so that short rows stay short."""
    sizes = [*slots[:-1], max(len(ids[-1]), 1)]
    row = [number for own, size in zip(ids, sizes, strict=True) for number in [*own, *[pad] * (size - len(own))]]
    pairs = [pair for own, size in zip(placed, sizes, strict=True) for pair in [*own, *[("", -1)] * (size - len(own))]]
    numbers = np.array([number for _, number in pairs], np.int32)
    return Encoded(np.array(row, np.int32), numbers, [token for token, _ in pairs], [], False)


@dataclasses.dataclass(frozen=True, eq=False)
class TwinTokenizer(SubwordTokenizer):
    """A pre-trained tokenizer that reads each part of a row as a text of its own."""

    slots: tuple[int, ...] = ()
    pad: int = PAD

    @functools.cached_property
    def _readers(self) -> list[SubwordTokenizer]:
        settings = {"definition": self.definition, "reads_markers": self.reads_markers, "cut_side": self.cut_side}
        return [SubwordTokenizer(self.vocabulary, size, **settings) for size in self.slots]  # type: ignore[arg-type]

    def _encode(self, text: str) -> Encoded:
        query, source = (reader.encode(part) for reader, part in zip(self._readers, text.split(PAIR_MARK), strict=True))
        numbers = query.numbers, np.where(source.numbers >= 0, source.numbers + len(query.words), -1)
        placed = [list(zip(own.tokens, each, strict=True)) for own, each in zip((query, source), numbers, strict=True)]
        return lay_out(self.slots, self.pad, [query.ids.tolist(), source.ids.tolist()], placed)._replace(
            words=query.words + source.words,
            truncated=query.truncated or source.truncated,
            parts=[0] * len(query.words) + [1] * len(source.words),
        )
