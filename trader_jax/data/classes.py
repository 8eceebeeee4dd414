"""What the classes of a data set require of a split: stratification, and enough texts of each class."""

from collections import Counter

import numpy as np
from jaxtyping import Shaped

from trader_jax.data.dataset import Dataset, names_in
from trader_jax.errors import UserError, quoted

MAX_CLASSES = 2000


def strata_of(data: Dataset, smallest_share: float) -> Shaped[np.ndarray, " rows"]:
    """The value by which each row is stratified: its class, or for multi-label data its rarest label.

    Labels that are too rare to appear in a part of `smallest_share` of the rows are not used. Nor are corrections,
    which would move other rows between the splits.
    """
    data = data.uncorrected()
    if not data.multi_label:
        return np.array(list(data.labels) if data.classes else [""] * len(data))
    counts = {name: count for name, count in data.class_counts().items() if count >= 2 / smallest_share}
    rarest = [min(filter(counts.get, names_in(label)), key=counts.__getitem__, default="") for label in data.labels]
    sizes = Counter(rarest)
    return np.array([name if sizes[name] >= 1 / smallest_share else sizes.most_common(1)[0][0] for name in rarest])


def check_classes(train: Dataset, parts: int) -> None:
    """Refuses classes that cannot be learned from these rows once they are divided into `parts` splits."""
    if not train.classes:
        return
    column = train.reading.label_column
    if len(train.classes) > MAX_CLASSES:
        raise UserError(
            f"Column {column!r} has {len(train.classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check --label_column. For numbers, use --system=regressor."
        )
    distinct = set(zip(train.labels, train.fingerprints.tolist(), strict=True))
    texts = Counter(name for label, _ in distinct for name in names_in(label))
    if len(train.classes) == 1:
        raise UserError(
            f"Every row has the class {quoted(train.classes)} in column {column!r}. Two classes are needed."
        )
    # In multi-label data rare labels are common, and do not harm the training of the others.
    if train.multi_label:
        return
    if unseen := [name for name in train.classes if not texts[name]]:
        raise UserError(f"Held-out rows have the label {quoted(unseen)}, which no training row has.")
    if small := [name for name in train.classes if texts[name] < parts]:
        raise UserError(
            f"Too small to split: class {quoted(small)} of column {column!r}. Each class needs at least "
            f"{parts} different texts; add some, or remove the class."
        )
