"""Cuts an error's text at the words that have a weight, so that the page can colour them."""

from collections.abc import Iterator

from trader_jax.checks.error_words import parse_word_weights
from trader_jax.data.spans import word_spans
from trader_jax.report.explanations import Piece


def weighted_pieces(text: str, cell: str | None) -> Iterator[Piece]:
    """The whole text, in pieces. `cell` is its `word_weights` in `errors.csv`.

    Example:
        >>> [(piece.text, piece.strength) for piece in weighted_pieces("no, not good", "no (+2.00), good (-1.00)")]
        [('', 0.0), ('no', 1.0), (', not ', 0.0), ('good', -0.5), ('', 0.0)]
    """
    weights = parse_word_weights(cell or "")
    largest = max(map(abs, weights.values()), default=0.0)
    spans = word_spans(text) if weights else []
    word_ends = {end for _, end in spans}
    done = 0
    for start, _ in spans:
        for words, weight in weights.items():
            if start >= done and text.startswith(words, start) and start + len(words) in word_ends:
                yield Piece(text[done:start])
                yield Piece(words, weight, weight / largest)
                done = start + len(words)
    yield Piece(text[done:])
