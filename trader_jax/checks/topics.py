"""Finds topics that are common among some texts and rare among others.

Both samples are clustered together, by average linkage. The clustering does not know which sample a text is from, so
Fisher's test of each cluster's mix is valid.
"""

import collections
import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

from trader_jax.checks.significance import FALSE_ALARM_RATE
from trader_jax.checks.text_samples import TextSamples
from trader_jax.data.dataset import names_in
from trader_jax.data.location import RowLocation
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.data.words import is_filler
from trader_jax.serial import FLAT

# Two texts of a cluster are on average more alike than this share of all pairs.
COHESION = 0.9
MIN_TEXTS = 5
# A topic is at least so many times as common among the new texts as among the known ones.
MIN_RATIO = 2.0
MAX_TOPICS = 12
WORDS = 4
EXAMPLES = 3


@dataclasses.dataclass(frozen=True)
class TopicExample:
    """A text of a topic, and where the user finds it."""

    text: str
    location: RowLocation = dataclasses.field(metadata=FLAT)


@dataclasses.dataclass(frozen=True)
class Topic:
    """A group of similar texts.

    Attributes:
        words: The words that set it apart, the most telling first.
        texts: How many of the compared new texts it has.
        share: Their share of those.
        known_share: The share of the known texts that it has.
        examples: Its most typical new texts.
        label: The commonest label of its new texts, if they have labels.
    """

    words: tuple[str, ...]
    texts: int
    share: float
    known_share: float
    examples: tuple[TopicExample, ...]
    label: str | None = None


def find_topics(samples: TextSamples) -> list[Topic]:
    """The topics that are clearly more common among the new texts than among the known ones, the largest first."""
    return [_describe(samples, members) for members in enriched_clusters(samples)[:MAX_TOPICS]]


def enriched_clusters(samples: TextSamples) -> list[Int[np.ndarray, " members"]]:
    """The members of each topic, as places in `samples.texts`."""
    is_new = samples.is_new[samples.independent]
    if is_new.sum() < MIN_TEXTS or is_new.all():
        return []
    clusters = _clusters(samples.similarities, samples.independent)
    new = np.bincount(clusters[samples.independent], is_new, clusters.max() + 1)
    sizes = np.bincount(clusters[samples.independent], minlength=len(new))
    tested = np.flatnonzero(sizes >= MIN_TEXTS)
    if not len(tested):
        return []
    p = stats.hypergeom.sf(new[tested] - 1, len(is_new), is_new.sum(), sizes[tested])
    found = tested[stats.false_discovery_control(p) <= FALSE_ALARM_RATE]
    is_enriched = new / is_new.sum() >= MIN_RATIO * (sizes - new) / (~is_new).sum()
    members = [np.flatnonzero(clusters == each) for each in found if is_enriched[each] and new[each] >= MIN_TEXTS]
    return sorted(members, key=lambda rows: -samples.is_new[rows].sum())


def _clusters(
    similarities: Float[np.ndarray, "texts texts"], independent: Bool[np.ndarray, " texts"]
) -> Int[np.ndarray, " texts"]:
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    distances = np.maximum(1 - similarities, 0)
    # A text that is repeated many times would set the cut at zero.
    cut = np.quantile(squareform(distances[np.ix_(independent, independent)], checks=False), 1 - COHESION)
    return hierarchy.fcluster(hierarchy.linkage(squareform(distances, checks=False), "average"), cut, "distance")


def _describe(samples: TextSamples, members: Int[np.ndarray, " members"]) -> Topic:
    new = samples.new
    rows = members[samples.is_new[members]]
    distinct = rows[samples.independent[rows]]
    typical = distinct[np.argsort(-samples.similarities[np.ix_(distinct, rows)].sum(axis=1), kind="stable")]
    examples = [TopicExample(new.texts[row].replace(PAIR_MARK, "\n"), new.location(row)) for row in typical[:EXAMPLES]]
    labels = collections.Counter(name for row in rows for name in names_in(new.labels[row]))
    return Topic(
        words=_telling_words(samples, distinct),
        texts=len(rows),
        share=len(rows) / len(new),
        known_share=(len(members) - len(rows)) / len(samples.known),
        examples=tuple(examples),
        label=labels.most_common(1)[0][0] if labels else None,
    )


def _telling_words(samples: TextSamples, rows: Int[np.ndarray, " members"]) -> tuple[str, ...]:
    """By each word's share of these texts, times the log of how much larger that is than its share of the others."""
    inside = np.isin(np.arange(len(samples.texts)), rows)
    outside = samples.independent & ~inside
    counts = samples.word_counts(inside)
    shares = counts / len(rows)
    other_shares = (samples.word_counts(outside) + 1) / (outside.sum() + 1)
    scores = np.where(counts > 1, shares * np.log(np.maximum(shares / other_shares, 1)), 0)
    words = samples.word_index.words
    ranked = [words[number] for number in np.argsort(-scores, kind="stable")[: (scores > 0).sum()]]
    return tuple([word for word in ranked if not is_filler(word)] or ranked)[:WORDS]
