"""For `wrong_labels`: the flagged training rows get their suggested label. A reviewed row is never flagged."""

import dataclasses

import numpy as np

from trader_jax.errors import counted
from trader_jax.repairs.remedies.base import REMEDIES, Proposal, RemedyNotApplicable, RemedyTarget, TrainingInputs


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
    targets = np.where(flagged, target.doubts.suggested[inputs.sources], inputs.targets)
    # The control spares the reviewed rows too, so that it does not lose by throwing a person's work away.
    unreviewed = np.flatnonzero(~target.train.data.reviewed[inputs.sources])
    left_out = unreviewed[target.checked.random().permutation(flagged[unreviewed])]
    return Proposal(
        f"{counted(flagged.sum(), 'training row gets', 'training rows get')} the suggested label.",
        dataclasses.replace(inputs, targets=targets),
        f"{flagged.sum():,} random rows are left out.",
        inputs.take(np.delete(np.arange(len(flagged)), left_out)),
    )
