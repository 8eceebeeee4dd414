"""A `Tokenizer` on top of the user's `encode`. It always returns exactly the ids that `encode` does."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

import numpy as np
from jaxtyping import Int

from trader_jax.data.corpus import Corpus
from trader_jax.data.tokenizer import Encoded, Tokenizer
from trader_jax.errors import UserError, quoted
from trader_jax.models.wrap.failures import CannotAdapt, UserCodeFailed
from trader_jax.models.wrap.inputs import alignment
from trader_jax.models.wrap.inputs.encoder import TEXTS_PER_CALL, UserEncoder

# The `max_length` of an `encode` that cuts no text.
UNLIMITED = 100_000
MAX_CACHED_FRAGMENTS = 100_000
_PROBED_WORDS = (9000, 10_000)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class EncodeTokenizer(Tokenizer):
    """`encode` does not list its words, so `vocabulary` is a list that fills in as texts are read."""

    encoder: UserEncoder
    _text_ids: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    _fragment_ids: dict[str, tuple[int, ...]] = dataclasses.field(default_factory=dict, repr=False)

    def corpus(self, texts: Iterable[str], labels: Iterable[int] | None = None) -> Corpus:
        return super().corpus(self._prefetch(iter(texts)), labels)

    def ignoring(self, words: Sequence[str]) -> NoReturn:
        raise UserError(
            f"A wrapped model cannot be made to skip words ({quoted(words)}), as it goes on reading texts through "
            "your own encode. Take the words out there, and repair again."
        )

    def word_ids(self, word: str) -> Int[np.ndarray, " pieces"]:
        return np.array(self._ids_of_fragment(" " + word), np.int32)

    def whole_words(self) -> dict[int, str]:
        self._encode_fragments({" " + word for word in self.vocabulary if word})
        spelled = enumerate(self.vocabulary)
        return {number: word for number, word in spelled if word and self.word_ids(word).tolist() == [number]}

    def _encode(self, text: str) -> Encoded:
        ids = self._text_ids.get(text)
        if ids is None:
            (ids,) = self._ids_of_texts([text])
            self._encode_fragments(alignment.fragments(text))
        words = alignment.words_of(text, self._ids_of_fragment)
        word_indices, has_more = alignment.word_indices(ids.tolist(), words, self.encoder.specials)
        read = np.unique(word_indices[word_indices >= 0])
        numbers = np.where(word_indices >= 0, np.searchsorted(read, word_indices), -1).astype(np.int32)
        tokens = [words[word_index].spelling if word_index >= 0 else "" for word_index in word_indices]
        spellings = [words[index].spelling for index in read]
        parts = [words[index].part for index in read]
        return Encoded(ids, numbers, tokens, spellings, has_more and len(ids) >= self.max_length, parts)

    def _prefetch(self, texts: Iterator[str]) -> Iterator[str]:
        """Encodes many texts in one call, since a call can cost more than a text does."""
        while batch := list(itertools.islice(texts, TEXTS_PER_CALL)):
            self._text_ids.update(zip(batch, self._ids_of_texts(batch), strict=True))
            self._encode_fragments(set().union(*map(alignment.fragments, batch)))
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
        return self._encode_fragments({fragment})[fragment] if ids is None else ids

    def _encode_fragments(self, fragments: set[str]) -> dict[str, tuple[int, ...]]:
        """Encodes and caches new fragments. One that is a single token names it in `vocabulary`."""
        if len(self._fragment_ids) > MAX_CACHED_FRAGMENTS:
            self._fragment_ids.clear()
        new = sorted(fragment for fragment in fragments if fragment not in self._fragment_ids)
        encoded = dict(zip(new, self.encoder.fragments(new), strict=True)) if new else {}
        self._fragment_ids.update(encoded)
        for fragment, ids in encoded.items():
            if len(ids) == 1 and ids[0] != self.unknown and ids[0] < len(self.vocabulary):
                spellings = filter(None, (self.vocabulary[ids[0]], fragment.strip()))
                # The shortest spelling has no punctuation, and of two that are as short the greater is in lower case.
                shortest = max(spellings, key=lambda word: (-len(word), word), default="")
                self.vocabulary[ids[0]] = shortest  # type: ignore[index]
        return {fragment: encoded.get(fragment) or self._fragment_ids.get(fragment, ()) for fragment in fragments}


def make_tokenizer(encoder: UserEncoder, words: int) -> EncodeTokenizer:
    """Probes `encode` for its maximum length and its unknown and mask tokens. `words` is the vocabulary's size."""
    long, longer = encoder.rows([" ".join([encoder.word] * size) + encoder.suffix for size in _PROBED_WORDS])
    nonsense, other_nonsense, *masks = encoder.fragments(["ꙮᚠꙮ", "ᚠꙮ", "[MASK]", "<mask>", "mask"])
    unknown = nonsense[0] if nonsense == other_nonsense and len(set(nonsense)) == 1 else None
    mask = None
    for ids in masks[:2]:
        # A tokenizer that strips punctuation would read "[MASK]" as the word "mask".
        if len(ids) == 1 and ids[0] != unknown and ids != masks[2]:
            mask = ids[0]
            break
    return EncodeTokenizer(
        [""] * words,  # type: ignore[arg-type]
        len(long) if len(long) == len(longer) else UNLIMITED,
        unknown=unknown,
        mask=mask,
        encoder=encoder,
    )
