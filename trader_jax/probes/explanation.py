"""Why a model gave one answer: each word's weight, the words that keep the answer, and those that flip it.

All three come from deleting words from the text itself, so they mean the same for every model and can be checked.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import maximum_filter1d

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.models.model import Classified, Model
from trader_jax.probes import smallest, weights
from trader_jax.probes.asking import EditedText, Masks, Search, counted, finite, marking
from trader_jax.probes.noise import DRAWS
from trader_jax.probes.reading import MOST_WORDS, Words, find_words_read, most_telling

# For a model that answers at random, a subset or a flip has to work in this share of the draws.
RELIABLE = 0.75


@dataclasses.dataclass(frozen=True)
class Claim:
    """What is explained: that the model gives a class or label or, if that is not `present`, that it does not."""

    label: int
    present: bool = True

    @classmethod
    def of(cls, answer: Classified, label: int | None) -> "Claim":
        """Of several labels, the likeliest that was given is explained, unless `label` names another."""
        label = int(answer.top_labels()[0]) if label is None else label
        return cls(label, bool(answer.gives(label)[0]))

    def holds(self, answers: Classified) -> Bool[np.ndarray, " texts"]:
        return answers.gives(self.label) == self.present

    def odds(self, answers: Classified) -> Float[np.ndarray, " texts"]:
        return answers.log_odds(self.label) * (1 if self.present else -1)

    def margin(self, answers: Classified) -> Float[np.ndarray, " texts"]:
        """Above zero where the claim holds, and below where it does not. It rises with the claim's probability."""
        own = answers.probabilities[:, self.label]
        if answers.multi_label:
            lead = (2 * own - 1) * (1 if self.present else -1)
        else:
            lead = own - np.delete(answers.probabilities, self.label, axis=1).max(axis=1)
        return lead + np.where(self.holds(answers), 2, -2)


@dataclasses.dataclass(frozen=True, eq=False)
class Edit:
    """Some words of a text, the text with only those or without them, and the model's answer for that."""

    positions: tuple[int, ...]
    text: str
    answer: Classified


@dataclasses.dataclass(frozen=True, eq=False)
class Reasons:
    """What was found for one text.

    Attributes:
        answer: The model's answer for the whole text.
        claim: The part of that answer that is explained.
        weights: What each word adds to the log-odds of the claim. Zero for words that were not `examined`.
        read: The words that the model reads.
        examined: Those words, or the `MOST_WORDS` most telling of them.
        subset: The fewest words that alone keep the claim, if any were found.
        flip: The fewest words whose deletion ends it, if any were found.
        passes: How many texts the model was asked about.
    """

    answer: Classified
    claim: Claim
    weights: Float[np.ndarray, " words"]
    read: Words
    examined: Words
    subset: Edit | None = None
    flip: Edit | None = None
    passes: int = 0


def expected_passes(text: str) -> int:
    words = min(len(word_spans(text)), MOST_WORDS)
    return weights.expected_passes(words) + 2 * (words + smallest.EXPECTED_PASSES)


def find_reasons(model: Model, text: str, label: int | None, seed: int, is_random: bool = False) -> Search[Reasons]:
    """A search for `run_searches`. Its result depends on the text and the seed, and not on the texts beside it.

    For a model that `is_random`, the search has to be run on `model.resample`.
    """
    reasons, passes = yield from counted(_find_reasons(model, text, label, np.random.default_rng(seed), is_random))
    return dataclasses.replace(reasons, passes=passes)


def _find_reasons(
    model: Model, text: str, label: int | None, random: np.random.Generator, is_random: bool
) -> Search[Reasons]:
    answer = yield [text]
    claim = Claim.of(answer, label)
    read = yield from find_words_read(model, text)

    def strength(answers: Classified) -> Float[np.ndarray, " texts"]:
        odds = finite(claim.odds(answers))
        return np.abs(odds - np.median(odds))

    examined = yield from most_telling(text, read, strength)
    reasons = Reasons(answer, claim, np.zeros(len(read)), read, examined)
    if not examined.any():
        return reasons
    return (yield from (_reliable_reasons if is_random else _exact_reasons)(text, reasons, random))


def _exact_reasons(text: str, start: Reasons, random: np.random.Generator) -> Search[Reasons]:
    claim = start.claim
    examined = start.examined
    count = int(examined.sum())
    # Words that were cut off move up as others go. A flip is of the real text, so it is sought with those that can.
    context = examined | (~start.read & maximum_filter1d(examined, 4 * count + 1))
    edited = EditedText(rewrite(text, context))

    def ask(masks: Masks, others: bool) -> Search[Classified]:
        spread = np.full((len(masks), len(edited.words)), others)
        spread[:, examined[context]] = masks
        return (yield from edited.ask(spread))

    def odds(kept: Masks) -> Search[np.ndarray]:
        return claim.odds((yield from ask(kept, others=False)))

    def keeps(kept: Masks) -> Search[np.ndarray]:
        return claim.margin((yield from ask(kept, others=False)))

    def flips(deleted: Masks) -> Search[np.ndarray]:
        return -claim.margin((yield from ask(~deleted, others=True)))

    def edit(chosen: Words | None, deleted: bool) -> Search[Edit | None]:
        if chosen is None:
            return None
        places = np.flatnonzero(examined)[chosen]
        new = rewrite(text, marking([places], len(examined))[0] ^ deleted)
        answer = yield [new]
        return Edit(tuple(places.tolist()), new, answer) if claim.holds(answer)[0] != deleted else None

    found = yield from weights.word_weights(odds, count, random)
    ranking = np.argsort(-found, kind="stable")
    subset = yield from edit((yield from smallest.smallest_set(keeps, ranking)), deleted=False)
    flip = yield from edit((yield from smallest.smallest_set(flips, ranking)), deleted=True)
    return dataclasses.replace(start, weights=_spread(found, examined), subset=subset, flip=flip)


def _reliable_reasons(text: str, start: Reasons, random: np.random.Generator) -> Search[Reasons]:
    """For a model that answers at random. A search for the best set would find a lucky draw, so there is none."""
    claim = start.claim
    shortened = rewrite(text, start.examined)

    def odds(kept: Masks) -> Search[np.ndarray]:
        return claim.odds((yield [rewrite(shortened, mask) for mask in kept]))

    found = yield from weights.significant_weights(odds, int(start.examined.sum()), random)
    found = _spread(found, start.examined)
    ranking = np.argsort(-found, kind="stable")[: min((found > 0).sum(), weights.ORDERED)]

    def top_words(deleted: bool) -> Search[Edit | None]:
        for size in range(1, len(ranking) + 1):
            new = rewrite(text, marking([ranking[:size]], len(found))[0] ^ deleted)
            answers = yield [new] * DRAWS
            works = claim.holds(answers) != deleted
            if works.mean() >= RELIABLE:
                return Edit(tuple(sorted(ranking[:size].tolist())), new, answers.take([int(works.argmax())]))
        return None

    subset = yield from top_words(deleted=False)
    flip = yield from top_words(deleted=True)
    return dataclasses.replace(start, weights=found, subset=subset, flip=flip)


def _spread(values: Float[np.ndarray, " some"], chosen: Words) -> Float[np.ndarray, " words"]:
    spread = np.zeros(len(chosen))
    spread[chosen] = values
    return spread
