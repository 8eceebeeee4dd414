"""A `Tokenizer` that is the user's own `encode`. The ids are always exactly its ids."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

import numpy as np
from jaxtyping import Int

from trader_jax.data.corpus import Corpus
from trader_jax.data.tokenizer import Encoded, Tokenizer
from trader_jax.errors import UserError, quoted
from trader_jax.models.wrap import alignment
from trader_jax.models.wrap.encoder import TEXTS_PER_CALL, Encoder
from trader_jax.models.wrap.failures import CannotAdapt, UserCodeFailed

# The `max_length` of an `encode` that cuts no text.
UNLIMITED = 100_000
CACHED = 100_000
_PROBED_WORDS = (9000, 10_000)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class EncodeTokenizer(Tokenizer):
    """`encode` does not list its words, so `vocabulary` is a list that fills in as texts are read."""

    encoder: Encoder
    _text_ids: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    _fragment_ids: dict[str, tuple[int, ...]] = dataclasses.field(default_factory=dict, repr=False)

    def corpus(self, texts: Iterable[str], labels: Iterable[int] | None = None) -> Corpus:
        return super().corpus(self._read_ahead(iter(texts)), labels)

    def ignoring(self, words: Sequence[str]) -> NoReturn:
        raise UserError(
            f"A wrapped model cannot be made to skip words ({quoted(words)}), as it goes on reading texts through "
            "your own encode. Take the words out there, and repair again."
        )

    def word_ids(self, word: str) -> Int[np.ndarray, " pieces"]:
        return np.array(self._ids_of_fragment(" " + word), np.int32)

    def whole_words(self) -> dict[int, str]:
        self._learn({" " + word for word in self.vocabulary if word})
        spelled = enumerate(self.vocabulary)
        return {number: word for number, word in spelled if word and self.word_ids(word).tolist() == [number]}

    def _encode(self, text: str) -> Encoded:
        ids = self._text_ids.get(text)
        if ids is None:
            (ids,) = self._ids_of_texts([text])
            self._learn(alignment.fragments(text))
        words = alignment.words_of(text, self._ids_of_fragment)
        owners, has_more = alignment.owners(ids.tolist(), words, self.encoder.specials)
        read = np.unique(owners[owners >= 0])
        numbers = np.where(owners >= 0, np.searchsorted(read, owners), -1).astype(np.int32)
        tokens = [words[owner].spelling if owner >= 0 else "" for owner in owners]
        spellings, parts = [words[place].spelling for place in read], [words[place].part for place in read]
        return Encoded(ids, numbers, tokens, spellings, has_more and len(ids) >= self.max_length, parts)

    def _read_ahead(self, texts: Iterator[str]) -> Iterator[str]:
        """Encodes many texts in one call, since a call can cost more than a text does."""
        while batch := list(itertools.islice(texts, TEXTS_PER_CALL)):
            self._text_ids.update(zip(batch, self._ids_of_texts(batch), strict=True))
            self._learn(set().union(*map(alignment.fragments, batch)))
            yield from batch
            self._text_ids.clear()

    def _ids_of_texts(self, texts: list[str]) -> list[np.ndarray]:
        try:
            return self.encoder.rows(texts)
        except CannotAdapt as error:
            if len(texts) > 1:
                return [self._ids_of_texts([text])[0] for text in texts]
            if isinstance(error, UserCodeFailed):
                raise UserError(f"For the text {texts[0][:60]!r}, {error}") from error.__cause__
            advice = "Wrap a function from texts to probabilities instead."
            raise UserError(f"For the text {texts[0][:60]!r}, {error}. {advice}") from None

    def _ids_of_fragment(self, fragment: str) -> tuple[int, ...]:
        ids = self._fragment_ids.get(fragment)
        return self._learn({fragment})[fragment] if ids is None else ids

    def _learn(self, fragments: set[str]) -> dict[str, tuple[int, ...]]:
        """Encodes the fragments that are new, and names each token that is one of them."""
        if len(self._fragment_ids) > CACHED:
            self._fragment_ids.clear()
        new = sorted(fragment for fragment in fragments if fragment not in self._fragment_ids)
        learned = dict(zip(new, self.encoder.fragments(new), strict=True)) if new else {}
        self._fragment_ids.update(learned)
        for fragment, ids in learned.items():
            if len(ids) == 1 and ids[0] != self.unknown and ids[0] < len(self.vocabulary):
                spellings = filter(None, (self.vocabulary[ids[0]], fragment.strip()))
                # The shortest spelling has no punctuation, and of two that are as short the greater is in lower case.
                plainest = max(spellings, key=lambda word: (-len(word), word), default="")
                self.vocabulary[ids[0]] = plainest  # type: ignore[index]
        return {fragment: learned.get(fragment) or self._fragment_ids.get(fragment, ()) for fragment in fragments}


def make_tokenizer(encoder: Encoder, words: int) -> EncodeTokenizer:
    """The tokenizer for a table of so many words."""
    long, longer = encoder.rows([" ".join([encoder.word] * size) + encoder.suffix for size in _PROBED_WORDS])
    strange, stranger, *masks = encoder.fragments(["ꙮᚠꙮ", "ᚠꙮ", "[MASK]", "<mask>", "mask"])
    unknown = strange[0] if strange == stranger and len(set(strange)) == 1 else None
    mask = next((ids[0] for ids in masks[:2] if len(ids) == 1 and ids[0] != unknown and ids != masks[2]), None)
    return EncodeTokenizer(
        [""] * words,  # type: ignore[arg-type]
        len(long) if len(long) == len(longer) else UNLIMITED,
        unknown=unknown,
        mask=mask,
        encoder=encoder,
    )
