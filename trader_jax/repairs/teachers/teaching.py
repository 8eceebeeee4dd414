"""`Teaching`: what the flags offer a repair beyond the labelled rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import related_to
from trader_jax.data.splits import Splits
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.repairs.teachers.pretrained import TeacherEncoder


@dataclasses.dataclass(frozen=True)
class Teaching:
    """Knowledge from outside the labelled rows.

    Attributes:
        encoder: The frozen encoder of the reference model.
        teacher: An encoder to fine-tune.
        unlabelled_rows: Further texts, for those to label.
        notes: What the user should know of these.
    """

    encoder: FrozenEncoder | None = None
    teacher: TeacherEncoder | None = None
    unlabelled_rows: Dataset | None = None
    notes: tuple[str, ...] = ()

    @property
    def unlabelled(self) -> Sequence[str]:
        return () if self.unlabelled_rows is None else self.unlabelled_rows.texts

    @property
    def was_requested(self) -> bool:
        """Whether the user named a teacher or unlabelled texts. A student is then always tried."""
        return bool(self.teacher or len(self.unlabelled))

    def without_held_out(self, splits: Splits) -> "Teaching":
        """Drops unlabelled texts that are held out, since a student that saw them would score too well."""
        rows = self.unlabelled_rows
        if rows is None:
            return self
        empty = np.array([not text.strip() for text in rows.texts], bool)
        dropped = empty | related_to(rows, [splits.validation, splits.test])
        if not dropped.any():
            return self
        note = f"{dropped.sum():,} unlabelled rows are left out: they are empty, or related to held-out rows."
        return dataclasses.replace(self, unlabelled_rows=rows.take(~dropped), notes=(*self.notes, note))


NO_TEACHING = Teaching()
