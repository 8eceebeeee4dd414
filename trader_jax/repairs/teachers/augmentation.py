"""Synthetic texts for a teacher to label, made from real ones by cropping, dropping, splicing or replacing words."""

from collections.abc import Mapping, Sequence

import numpy as np

from trader_jax.data.spans import word_spans
from trader_jax.data.tokenizer import PAIR_MARK

# The most words in a synthetic text. Short texts teach a student more for each second of the teacher's time.
MAX_WORDS = 48


def synthetic_texts(
    texts: Sequence[str], count: int, random: np.random.Generator, neighbours: Mapping[str, Sequence[str]]
) -> list[str]:
    """Gives `count` new texts. Some words are replaced by `neighbours`, which brings in words that no text has."""

    def random_crop(words: list[str], min_share: float) -> list[str]:
        size = min(int(np.ceil(len(words) * random.uniform(min_share, 1))), MAX_WORDS)
        start = random.integers(len(words) - size + 1)
        return words[start : start + size]

    def maybe_replaced(word: str) -> str:
        others = neighbours.get(word.strip().lower())
        return f"{random.choice(others)} " if others and random.random() < 0.35 else word

    def edited(first: str, other: str) -> str:
        words = _words_with_spaces(first)
        kind = ("crop", "drop", "splice", "replace")[random.integers(4)]
        if kind == "crop":
            words = random_crop(words, 0.1)
        elif kind == "drop":
            words = [word for word in random_crop(words, 0.7) if random.random() > 0.3]
        elif kind == "splice":
            words = [
                *random_crop(words, 0.2)[: MAX_WORDS // 2],
                " ",
                *random_crop(_words_with_spaces(other), 0.2)[: MAX_WORDS // 2],
            ]
        else:
            words = list(map(maybe_replaced, random_crop(words, 0.5)))
        return "".join(words).strip()

    pairs = random.integers(len(texts), size=(count, 2)).tolist()
    return [
        PAIR_MARK.join(edited(part, texts[other].split(PAIR_MARK)[0]) for part in texts[first].split(PAIR_MARK))
        for first, other in pairs
    ]


def _words_with_spaces(text: str) -> list[str]:
    """The words, each with the space that follows it."""
    starts = [start for start, _ in word_spans(text)]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=False)]
