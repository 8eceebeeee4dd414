"""Two samples of texts side by side, for finding how new texts differ from known ones."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int

from trader_jax.checks.word_index import WordIndex
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import connected, resampler_of
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.reference.features import text_features
from trader_jax.reference.similarity import cosine_similarities
from trader_jax.stats.resampling import Resampler

# The most texts of each sample whose similarities are computed. Time and memory grow with its square.
MAX_COMPARED = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class TextSamples:
    """The `new` texts and then the `known` ones. No statistic of their features depends on which a text is.

    Attributes:
        new: The texts in question, such as live or declined ones.
        known: Those that they are compared with, usually training rows.
        encoder: Lets similarity go by meaning too.
    """

    new: Dataset
    known: Dataset
    encoder: FrozenEncoder | None = None

    @functools.cached_property
    def texts(self) -> list[str]:
        return [*self.new.texts, *self.known.texts]

    @functools.cached_property
    def is_new(self) -> Bool[np.ndarray, " texts"]:
        return np.arange(len(self.texts)) < len(self.new)

    @functools.cached_property
    def resampler(self) -> Resampler:
        """Copies of a text are in one group, whichever sample they are in."""
        groups = np.concatenate([resampler_of(self.new).groups, len(self.new) + resampler_of(self.known).groups])
        fingerprints = np.concatenate([self.new.fingerprints, self.known.fingerprints])
        return Resampler(connected(np.column_stack([fingerprints, groups.astype(np.uint64) + np.uint64(1)])))

    @functools.cached_property
    def independent(self) -> Bool[np.ndarray, " texts"]:
        """Marks one text of each group in each sample. Significance tests count only these."""
        marked = np.zeros(len(self.texts), bool)
        marked[np.unique(2 * self.resampler.groups + self.is_new, return_index=True)[1]] = True
        return marked

    @functools.cached_property
    def word_index(self) -> WordIndex:
        return WordIndex(self.texts)

    @functools.cached_property
    def similarities(self) -> Float[np.ndarray, "texts texts"]:
        return cosine_similarities(text_features(self.texts, self.encoder), np.arange(len(self.texts)))

    def word_counts(self, marked: Bool[np.ndarray, " texts"]) -> Int[np.ndarray, " words"]:
        """How many of the marked texts have each word of `word_index`."""
        return marked.astype(np.int32) @ self.word_index.presence
