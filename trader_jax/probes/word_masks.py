"""Boolean masks over the words of a text, and the edited texts that they stand for."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.models.model import Classified
from trader_jax.probes.driver import Search

WordMask = Bool[np.ndarray, " words"]
WordMasks = Bool[np.ndarray, "masks words"]
# Gives a number for each mask. It is a search (see `driver.py`), so it is called with `yield from`.
MaskScorer = Callable[[WordMasks], Search[Float[np.ndarray, " masks"]]]

# The log-odds that stand for a probability of exactly 1: about those of the largest double below 1.
MAX_LOG_ODDS = 34.5


def mask_of(positions: Sequence[int] | np.ndarray, words: int) -> WordMask:
    """A mask that is True at these positions."""
    mask = np.zeros(words, bool)
    mask[np.asarray(positions, int)] = True
    return mask


def masks_of(sets: Sequence[Sequence[int] | np.ndarray] | np.ndarray, words: int) -> WordMasks:
    """A mask for each set of positions."""
    masks = np.zeros((len(sets), words), bool)
    for mask, positions in zip(masks, sets, strict=True):
        mask[np.asarray(positions, int)] = True
    return masks


def leave_one_out(keep: WordMask) -> WordMasks:
    """For each word in `keep`, the same mask without that word."""
    return keep & (np.arange(len(keep)) != np.flatnonzero(keep)[:, None])


def clip_infinite(log_odds: Float[np.ndarray, " texts"]) -> Float[np.ndarray, " texts"]:
    """Makes infinite log-odds as large as the largest finite one, and at least `MAX_LOG_ODDS`."""
    limit = np.abs(log_odds[np.isfinite(log_odds)]).max(initial=MAX_LOG_ODDS)
    return log_odds.clip(-limit, limit)


class EditedText:
    """Classifies versions of one text in which words are deleted, or become `replacement`. It caches the outputs."""

    def __init__(self, text: str, replacement: str | None = None):
        self.text = text
        self.replacement = replacement
        self.words = [text[start:end] for start, end in word_spans(text)]
        self._row_of_mask: dict[bytes, int] = {}
        self._outputs: list[Classified] = []

    def classify(self, keep: WordMasks) -> Search[Classified]:
        """The model's output for the text under each mask, which is True for the words that stay."""
        keys = [mask.tobytes() for mask in np.packbits(keep, axis=1)]
        new = {key: mask for key, mask in zip(keys, keep, strict=True) if key not in self._row_of_mask}
        if new:
            outputs = yield [rewrite(self.text, mask, self.replacement) for mask in new.values()]
            self._row_of_mask.update(zip(new, itertools.count(len(self._row_of_mask))))
            self._outputs = [Classified.concatenate([*self._outputs, outputs])]
        return self._outputs[0].take(np.array([self._row_of_mask[key] for key in keys], int))
