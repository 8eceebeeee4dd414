"""Plans a check's calls of a function, each of which may cost money.

The held-out texts come first, since every finding rests on them. A sample of the training texts follows. The checks
then share what is left, in their `order`, and each takes a smaller sample where the budget is short.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool

from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import ExaminedRows
from trader_jax.errors import counted
from trader_jax.models.model import Model

# So many training texts give the model's accuracy on them to about three points.
TRAINING_TEXTS = 600
# They take at most this share of what the held-out texts leave, and fewer than the second number show nothing.
TRAINING_SHARE = 0.2
MIN_TRAINING_TEXTS = 50
# A budget that is too small for all held-out texts gives this share to a sample of them.
HELD_OUT_SHARE = 0.8
# An edit that the budget allows on fewer texts than this is not tried.
MIN_TRIAL_TEXTS = 40
# About so many edited texts are sent for a model in which the edits find nothing.
USUAL_EDITS = 1200


@dataclasses.dataclass(frozen=True)
class Calls:
    """How many texts were `sent` to a function in this run, and the `budget` if there was one."""

    sent: int
    budget: int | None


def may_cost(model: Model) -> bool:
    """Whether the model is a user's function. An estimator or a saved model answers for free."""
    return model.describe()["kind"] == "function"


def affordable(model: Model, rows: int, calls_each: int = 1, at_least: int = 1) -> int:
    """How many of the `rows` the budget still allows.

    Raises:
        BudgetSpent: If that is fewer than `at_least`, before any call is wasted on too small a sample.
    """
    black_box = model.black_box
    if black_box is None or black_box.remaining is None:
        return rows
    count = min(rows, black_box.remaining // calls_each)
    if count < min(at_least, rows):
        raise black_box.budget_spent()
    return count


def within_budget(rows: ExaminedRows, budget: int | None, seed: int) -> ExaminedRows:
    """The rows, with a random sample of the held-out ones if the budget does not cover them all."""
    texts = np.array(list(rows.with_copies.texts), object)
    distinct = np.unique(texts)
    if budget is None or len(distinct) <= budget:
        return rows
    # A longer budget gets a sample that holds the shorter one's, so that no answer is wasted.
    chosen = set(np.random.default_rng(seed).permutation(distinct)[: max(int(HELD_OUT_SHARE * budget), 1)])
    held_out, with_copies = (
        each.take(np.array([text in chosen for text in each.texts])) for each in (rows.held_out, rows.with_copies)
    )
    note = f"--budget allows {len(held_out):,} of the {len(rows.held_out):,} held-out rows, which were drawn at random."
    return dataclasses.replace(rows, held_out=held_out, with_copies=with_copies, notes=(*rows.notes, note))


def training_texts(model: Model, train: int, remaining: int | None) -> int:
    """How many of the `train` training texts to send, when `remaining` is left of a budget."""
    if not may_cost(model):
        return train
    if remaining is None:
        return min(train, TRAINING_TEXTS)
    count = min(train, TRAINING_TEXTS, int(TRAINING_SHARE * remaining))
    return count if count >= min(train, MIN_TRAINING_TEXTS) else 0


def training_rows_to_ask(model: Model, train: Dataset, seed: int) -> Bool[np.ndarray, " rows"]:
    """The training rows whose answers are logged, or are worth their calls."""
    count = training_texts(model, len(train), model.black_box.remaining if model.black_box else None)
    return model.has_answers(train) & (np.random.default_rng(seed).permutation(len(train)) < count)


def calls_notice(model: Model, rows: ExaminedRows, budget: int | None) -> str:
    """What the user is told before the first call."""
    held_out = len(set(rows.with_copies.texts))
    train = training_texts(model, len(rows.train), None if budget is None else budget - held_out)
    plan = f"{counted(held_out, 'held-out text')}" + (f", {counted(train, 'training text')}" if train else "")
    if budget is not None:
        return (
            f"Sending the function at most {counted(budget, 'text')}: {plan}, and up to "
            f"{budget - held_out - train:,} edited."
        )
    return (
        f"Sending the function about {held_out + train + USUAL_EDITS:,} texts: {plan}, and some {USUAL_EDITS:,} edited "
        "ones, or several times that to confirm a fault. --budget sets a limit."
    )
