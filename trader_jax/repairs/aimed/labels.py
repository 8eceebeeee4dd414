"""For `wrong_labels`: rows that are surely wrong get their suggested label, and doubtful ones are left out."""

import dataclasses

import numpy as np

from trader_jax.repairs.aimed.base import CannotTreat, Case, Setup, Treatment

# A flagged row is relabelled from so much doubt, and below it left out.
SURE = 0.7


def relabel(setup: Setup, case: Case) -> Treatment:
    if case.doubts is None or not case.doubts.flagged.any():
        raise CannotTreat("No training row is flagged.")
    flagged, doubt = case.doubts.flagged[setup.sources], case.doubts.doubt[setup.sources]
    # A class keeps most of its rows: one that the second opinion cannot learn would otherwise vanish.
    for label in np.unique(setup.targets[flagged]):
        own = np.flatnonzero(setup.targets == label)
        flagged[own[np.argsort(-doubt[own], kind="stable")][len(own) // 2 :]] = False
    sure = flagged & (doubt >= SURE)
    corrected = dataclasses.replace(setup, targets=np.where(sure, case.doubts.suggested[setup.sources], setup.targets))
    return Treatment(
        f"{sure.sum():,} training rows get their suggested label, and {(flagged & ~sure).sum():,} are left out.",
        corrected.take(np.flatnonzero(sure | ~flagged)),
        f"{flagged.sum():,} random rows are left out.",
        setup.take(np.flatnonzero(~case.evidence.random().permutation(flagged))),
    )
