"""For `shortcut`: the words are moved between the classes until they tell none. The model still reads them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from trader_jax.checks.base import marks
from trader_jax.checks.editing import Place, inserted, without
from trader_jax.checks.wording import WordIndex, words_of
from trader_jax.errors import quoted
from trader_jax.repairs.aimed.base import CannotTreat, Case, Setup, Treatment

MOST_ITEMS = 12
# Half of the texts go without the words, so that the model also learns to do without them.
MOST_SHARE = 0.5


def spread(setup: Setup, case: Case) -> Treatment:
    evidence, random = case.evidence, case.evidence.random()
    has_label, known = marks(evidence.model, setup.targets), WordIndex(setup.texts)
    items = [item.split(" + ") for item in case.cause.items[:MOST_ITEMS]]
    shares = [_largest_share(known.holding(*_phrases(item)), has_label) for item in items]
    if not any(shares):
        raise CannotTreat("No training text has these words.")
    texts, control, provoked = setup.texts, setup.texts, evidence.held_out.data.texts
    for item, share in zip(items, shares, strict=True):
        others = [" ".join(known.as_common_as(word, 1, random)[0] for word in phrase) for phrase in _phrases(item)]
        texts, provoked = _spread(texts, item, share, random), _spread(provoked, item, share, random)
        control = _spread(control, others, share, random)
    return Treatment(
        f"Training moves {quoted(case.cause.items, 3)} to random texts of every class.",
        dataclasses.replace(setup, texts=texts),
        "Random words as common are moved.",
        dataclasses.replace(setup, texts=control),
        provoked,
    )


def _phrases(item: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(words_of(written)) for written in item]


def _largest_share(holders: Bool[np.ndarray, " rows"], has_label: Bool[np.ndarray, "rows labels"]) -> float:
    shares = has_label[holders].sum(axis=0) / np.maximum(has_label.sum(axis=0), 1)
    return min(float(shares.max()), MOST_SHARE)


def _spread(texts: Sequence[str], item: Sequence[str], share: float, random: np.random.Generator) -> list[str]:
    """Takes the words out of the texts that have them, and puts them into a share of all."""
    phrases, changed = _phrases(item), []
    for text, holds in zip(texts, WordIndex(texts).holding(*phrases), strict=True):
        text = without(text, phrases) if holds else text
        # A tag or a signature stands at an edge, which a model may notice.
        place = Place(spot=("start", "end", "anywhere", "anywhere")[random.integers(4)])
        for written in item if random.random() < share else ():
            text = inserted(text, written, place, random)
        changed.append(text)
    return changed
