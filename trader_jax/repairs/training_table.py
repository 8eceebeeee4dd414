"""`training.csv`: the training rows as the remedies left them, for a user to train on in their own way."""

import dataclasses
from collections import Counter

import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.data.row_table import RowTable, row_table
from trader_jax.models.model import Model
from trader_jax.repairs.remedies.base import TrainingInputs
from trader_jax.training.tasks.text_classification import ClassificationTask

TRAINING_FILE = "training.csv"


def training_table(task: ClassificationTask, model: Model, train: Dataset, inputs: TrainingInputs) -> RowTable:
    """One line for each text to train on, in the order of the user's rows. A repeated row has several lines."""
    order = np.argsort(inputs.sources, kind="stable")
    sources = inputs.sources[order]
    texts = [inputs.texts[row] for row in order.tolist()]
    given = train.take(sources)
    labels = task.label_names(model, inputs.targets[order])
    given_labels = task.label_names(model, task.targets(model, given))
    seen = Counter[int]()
    changes = []
    for source, text, given_text, label, given_label in zip(
        sources.tolist(), texts, given.texts, labels, given_labels, strict=True
    ):
        happened = {"repeated": seen[source] > 0, "relabelled": label != given_label, "edited": text != given_text}
        changes.append("|".join(name for name, applies in happened.items() if applies))
        seen[source] += 1
    findings = {"label": labels, "change": changes, "given_label": given_labels}
    return row_table(dataclasses.replace(given, texts=texts), findings)
