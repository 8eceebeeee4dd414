"""For `shortcut`: the words are moved to random training texts, so that they no longer predict any class."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.editing import InsertionPoint, insert_words, remove_phrases
from trader_jax.checks.rows import one_hot
from trader_jax.checks.word_index import WordIndex, words_of
from trader_jax.errors import quoted
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs

MAX_ITEMS = 12
# At least half of the texts go without the words, so that the model also learns to do without them.
MAX_SHARE = 0.5


@REMEDIES.register("shortcut")
def spread_over_classes(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    random = target.checked.random()
    has_label = one_hot(target.checked.model, inputs.targets)
    index = WordIndex(inputs.texts)
    # An item is a phrase, or several that only act together, as in "garden + violin".
    items = [item.split(" + ") for item in target.cause.items[:MAX_ITEMS]]
    shares = [_largest_share(index.containing(*_phrases(item)), has_label) for item in items]
    if not any(shares):
        raise RemedyNotApplicable("No training text has these words.")
    texts = inputs.texts
    control = inputs.texts
    edited_validation = target.checked.held_out.data.texts
    for item, share in zip(items, shares, strict=True):
        others = [" ".join(index.control_words(word, 1, random)[0] for word in phrase) for phrase in _phrases(item)]
        texts = _spread(texts, item, share, random)
        edited_validation = _spread(edited_validation, item, share, random)
        control = _spread(control, others, share, random)
    return Proposal(
        f"Training moves {quoted(target.cause.items, 3)} to random texts of every class.",
        dataclasses.replace(inputs, texts=texts),
        "Random words as common are moved.",
        dataclasses.replace(inputs, texts=control),
        edited_validation,
    )


def _phrases(item: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(words_of(written)) for written in item]


def _largest_share(has_words: Bool[np.ndarray, " rows"], has_label: Bool[np.ndarray, "rows labels"]) -> float:
    """The share of texts that contain the words, in the class where that is highest."""
    shares = has_label[has_words].sum(axis=0) / np.maximum(has_label.sum(axis=0), 1)
    return min(float(shares.max()), MAX_SHARE)


def _spread(texts: Sequence[str], item: Sequence[str], share: float, random: np.random.Generator) -> list[str]:
    """Takes the words out of the texts that have them, and puts them into a share of all."""
    phrases = _phrases(item)
    changed = []
    for text, has_words in zip(texts, WordIndex(texts).containing(*phrases), strict=True):
        text = remove_phrases(text, phrases) if has_words else text
        # A tag or a signature stands at an edge, which a model may notice.
        place = InsertionPoint(spot=("start", "end", "anywhere", "anywhere")[random.integers(4)])
        if random.random() < share:
            for written in item:
                text = insert_words(text, written, place, random)
        changed.append(text)
    return changed
