"""Classes that the model neglects."""

import numpy as np
from jaxtyping import Bool, Int

from trader_jax.checks.base import FALSE_ALARMS, Cause, Check, Depth, Evidence, Findings
from trader_jax.checks.chance import excess
from trader_jax.errors import quoted

# A class is rare below this share of the size of the class that a typical row is in.
RARE = 0.4
# It also counts as rare if its share of the training rows is below this much of its share of the held-out ones.
SCARCER = 0.6


def rare_classes(sizes: Int[np.ndarray, " classes"]) -> Bool[np.ndarray, " classes"]:
    return sizes < RARE * np.quantile(sizes, 0.5, weights=sizes + 1e-9, method="inverted_cdf")


def find(evidence: Evidence) -> Findings:
    """Compares each rare class's misses with those of the common classes."""
    held_out, labels = evidence.held_out, evidence.model.labels
    sizes, present = (evidence.train or held_out).has_label.sum(axis=0), held_out.has_label.sum(axis=0)
    rare = rare_classes(sizes)
    if evidence.train:
        rare |= sizes / len(evidence.train) < SCARCER * present / len(held_out)
    else:
        # What the model was trained on is unknown, but a class that it seldom answers was probably rare there.
        rare |= held_out.gets_label.sum(axis=0) < present / 2
    rows, given = np.nonzero(held_out.has_label)
    missed, suspects = ~held_out.gets_label[rows, given], np.flatnonzero(rare & (present > 0)).tolist()
    tests = {}
    for label in suspects:
        compared = (given == label) | ~rare[given]
        effect = held_out.design_effect(held_out.has_label[:, label])
        tests[label] = excess(missed[compared], given[compared] == label, design_effect=effect)
    neglected = [label for label in suspects if tests[label].p <= FALSE_ALARMS / 2 / len(suspects)]
    # Many small classes may each have too few held-out rows to tell, and still fail as a group.
    effect = held_out.design_effect(np.asarray(held_out.has_label[:, rare].any(axis=1)))
    if not neglected and excess(missed, rare[given], design_effect=effect).p <= FALSE_ALARMS / 2:
        neglected = [label for label in suspects if tests[label].extra > 0]
    if not neglected:
        return Findings()
    neglected.sort(key=lambda label: -tests[label].extra)
    names, worst = [labels[label] for label in neglected], tests[neglected[0]]
    errors = np.unique(rows[missed & np.isin(given, neglected)])
    split = "training" if evidence.train else "held-out"
    cause = Cause(
        "rare_class",
        f"The model neglects the rare {'classes' if names[1:] else 'class'} {quoted(names, 5)}: it finds only "
        f"{worst.size - worst.count:,} of the {worst.size:,} held-out texts of {names[0]!r}.",
        min(sum(tests[label].extra for label in neglected), len(errors)),
        tuple(names),
        f"Label more texts of {quoted(names, 3)}, or repeat those that you have in the training data.",
        tuple(
            f"{labels[label]!r} has {sizes[label] / sizes.sum():.1%} of the {split} labels ({sizes[label]:,}). "
            f"The model misses {tests[label].against('the common classes')}."
            for label in neglected
        ),
        held_out.examples(errors),
        tuple(errors.tolist()),
        depth=Depth.BROAD,
    )
    return Findings((cause,))


CHECK = Check("rare_class", find, multi_label=True)
