"""Finds topics that are common among some texts and rare among others.

Both samples are clustered together, by average linkage. The clustering does not know which sample a text is from, so
Fisher's test of each cluster's mix is valid. Benjamini and Hochberg's correction allows for the number of clusters.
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
COHESION = 0.8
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
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    counted = samples.independent
    if (counted & samples.is_new).sum() < MIN_TEXTS or not len(samples.known):
        return []
    distances = np.maximum(1 - samples.similarities, 0)
    merges = hierarchy.linkage(squareform(distances, checks=False), "average")
    # The tree's nodes are the texts, and then the clusters in the order in which they were merged.
    members = [[row] for row in range(len(distances))]
    # Without its copies, since a text that is repeated many times would set the limit at zero.
    limit = np.quantile(squareform(distances[np.ix_(counted, counted)], checks=False), 1 - COHESION)
    children = merges[merges[:, 2] <= limit, :2].astype(int).tolist()
    for left, right in children:
        members.append(members[left] + members[right])
    evidence = _evidence(
        np.array([(counted[rows] & samples.is_new[rows]).sum() for rows in members]),
        np.array([counted[rows].sum() for rows in members]),
        samples.is_new[counted],
    )
    # A cluster replaces the topics inside it if it has more evidence than they have together.
    best: dict[int, list[int]] = {row: [] for row in range(len(distances))}
    for node, (left, right) in enumerate(children, len(distances)):
        inside = best.pop(left) + best.pop(right)
        best[node] = [node] if evidence[node] > evidence[inside].sum() else inside
    found = [np.array(sorted(members[node])) for nodes in best.values() for node in nodes]
    return sorted(found, key=lambda rows: -samples.is_new[rows].sum())


def _evidence(
    new: Int[np.ndarray, " clusters"], sizes: Int[np.ndarray, " clusters"], is_new: Bool[np.ndarray, " texts"]
) -> Float[np.ndarray, " clusters"]:
    """The log of how far each cluster's p-value is below the false alarm rate, or 0 if it is no topic."""
    evidence = np.zeros(len(sizes))
    tested = np.flatnonzero(sizes >= MIN_TEXTS)
    new = new[tested]
    known = sizes[tested] - new
    p = stats.hypergeom.sf(new - 1, len(is_new), is_new.sum(), new + known).clip(1e-300, 1)
    is_topic = (new >= MIN_TEXTS) & (new / is_new.sum() >= MIN_RATIO * known / (~is_new).sum())
    is_topic &= stats.false_discovery_control(p) <= FALSE_ALARM_RATE
    evidence[tested[is_topic]] = np.log(FALSE_ALARM_RATE / p[is_topic])
    return evidence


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
