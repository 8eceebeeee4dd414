"""`training.csv`: the training rows as the remedies left them, for a user to train on in their own way."""

import dataclasses

import numpy as np

from trader_jax.data.dataset import concatenate
from trader_jax.data.row_table import RowTable, row_table
from trader_jax.repairs.remedy_trials import Remedied
from trader_jax.repairs.subject import Subject

TRAINING_FILE = "training.csv"


def training_table(subject: Subject, remedied: Remedied) -> RowTable:
    """One line for each text to train on, in the order of the user's rows. A repeated row has several lines."""
    task = subject.task
    model = subject.model
    inputs = remedied.inputs
    order = np.argsort(inputs.sources, kind="stable")
    added = subject.validation.take(np.arange(len(subject.validation)).repeat(remedied.validation_repeats or 0))
    given = concatenate([subject.train.take(inputs.sources[order]), added])
    texts = [*(inputs.texts[row] for row in order.tolist()), *added.texts]
    given_labels = task.label_names(model, task.targets(model, given))
    labels = [*task.label_names(model, inputs.targets[order]), *given_labels[len(order) :]]
    is_repeat = np.diff(inputs.sources[order], prepend=-1) == 0

    def is_corrected(line: int) -> bool:
        review = given.review(line)
        return review is not None and review.in_data != given.labels[line]

    def change(line: int) -> str:
        if line >= len(order):
            return "validation row"
        happened = {
            "repeated": is_repeat[line],
            "corrected": is_corrected(line),
            "relabelled": labels[line] != given_labels[line],
            "edited": texts[line] != given.texts[line],
        }
        return "|".join(name for name, applies in happened.items() if applies)

    findings = {"label": labels, "change": list(map(change, range(len(texts)))), "given_label": given_labels}
    return row_table(dataclasses.replace(given, texts=texts), findings)
