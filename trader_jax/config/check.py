"""Settings for finding the causes of a model's errors."""

import dataclasses
import math
from typing import Any

from trader_jax.config.base import Options, option
from trader_jax.config.data import column_name
from trader_jax.errors import UserError

ENGLISH_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
# Takes the place of the default encoder: a name, a folder, or `none`.
ENCODER_VARIABLE = "TRADER_JAX_ENCODER"


def encoder_option() -> Any:
    return option(
        None, "The reference model's Hugging Face encoder, or none. By default all-MiniLM-L6-v2 is downloaded once."
    )


def corrections_option() -> Any:
    return option(None, "A labels.csv whose column correction you have filled in. Several files take commas.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogOptions(Options):
    """The columns that hold a system's logged answers, in place of a model."""

    prediction_column: str | None = option(
        None, "The column of a system's logged answers, in place of --model.", parse=column_name
    )
    confidence_column: str | None = option(
        None, "The column of their confidence, from 0 to 1. By default any columns p_LABEL are read.", parse=column_name
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.confidence_column and not self.prediction_column:
            raise UserError("--confidence_column goes with --prediction_column.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """What the user knows of the labels, and the data does not show."""

    ordinal: bool = option(False, "The classes are a scale: by their numbers or names, or else in the model's order.")
    out_of_scope: str | None = option(None, "The label of texts that belong to no class.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateOptions(Options):
    """The conditions under which `check` exits with an error, for use in CI."""

    fail_on: tuple[str, ...] = option(
        (),
        "Exit with 1 if a cause of one of these kinds is found, or with worse if the other model is clearly worse.",
        choices="trader_jax.checks.gates:FAIL_ON_CHOICES",
    )
    fail_under: tuple[str, ...] = option((), "Exit with 1 below these scores, such as accuracy:0.9,min_recall:0.5.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.floors()

    def floors(self) -> dict[str, float]:
        """The least value of each metric in `fail_under`."""
        floors = {}
        for gate in self.fail_under:
            metric, _, value = gate.partition(":")
            try:
                floors[metric] = float(value)
            except ValueError:
                floors[metric] = math.nan
            if not 0 <= floors[metric] <= 1:
                raise UserError(f"--fail_under takes a metric and a value from 0 to 1, as accuracy:0.9, not {gate!r}.")
        return floors
