"""Tokenizers, which turn a text into token ids and record the word that each token belongs to."""

import abc
import dataclasses
import functools
import string
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import regex
from jaxtyping import Int

from trader_jax.data.words import CLITICS, SPLITTERS, fingerprint, normalize, split_words
from trader_jax.errors import quoted

if TYPE_CHECKING:
    from trader_jax.data.corpus import Corpus

__all__ = ["PAIR_MARK", "UNKNOWN", "Encoded", "Tokenizer", "WordTokenizer", "fingerprint", "normalize", "split_words"]

UNKNOWN = "<unk>"
# Separates the two texts of a pair, such as a premise and a hypothesis. A word tokenizer reads it as whitespace.
PAIR_MARK = "\x1e"
_MAX_UNKNOWN_SHARE = 0.5
_TEXTS_TO_CHECK = 1000
# The word lengths for spelling correction. A shorter word is one typo away from too many others.
_MIN_GUESSED_LENGTH = 4
_MAX_GUESSED_LENGTH = 30


class Encoded(NamedTuple):
    """One tokenized text.

    Attributes:
        ids: The token ids.
        numbers: Each token's index in `words`, and -1 for a special token.
        tokens: The tokens as strings.
        words: The words that the tokens form.
        truncated: Whether the text was cut to the maximum length.
        parts: For a pair, which of its texts each word comes from. Empty for a single text.
    """

    ids: Int[np.ndarray, " length"]
    numbers: Int[np.ndarray, " length"]
    tokens: list[str]
    words: list[str]
    truncated: bool
    parts: Sequence[int] = ()

    def only(self, parts: Sequence[int]) -> "Encoded":
        """The same tokens, of which only those of the given parts count as words, and so can be masked."""
        stays = np.append(np.isin(self.parts or np.zeros(len(self.words)), parts), False)
        words = [word for word, keep in zip(self.words, stays, strict=False) if keep]
        return self._replace(numbers=np.where(stays, stays.cumsum() - 1, -1)[self.numbers], words=words, parts=())

    def without(self, ignored: Iterable[str]) -> "Encoded":
        """The same text with the named words taken out, in any letter case."""
        stays = np.array([normalize(word) not in ignored for word in self.words] + [True])
        kept = stays[self.numbers]
        renumbered = np.append(np.cumsum(stays[:-1]) - 1, -1)
        return Encoded(
            self.ids[kept],
            renumbered[self.numbers[kept]],
            [token for token, keep in zip(self.tokens, kept, strict=True) if keep],
            [word for word, keep in zip(self.words, stays, strict=False) if keep],
            self.truncated,
            [part for part, keep in zip(self.parts, stays, strict=False) if keep],
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Tokenizer(abc.ABC):
    """Turns texts into token ids, and groups the tokens into words.

    Attributes:
        vocabulary: The token for each id.
        max_length: Longer texts are truncated to this many tokens.
        ignored: Words that are removed after truncation.
        unknown: The id of the unknown token, if there is one.
        mask: The id of the mask token, if there is one.
        padding: `left` or `right` for a model that was trained on texts padded with id 0 to `max_length`.
        focus: If given, only words in these parts of a pair can be masked.
    """

    vocabulary: tuple[str, ...]
    max_length: int
    ignored: tuple[str, ...] = ()
    unknown: int | None = 0
    mask: int | None = None
    padding: str | None = None
    focus: tuple[int, ...] = ()

    @abc.abstractmethod
    def _encode(self, text: str) -> Encoded: ...

    @abc.abstractmethod
    def word_ids(self, word: str) -> Int[np.ndarray, " pieces"]:
        """The tokens of a word inside a text."""

    @abc.abstractmethod
    def whole_words(self) -> dict[int, str]:
        """The tokens that are a word by themselves."""

    def encode(self, text: str) -> Encoded:
        """Tokenizes one text."""
        encoded = self._encode(text)
        if self.ignored:
            encoded = encoded.without(self._ignored)
        if self.focus:
            encoded = encoded.only(self.focus)
        if not self.padding:
            return encoded
        missing = self.max_length - len(encoded.ids)
        left, right = (missing, 0) if self.padding == "left" else (0, missing)
        return encoded._replace(
            ids=np.pad(encoded.ids, (left, right)),
            numbers=np.pad(encoded.numbers, (left, right), constant_values=-1),
            tokens=[""] * left + encoded.tokens + [""] * right,
        )

    def network_input(self, text: str) -> Encoded:
        """What `corpus` hands to the network: the encoded text, unless a network needs more than its tokens."""
        return self.encode(text)

    @functools.cached_property
    def _ignored(self) -> frozenset[str]:
        """The ignored words, normalized again, since a saved model may have used an older normalization."""
        return frozenset(map(normalize, self.ignored))

    def ignoring(self, words: Sequence[str]) -> Self:
        """A copy that also removes these words."""
        return dataclasses.replace(self, ignored=tuple(sorted({*self.ignored, *map(normalize, words)})))

    def corpus(self, texts: Iterable[str], labels: Iterable[int] | None = None) -> "Corpus":
        """Tokenizes many texts."""
        # Imported here, so that reading a table does not load JAX.
        from trader_jax.data.corpus import Corpus, TokenBuffer

        words = TokenBuffer()
        cut = []

        def ids(text: str) -> np.ndarray:
            encoded = self.network_input(text)
            words.add(encoded.numbers)
            cut.append(encoded.truncated)
            return encoded.ids

        corpus = Corpus.from_texts(map(ids, texts), labels)
        return dataclasses.replace(corpus, words=words.finish(), limit=self.max_length, truncated=sum(cut))

    def is_truncated(self, text: str) -> bool:
        return 4 * len(text) > self.max_length and self._encode(text).truncated

    def _known(self, text: str) -> list[tuple[str, bool]]:
        """Each of a text's words, and whether the vocabulary has all its tokens."""
        encoded = self._encode(text)
        unknown = set(encoded.numbers[encoded.ids == self.unknown].tolist())
        return [(word, number not in unknown) for number, word in enumerate(encoded.words)]

    def unknown_words_notes(self, texts: Sequence[str], split: str) -> list[str]:
        """A warning if most of the words in a split's texts are unknown, as in another language. Else nothing."""
        sample = texts[:: 1 + len(texts) // _TEXTS_TO_CHECK]
        words = [(word, known) for text in sample for word, known in self._known(text) if regex.search(r"\w", word)]
        unknown = Counter(word for word, known in words if not known)
        if unknown.total() <= _MAX_UNKNOWN_SHARE * len(words):
            return []
        return [
            f"{unknown.total() / len(words):.0%} of the words in the {split} texts are unknown to the model, such as "
            f"{quoted(word for word, _ in unknown.most_common(5))}, so it can hardly read them. Check their language, "
            "their encoding, and that spaces stand between their words."
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class WordTokenizer(Tokenizer):
    """Splits a text into words and looks them up. Without an `unknown` token, unknown words are dropped.

    Attributes:
        splitter: A key of `SPLITTERS`, which all convert to lower case, or `whitespace`.
        lowercase: Whether the `whitespace` splitter converts to lower case.
        guesses: Whether an unknown word is read as the known word with the nearest spelling.
    """

    splitter: str = "builtin_2"
    lowercase: bool = False
    guesses: bool = False

    @functools.cached_property
    def index(self) -> dict[str, int]:
        return {word: number for number, word in reversed(list(enumerate(self.vocabulary)))}

    @functools.cached_property
    def guess(self) -> Callable[[str], int | None]:
        """Gives the id of the known word that an unknown one probably stands for."""
        return functools.lru_cache(100_000)(functools.partial(nearest_spelling, index=self.index))

    def _split(self, text: str) -> list[str]:
        if self.splitter in SPLITTERS:
            return SPLITTERS[self.splitter](text)
        return (text.lower() if self.lowercase else text).split()

    def _known(self, text: str) -> list[tuple[str, bool]]:
        if self.unknown is not None:
            return super()._known(text)
        return [(word, word in self.index) for word in self._split(text)]

    def _encode(self, text: str) -> Encoded:
        builtin = self.splitter in SPLITTERS
        every = self._split(text)
        if self.unknown is None:
            every = [token for token in every if token in self.index]
        tokens = every[: self.max_length]
        index = self.index
        unknown = self.unknown
        ids = np.array([index.get(token, unknown) for token in tokens], np.int32)
        if self.guesses:
            for place in np.flatnonzero(ids == unknown).tolist():
                ids[place] = self.guess(tokens[place]) or ids[place]
        words = list(tokens)
        starts = np.ones(len(tokens), np.int32)
        # A clitic such as "n't" is a token of its own, but belongs to the word before it.
        if builtin and not CLITICS.isdisjoint(tokens):
            for place in range(len(tokens) - 1, 0, -1):
                if tokens[place] in CLITICS:
                    words[place - 1] += words[place]
                    del words[place]
                    starts[place] = 0
        return Encoded(ids, starts.cumsum(dtype=np.int32) - 1, tokens, words, len(every) > self.max_length)

    def word_ids(self, word: str) -> Int[np.ndarray, " pieces"]:
        return self._encode(word).ids

    def whole_words(self) -> dict[int, str]:
        return {number: word for number, word in enumerate(self.vocabulary) if word and number != self.unknown}


def nearest_spelling(word: str, index: Mapping[str, int]) -> int | None:
    """The id of a known word that is one typo away or is a prefix of `word`. The lowest id wins a tie."""
    if not (_MIN_GUESSED_LENGTH <= len(word) <= _MAX_GUESSED_LENGTH and word.isalpha()):
        return None
    cuts = [(word[:place], word[place:]) for place in range(1, len(word))]
    letters = {*string.ascii_lowercase, *word}
    # Swapped letters; an extra or missing letter; a suffix; a wrong letter.
    likeliest_first = (
        [start + end[1] + end[0] + end[2:] for start, end in cuts[:-1]],
        [start + end[1:] for start, end in cuts] + [start + letter + end for start, end in cuts for letter in letters],
        *([word[:size]] for size in range(len(word) - 2, max(_MIN_GUESSED_LENGTH, len(word) // 2) - 1, -1)),
        [start + letter + end[1:] for start, end in cuts for letter in letters],
    )
    for spellings in likeliest_first:
        if known := [index[spelling] for spelling in spellings if spelling in index]:
            return min(known)
    return None
