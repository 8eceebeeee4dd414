"""Compares a model with the user's own framework on a few of the user's texts."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.wrap.failures import UserCodeFailed

Probabilities = Callable[[list[str]], Float[np.ndarray, "texts labels"]]
# Kinds of text on which two implementations tend to differ.
_EDGE_CASES = {
    "pair": re.compile(PAIR_MARK),
    "separator": re.compile(r"\[SEP\]|</s>"),
    "markup": re.compile(r"[<\[]\S{1,20}[>\]]"),
    "not ASCII": re.compile(r"[^\x00-\x7f]"),
    "digit": re.compile(r"\d"),
    "capitals": re.compile(r"[A-Z]{2}"),
    "odd spaces": re.compile(r"\s\s|[\t\n]"),
}
_EVENLY_SPACED = 3


def sample_of(texts: Sequence[str]) -> list[str]:
    """At most twelve texts: the shortest, the longest, the first of each edge case, and some evenly spaced."""
    texts = list(texts)
    if not texts:
        return []
    sample = [min(texts, key=len), max(texts, key=len)]
    for pattern in _EDGE_CASES.values():
        sample.append(next(filter(pattern.search, texts), sample[0]))
    sample += [texts[index] for index in np.linspace(0, len(texts) - 1, _EVENLY_SPACED, dtype=int)]
    return list(dict.fromkeys(sample))


def difference(candidate: Probabilities, reference: Probabilities, texts: list[str], tolerance: float) -> str | None:
    """How two models differ on these texts, as the end of a sentence. None if they agree.

    Each text is given to `reference` by itself, so that padding plays no part. One that it rejects is skipped.
    """
    rows = {text: _reference_row(reference, text) for text in texts}
    expected = {text: row for text, row in rows.items() if row is not None}
    if not expected:
        return None
    try:
        answers = candidate(list(expected))
    except UserError as error:
        return f"it failed on a text that its own framework takes ({error})"
    for (text, row), answer in zip(expected.items(), answers, strict=True):
        if not np.allclose(answer, row, rtol=tolerance, atol=tolerance):
            return f"its answer for {text[:60]!r} was {np.abs(answer - row).max():.2g} away from its own framework's"
    return None


def _reference_row(reference: Probabilities, text: str) -> Float[np.ndarray, " labels"] | None:
    # A network that squeezes its output may fail on a batch of one.
    for batch in ([text], [text, text]):
        try:
            row = reference(batch)[0]
        except UserCodeFailed:
            continue
        return row if np.isfinite(row).all() else None
    return None
