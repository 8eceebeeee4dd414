"""A user's `encode` as a function from texts to rows of ids. What it does is found out from sample texts."""

import contextlib
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, brief
from trader_jax.models.wrap.failures import CannotAdapt, UserCodeFailed, user_code
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.inputs.layout import InputLayout, infer_layout, same_arguments

TEXTS_PER_CALL = 256
_NONSENSE_WORD = "qzxjvk"
_SENTENCE = (
    f"This is a good film , {_NONSENSE_WORD} and I like it . We do not like 2 of the 10 bad parts , and it is good"
)
# A vocabulary of nearly any language has one of these.
_COMMON_WORDS = "good the de la die und que i na yang ve ni và и в και في و של है और ที่ 的 の 이 a o e 1 2 ."


@dataclasses.dataclass(frozen=True, eq=False)
class UserEncoder:
    """Calls `encode`, and takes the padding off.

    Attributes:
        word: A word that it knows.
        suffix: Turns a single text into a pair, for an `encode` that takes only pairs.
        batched: Whether a text gets the same ids, in the same row, in any batch.
        specials: The tokens that it adds to every text.
    """

    encode: Encode
    layout: InputLayout
    word: str
    suffix: str = ""
    batched: bool = False
    specials: frozenset[int] = frozenset()

    def rows(self, texts: Sequence[str]) -> list[np.ndarray]:
        size = TEXTS_PER_CALL if self.batched else 1
        batches = (list(texts[start : start + size]) for start in range(0, len(texts), size))
        return [row for batch in batches for row in self.layout.rows(self.encode(batch))]

    def fragments(self, fragments: Sequence[str]) -> list[tuple[int, ...]]:
        """The tokens of each word by itself. One that `encode` refuses has none."""
        try:
            rows = self.rows([fragment + self.suffix for fragment in fragments])
        except CannotAdapt:  # It may refuse a text with nothing left in it.
            if len(fragments) == 1:
                return [()]
            return [self.fragments([fragment])[0] for fragment in fragments]
        return [tuple(token for token in row.tolist() if token not in self.specials) for row in rows]


def sample_texts(encode: Encode) -> list[str]:
    """Four texts of words that `encode` knows, and one that it does not. They are pairs if it takes nothing else.

    The longest comes first, as `enforce_sorted` wants, and twice, which shows whether a network sorts its rows again.
    The last is one word.
    """
    suffix = _pair_suffix(encode)
    known = (word for word in _COMMON_WORDS.split() if _is_in_vocabulary(encode, word, suffix))
    word = next(known, "good")
    words = _SENTENCE.split()
    if word != "good":
        others = itertools.cycle([word, *known])
        words = [each if each == _NONSENSE_WORD else next(others) for each in words]
    texts = [" ".join(words), " ".join(words), " ".join(words[:10]), word]
    second_text = suffix + word if suffix else ""
    return [text + second_text for text in texts]


def _pair_suffix(encode: Encode) -> str:
    """`PAIR_MARK` if `encode` takes pairs only, and else the empty string."""
    try:
        encode([_SENTENCE])
    except Exception as error:  # The user's code may raise anything.
        with contextlib.suppress(Exception):
            encode([_SENTENCE + PAIR_MARK + _SENTENCE])
            return PAIR_MARK
        raise UserError(
            f"encode raised {type(error).__name__}: {brief(error)}. It must take a list of any texts, with "
            "unknown words too, and return the model's arguments: a tensor, a tuple or a dict."
        ) from error
    return ""


def _is_in_vocabulary(encode: Encode, word: str, suffix: str) -> bool:
    """Whether the word is encoded otherwise than an unknown one. `encode` may raise for an unknown word."""
    try:
        encoded = encode([word + suffix])
    except Exception:
        return False
    try:
        return not same_arguments(encoded, encode([_NONSENSE_WORD + suffix]))
    except Exception:
        return True


def _call_encode(encode: Encode, texts: list[str]) -> Any:
    with user_code("encode"):
        return encode(texts)


def infer_encoder(encode: Encode, samples: list[str]) -> UserEncoder:
    """Finds out how `encode` pads, what it adds to a text, and whether it can be given many texts at once."""
    encode = functools.partial(_call_encode, encode)
    word, suffix, _ = samples[-1].partition(PAIR_MARK)
    others = [encode(samples[:1]), encode([" ".join([word] * 600) + suffix])]
    with contextlib.suppress(UserCodeFailed):  # It need not take pairs.
        others.append(encode([f"{word} {word} {word}{PAIR_MARK}{word} {word}"]))
    encoder = UserEncoder(encode, infer_layout(encode(samples), encode(samples[-1:]), others), word, suffix)
    texts = [text + suffix for text in (word, f"{word} {word}", f"{_NONSENSE_WORD} {word} {_NONSENSE_WORD}")] + samples[
        ::-1
    ]
    alone = encoder.rows(texts)
    # A token that occurs as often for one word as for two is a special token.
    once = Counter(alone[0].tolist())
    twice = Counter(alone[1].tolist())
    specials = frozenset(token for token in once if once[token] == twice[token])
    together = encoder.layout.rows(encode(texts))
    return dataclasses.replace(encoder, specials=specials, batched=all(map(np.array_equal, alone, together)))
