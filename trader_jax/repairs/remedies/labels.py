"""For `wrong_labels`: rows that are surely wrong get their suggested label, and doubtful ones are left out."""

import dataclasses

import numpy as np

from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs

# A flagged row is relabelled if the doubt in its label is at least this, and is otherwise left out.
MIN_DOUBT_TO_RELABEL = 0.7


@REMEDIES.register("wrong_labels")
def relabel(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    if target.doubts is None or not target.doubts.flagged.any():
        raise RemedyNotApplicable("No training row is flagged.")
    flagged = target.doubts.flagged[inputs.sources]
    doubt = target.doubts.doubt[inputs.sources]
    # At most half of a class is changed. A class that the flagging model cannot learn would otherwise vanish.
    for label in np.unique(inputs.targets[flagged]):
        rows = np.flatnonzero(inputs.targets == label)
        most_doubted_first = rows[np.argsort(-doubt[rows], kind="stable")]
        flagged[most_doubted_first[len(rows) // 2 :]] = False
    sure = flagged & (doubt >= MIN_DOUBT_TO_RELABEL)
    corrected = dataclasses.replace(
        inputs, targets=np.where(sure, target.doubts.suggested[inputs.sources], inputs.targets)
    )
    return Proposal(
        f"{sure.sum():,} training rows get their suggested label, and {(flagged & ~sure).sum():,} are left out.",
        corrected.take(np.flatnonzero(sure | ~flagged)),
        f"{flagged.sum():,} random rows are left out.",
        inputs.take(np.flatnonzero(~target.checked.random().permutation(flagged))),
    )
