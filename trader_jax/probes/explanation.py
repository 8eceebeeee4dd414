"""Why a model gave one answer: each word's weight, the words that keep the answer, and those that flip it.

All three come from deleting words from the text itself, so they mean the same for every model and can be checked.
"""

import bisect
import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Model
from trader_jax.probes import smallest, weights
from trader_jax.probes.asking import EditedText, Masks, Probabilities, Search, log_odds

# Later words of a longer text stay in it, and get no weight.
MOST_WORDS = 1000


@dataclasses.dataclass(frozen=True)
class Claim:
    """What is explained: that a class is the likeliest or, with a `threshold`, that a label is `present` or is not."""

    label: int
    threshold: float | None = None
    present: bool = True

    @classmethod
    def of(cls, answer: Float[np.ndarray, " labels"], thresholds: tuple[float, ...], label: int | None) -> "Claim":
        """Of several labels, the likeliest that counts is explained, unless `label` names another."""
        if not thresholds:
            return cls(int(answer.argmax()))
        present = answer >= thresholds
        label = int((answer + present).argmax()) if label is None else label
        return cls(label, thresholds[label], bool(present[label]))

    def odds(self, answers: Probabilities) -> Float[np.ndarray, " texts"]:
        return log_odds(answers, self.label, self.threshold is not None) * (1 if self.present else -1)

    def margin(self, answers: Probabilities) -> Float[np.ndarray, " texts"]:
        """Above zero where the claim holds, and below where it does not. Ties fall as they do in a prediction."""
        own = answers[:, self.label]
        if self.threshold is None:
            gap, holds = own - np.delete(answers, self.label, axis=1).max(axis=1), answers.argmax(axis=1) == self.label
        else:
            gap, holds = own - self.threshold, (own >= self.threshold) == self.present
        return np.where(holds, 1, -1) * (np.abs(gap) + 1e-12)


@dataclasses.dataclass(frozen=True, eq=False)
class Edit:
    """Some words of a text, the text with only those or without them, and the model's probabilities for that."""

    positions: tuple[int, ...]
    text: str
    probabilities: Float[np.ndarray, " labels"]


@dataclasses.dataclass(frozen=True, eq=False)
class Reasons:
    """What was found for one text.

    Attributes:
        probabilities: The model's answer for the whole text.
        claim: The part of that answer that is explained.
        weights: What each word adds to the log-odds of the claim. Zero for words that were not `examined`.
        examined: The words that the model reads, up to `MOST_WORDS`.
        subset: The fewest words that alone keep the claim. None for a text without words.
        flip: The fewest words whose deletion ends it, if any were found.
        passes: How many texts the model was asked about.
    """

    probabilities: Float[np.ndarray, " labels"]
    claim: Claim
    weights: Float[np.ndarray, " words"]
    examined: Bool[np.ndarray, " words"]
    subset: Edit | None
    flip: Edit | None
    passes: int


def expected_passes(text: str) -> int:
    words = min(len(word_spans(text)), MOST_WORDS)
    return weights.expected_passes(words) + 2 * (words + smallest.EXPECTED_PASSES)


def words_read(model: Model, text: str) -> Bool[np.ndarray, " words"]:
    """False for the words at the end of a text, or of each part of a pair, that the model cuts off."""
    starts = [start for start, _ in word_spans(text)]
    parts, read = np.array([text.count(PAIR_MARK, 0, start) for start in starts]), np.ones(len(starts), bool)
    seen = model.words(text)
    for part in np.unique(parts):
        places = np.flatnonzero(parts == part)

        def is_enough(count: int, places: np.ndarray = places) -> bool:
            return model.words(rewrite(text, read & ~np.isin(np.arange(len(read)), places[count:]))) == seen

        if is_enough(len(places) - 1):
            read[places[bisect.bisect_left(range(len(places)), True, key=is_enough) :]] = False
    return read


def find_reasons(model: Model, text: str, label: int | None, seed: int) -> Search[Reasons]:
    """A search for `run_searches`. Its result depends on the text and the seed, and not on the texts beside it."""
    edited, read = EditedText(text), words_read(model, text)
    examined = read & (read.cumsum() <= MOST_WORDS)
    (answer,) = yield from edited.ask(np.ones((1, len(read)), bool))
    claim, all_weights = Claim.of(answer, model.thresholds, label), np.zeros(len(read))
    if not examined.any():
        return Reasons(answer, claim, all_weights, examined, None, None, edited.passes)

    def spread(masks: Masks, others: np.ndarray) -> Masks:
        whole = np.tile(others, (len(masks), 1))
        whole[:, examined] = masks
        return whole

    # Words that were cut off would move up as others go. They stay out, but for the flip, which is of the real text.
    def odds(kept: Masks) -> Search[np.ndarray]:
        return claim.odds((yield from edited.ask(spread(kept, read))))

    def keeps(kept: Masks) -> Search[np.ndarray]:
        return claim.margin((yield from edited.ask(spread(kept, np.zeros_like(read)))))

    def flips(deleted: Masks) -> Search[np.ndarray]:
        return -claim.margin((yield from edited.ask(spread(~deleted, np.ones_like(read)))))

    def edit(chosen: np.ndarray | None, deleted: bool) -> Search[Edit | None]:
        if chosen is None:
            return None
        marked = spread(chosen[None], np.zeros_like(read))
        answers = yield from edited.ask(marked ^ deleted)
        return Edit(tuple(np.flatnonzero(marked).tolist()), rewrite(text, marked[0] ^ deleted), answers[0])

    all_weights[examined] = yield from weights.word_weights(odds, int(examined.sum()), np.random.default_rng(seed))
    ranking = np.argsort(-all_weights[examined], kind="stable")
    subset = yield from edit((yield from smallest.smallest_set(keeps, ranking)), deleted=False)
    flip = yield from edit((yield from smallest.smallest_set(flips, ranking)), deleted=True)
    return Reasons(answer, claim, all_weights, examined, subset, flip, edited.passes)
