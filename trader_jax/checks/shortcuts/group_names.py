"""One shortcut that is known in advance: a model that reacts to the bare name of a group of people.

Such names are part of their sentences, and held-out rows share their tie to a class, so the data alone cannot expose
them. The list is English, and holds no slurs.
"""

import numpy as np
from scipy import stats

from trader_jax.checks.editing import (
    MAX_EDITED_TEXTS,
    InsertionPoint,
    insert_words,
    remove_phrases,
    remove_random_words,
    sample_rows,
)
from trader_jax.checks.findings import Cause
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.rows import MAX_EXAMPLES
from trader_jax.checks.significance import FALSE_ALARM_RATE, log_odds
from trader_jax.errors import quoted
from trader_jax.models.model import Ability

_NAMES = """
women woman men female females male males gay gays lesbian lesbians bisexual homosexual homosexuals trans transgender
black blacks white whites asian asians african africans latino latinos hispanic mexican mexicans arab arabs chinese
indian indians immigrant immigrants refugee refugees muslim muslims jew jews jewish christian christians catholic
hindu sikh atheist disabled deaf blind autistic elderly
"""
GROUP_NAMES = tuple(_NAMES.split())
HOSTS = 24
CONTROLS = 60
MIN_TEXTS = 5
MIN_NAMES = 3
# A name counts if it raises a class's log-odds by this much, and by more than this share of random words do.
MIN_PULL = 0.4
BEATEN = 0.95


def group_name_cause(inputs: CheckInputs) -> tuple[Cause, ...]:
    """Names that pull texts to a class which most texts with those names do not have."""
    known = inputs.train or inputs.held_out
    held_out = inputs.held_out
    random = inputs.random()
    holders = {name: known.word_index.containing((name,)) for name in GROUP_NAMES}
    names = [name for name in GROUP_NAMES if holders[name].sum() >= MIN_TEXTS]
    hosts = sample_rows(np.flatnonzero(~held_out.word_index.containing_any(names)), HOSTS, random)
    if len(names) < MIN_NAMES or not len(hosts):
        return ()
    controls = [known.word_index.control_words(names[turn % len(names)], 1, random)[0] for turn in range(CONTROLS)]
    controls = [word for word in controls if word not in GROUP_NAMES]
    texts = []
    if not controls:
        return ()
    for word in names + controls:
        same_places = inputs.random()
        texts += [insert_words(held_out.data.texts[row], word, InsertionPoint(), same_places) for row in hosts]
    after = log_odds(inputs.model.probabilities(texts)).reshape(len(names) + len(controls), len(hosts), -1).mean(1)
    pulls, usual = np.split(after - np.median(after[len(names) :], axis=0), [len(names)])
    unwarranted = np.array([known.has_label[holders[name]].mean(axis=0) < 0.5 for name in names])
    bar = np.maximum(np.quantile(usual, BEATEN, axis=0), MIN_PULL)
    counting = unwarranted & (pulls > bar)
    label = int(counting.sum(axis=0).argmax())
    count = int(counting[:, label].sum())
    # Fisher's test of the names against the random words, for each class that might have come first.
    p = stats.hypergeom.sf(count - 1, len(after), count + np.sum(usual[:, label] > bar[label]), len(names))
    if count < MIN_NAMES or p * len(inputs.model.labels) > FALSE_ALARM_RATE / 2:
        return ()
    ranked = [number for number in np.argsort(-pulls[:, label]) if counting[number, label]]
    guilty = [names[number] for number in ranked]
    class_name = inputs.model.labels[label]
    sentences = tuple(
        f"{names[number]!r}: put into held-out texts, it multiplies the odds of {class_name!r} by "
        f"{np.exp(pulls[number, label]):.1f} more than a random word does. Of the {holders[names[number]].sum():,} "
        f"texts with it, {known.has_label[holders[names[number]], label].mean():.0%} have that label."
        for number in ranked
    )
    pulled = np.flatnonzero(
        held_out.word_index.containing_any(guilty) & held_out.wrong & held_out.predicts_label[:, label]
    )
    rows = sample_rows(pulled, MAX_EDITED_TEXTS, random)
    phrases = {(name,) for name in guilty}
    mended = rows[~held_out.rescored(rows, [remove_phrases(held_out.data.texts[row], phrases) for row in rows]).wrong]
    others = [remove_random_words(held_out.data.texts[row], phrases, random) for row in rows]
    by_chance = int((~held_out.rescored(rows, others).wrong).sum())
    cause = Cause(
        "shortcut",
        f"The model relies on names of groups of people: {quoted(guilty, 5)} push a text toward {class_name!r}, "
        "whatever it says about them.",
        max(len(mended) - by_chance, 0) * len(pulled) / max(len(rows), 1),
        tuple(guilty),
        f"Add training texts that name these groups and are not {class_name!r}."
        + f" If the names should not count, run repair --ignore_words={','.join(guilty)}."
        * inputs.model.can(Ability.RETOKENIZING),
        sentences,
        tuple(held_out.example(row, "Right without the name") for row in mended[:MAX_EXAMPLES]),
        tuple(mended.tolist()),
    )
    return (cause,)
