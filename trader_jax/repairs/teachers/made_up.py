"""Texts for a teacher to label: crops, thinned copies, splices and rewordings of the real ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from trader_jax.data.spans import word_spans
from trader_jax.data.tokenizer import PAIR_MARK

# A made-up text has at most so many words. Short ones teach more for the teacher's time.
LONGEST = 48


def made_up_texts(
    texts: Sequence[str], count: int, random: np.random.Generator, neighbours: Mapping[str, Sequence[str]]
) -> list[str]:
    """Gives `count` new texts. Some words give way to their `neighbours`, which brings in words that no text has."""

    def run_of(words: list[str], least: float) -> list[str]:
        size = min(int(np.ceil(len(words) * random.uniform(least, 1))), LONGEST)
        first = random.integers(len(words) - size + 1)
        return words[first : first + size]

    def reworded(word: str) -> str:
        others = neighbours.get(word.strip().lower())
        return f"{random.choice(others)} " if others and random.random() < 0.35 else word

    def edited(own: str, other: str) -> str:
        words, kind = _pieces(own), random.integers(4)
        if kind == 0:
            words = run_of(words, 0.1)
        elif kind == 1:
            words = [word for word in run_of(words, 0.7) if random.random() > 0.3]
        elif kind == 2:
            words = [*run_of(words, 0.2)[: LONGEST // 2], " ", *run_of(_pieces(other), 0.2)[: LONGEST // 2]]
        else:
            words = list(map(reworded, run_of(words, 0.5)))
        return "".join(words).strip()

    pairs = random.integers(len(texts), size=(count, 2)).tolist()
    return [
        PAIR_MARK.join(edited(part, texts[other].split(PAIR_MARK)[0]) for part in texts[own].split(PAIR_MARK))
        for own, other in pairs
    ]


def _pieces(text: str) -> list[str]:
    """The words, each with the space that follows it."""
    starts = [start for start, _ in word_spans(text)]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=False)]
