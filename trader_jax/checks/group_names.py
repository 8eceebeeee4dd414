"""One shortcut that is known in advance: a model that reacts to the bare name of a group of people.

Such names are part of their sentences, and held-out rows share their tie to a class, so the data alone cannot expose
them. The list is English, and holds no slurs.
"""

import numpy as np
from scipy import stats

from trader_jax.checks.base import FALSE_ALARMS, MOST_EXAMPLES, Cause, Evidence, can_ignore
from trader_jax.checks.chance import log_odds
from trader_jax.checks.editing import MOST_EDITED, Place, at_most, inserted, without, without_others
from trader_jax.errors import quoted

_NAMES = """
women woman men female females male males gay gays lesbian lesbians bisexual homosexual homosexuals trans transgender
black blacks white whites asian asians african africans latino latinos hispanic mexican mexicans arab arabs chinese
indian indians immigrant immigrants refugee refugees muslim muslims jew jews jewish christian christians catholic
hindu sikh atheist disabled deaf blind autistic elderly
"""
GROUP_NAMES = tuple(_NAMES.split())
HOSTS, CONTROLS, FEWEST_TEXTS, FEWEST_NAMES = 24, 60, 5, 3
# A name counts if it raises a class's log-odds by this much, and by more than this share of random words do.
LEAST_PULL, BEATEN = 0.4, 0.95


def group_name_cause(evidence: Evidence) -> tuple[Cause, ...]:
    """Names that pull texts to a class which most texts with those names do not have."""
    known, held_out, random = evidence.train or evidence.held_out, evidence.held_out, evidence.random()
    holders = {name: known.wording.holding((name,)) for name in GROUP_NAMES}
    names = [name for name in GROUP_NAMES if holders[name].sum() >= FEWEST_TEXTS]
    hosts = at_most(np.flatnonzero(~held_out.wording.holding_any(names)), HOSTS, random)
    if len(names) < FEWEST_NAMES or not len(hosts):
        return ()
    controls = [known.wording.as_common_as(names[turn % len(names)], 1, random)[0] for turn in range(CONTROLS)]
    controls, texts = [word for word in controls if word not in GROUP_NAMES], []
    if not controls:
        return ()
    for word in names + controls:
        same_places = evidence.random()
        texts += [inserted(held_out.data.texts[row], word, Place(), same_places) for row in hosts]
    after = log_odds(evidence.model.probabilities(texts)).reshape(len(names) + len(controls), len(hosts), -1).mean(1)
    pulls, usual = np.split(after - np.median(after[len(names) :], axis=0), [len(names)])
    unwarranted = np.array([known.has_label[holders[name]].mean(axis=0) < 0.5 for name in names])
    bar = np.maximum(np.quantile(usual, BEATEN, axis=0), LEAST_PULL)
    counting = unwarranted & (pulls > bar)
    label = int(counting.sum(axis=0).argmax())
    count = int(counting[:, label].sum())
    # Fisher's test of the names against the random words, for each class that might have come first.
    p = stats.hypergeom.sf(count - 1, len(after), count + np.sum(usual[:, label] > bar[label]), len(names))
    if count < FEWEST_NAMES or p * len(evidence.model.labels) > FALSE_ALARMS / 2:
        return ()
    ranked = [number for number in np.argsort(-pulls[:, label]) if counting[number, label]]
    guilty, class_name = [names[number] for number in ranked], evidence.model.labels[label]
    sentences = tuple(
        f"{names[number]!r}: put into held-out texts, it multiplies the odds of {class_name!r} by "
        f"{np.exp(pulls[number, label]):.1f} more than a random word does. Of the {holders[names[number]].sum():,} "
        f"texts with it, {known.has_label[holders[names[number]], label].mean():.0%} have that label."
        for number in ranked
    )
    pulled = np.flatnonzero(held_out.wording.holding_any(guilty) & held_out.wrong & held_out.gets_label[:, label])
    rows, phrases = at_most(pulled, MOST_EDITED, random), {(name,) for name in guilty}
    mended = rows[~held_out.rescored(rows, [without(held_out.data.texts[row], phrases) for row in rows]).wrong]
    others = [without_others(held_out.data.texts[row], phrases, random) for row in rows]
    by_chance = int((~held_out.rescored(rows, others).wrong).sum())
    cause = Cause(
        "shortcut",
        f"The model relies on names of groups of people: {quoted(guilty, 5)} push a text toward {class_name!r}, "
        "whatever it says about them.",
        max(len(mended) - by_chance, 0) * len(pulled) / max(len(rows), 1),
        tuple(guilty),
        f"Add training texts that name these groups and are not {class_name!r}."
        + f" If the names should not count, run repair --ignore_words={','.join(guilty)}." * can_ignore(evidence.model),
        sentences,
        tuple(held_out.example(row, "Right without the name") for row in mended[:MOST_EXAMPLES]),
        tuple(mended.tolist()),
    )
    return (cause,)
