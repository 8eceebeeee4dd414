"""Calls the function that a user gave to `wrap` as `retrain`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, brief, quoted
from trader_jax.models.model import Model, Targets, UserObject

if TYPE_CHECKING:
    import pandas


@dataclasses.dataclass(frozen=True)
class UserRetraining:
    """From texts and class numbers to a new model, through the user's function.

    Attributes:
        function: Takes a DataFrame with `text`, `label` and, for pairs, `text_pair`.
        labels: The names of the classes, as the user's code knows them.
        wrap: Makes a model of what the function returns, as the first one was made.
    """

    function: Callable[["pandas.DataFrame"], UserObject]
    labels: tuple[str, ...]
    wrap: Callable[[UserObject], Model]

    def __call__(self, texts: Sequence[str], targets: Targets) -> Model:
        try:
            returned = self.function(self._table(texts, targets))
        except Exception as error:  # The user's code may raise anything.
            raise UserError(f"Your retrain function raised {type(error).__name__}: {brief(error)}") from error
        if returned is None:
            raise UserError("Your retrain function returned nothing. It must return the new model.")
        # A result of `tj.train` stands for its model.
        inner = getattr(returned, "model", None)
        model = self.wrap(inner if isinstance(inner, Model) else returned)
        if model.labels != self.labels:
            raise UserError(
                f"Your retrain function returned a model of {quoted(model.labels)}. It must keep the order of the "
                f"first model's classes: {quoted(self.labels)}."
            )
        return dataclasses.replace(model, retrain=self)  # type: ignore[type-var]

    def _table(self, texts: Sequence[str], targets: Targets) -> "pandas.DataFrame":
        import pandas

        parts = [text.partition(PAIR_MARK) for text in texts]
        columns: dict[str, list] = {"text": [first for first, _, _ in parts]}
        if any(mark for _, mark, _ in parts):
            columns["text_pair"] = [second for _, _, second in parts]
        names = np.array(self.labels, object)
        columns["label"] = list(names[targets]) if targets.ndim == 1 else [list(names[row > 0]) for row in targets]
        return pandas.DataFrame(columns)
