"""For `shortcut`: the training rows are changed so that the words no longer predict any class."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.editing import InsertionPoint, insert_words, remove_phrases
from trader_jax.checks.rows import one_hot
from trader_jax.checks.shortcuts.group_names import GROUP_NAMES
from trader_jax.checks.word_index import WordIndex, words_of
from trader_jax.errors import quoted
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs
from trader_jax.repairs.remedies.weights import repeat_rows

MAX_ITEMS = 12
# At least half of the texts go without the words, so that the model also learns to do without them.
MAX_SHARE = 0.5
# Beyond this, a model would learn the few repeated rows by heart.
MAX_NAME_REPEATS = 5


@REMEDIES.register("shortcut")
def break_shortcut(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    if set(target.cause.items) <= set(GROUP_NAMES):
        return _balance_names(inputs, target)
    return _spread_over_classes(inputs, target)


def _balance_names(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    """A group's name is part of what a text says, so it stays. Texts with one get the classes' usual shares."""
    names = target.cause.items
    has_label = one_hot(target.checked.model, inputs.targets)
    has_name = WordIndex(inputs.texts).containing_any(names)
    if not has_name.any():
        raise RemedyNotApplicable("No training text has these words.")
    lift = np.maximum(has_label[has_name].mean(axis=0), 1e-9) / np.maximum(has_label.mean(axis=0), 1e-9)
    wanted = np.max(has_label * (lift.max() / lift), axis=1, initial=1)
    repeats = np.where(has_name, np.minimum(wanted, MAX_NAME_REPEATS), 1)
    proposal = repeat_rows(inputs, target, repeats, "that name a group and have another class")

    # Texts that name a group already stay as they are, so a model that stops finding hate in them does not pass.
    random = target.checked.random()
    held_out = target.checked.held_out
    texts = [
        text if is_named else insert_words(text, random.choice(names), InsertionPoint(), random)
        for text, is_named in zip(held_out.data.texts, held_out.word_index.containing_any(names), strict=True)
    ]
    return dataclasses.replace(proposal, provoking=target.edited_validation(texts))


def _spread_over_classes(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    """Moves the words to random training texts."""
    random = target.checked.random()
    has_label = one_hot(target.checked.model, inputs.targets)
    index = WordIndex(inputs.texts)
    items = target.cause.items[:MAX_ITEMS]
    shares = [_largest_share(index.containing(tuple(words_of(item))), has_label) for item in items]
    if not any(shares):
        raise RemedyNotApplicable("No training text has these words.")
    texts = inputs.texts
    control = inputs.texts
    edited_validation = target.checked.held_out.data.texts
    for item, share in zip(items, shares, strict=True):
        others = " ".join(index.control_words(word, 1, random)[0] for word in words_of(item))
        texts = _spread(texts, item, share, random)
        edited_validation = _spread(edited_validation, item, share, random)
        control = _spread(control, others, share, random)
    return Proposal(
        f"Training moves {quoted(target.cause.items, 3)} to random texts of every class.",
        dataclasses.replace(inputs, texts=texts),
        "Random words as common are moved.",
        dataclasses.replace(inputs, texts=control),
        target.edited_validation(edited_validation),
    )


def _largest_share(has_words: Bool[np.ndarray, " rows"], has_label: Bool[np.ndarray, "rows labels"]) -> float:
    """The share of texts that contain the words, in the class where that is highest."""
    shares = has_label[has_words].sum(axis=0) / np.maximum(has_label.sum(axis=0), 1)
    return min(float(shares.max()), MAX_SHARE)


def _spread(texts: Sequence[str], item: str, share: float, random: np.random.Generator) -> list[str]:
    """Takes the words out of the texts that have them, and puts them into a share of all."""
    phrases = [tuple(words_of(item))]
    changed = []
    for text, has_words in zip(texts, WordIndex(texts).containing(*phrases), strict=True):
        text = remove_phrases(text, phrases) if has_words else text
        # A tag or a signature stands at an edge, which a model may notice.
        place = InsertionPoint(spot=("start", "end", "anywhere", "anywhere")[random.integers(4)])
        if random.random() < share:
            text = insert_words(text, item, place, random)
        changed.append(text)
    return changed
