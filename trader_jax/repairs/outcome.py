"""What a repair method returns. The fields of `Details` and its candidates are the keys of `result["repair"]`."""

import dataclasses
from collections.abc import Callable

from trader_jax.checks.findings import Cause
from trader_jax.models.networks.table import TableModel
from trader_jax.training.results import Gain


@dataclasses.dataclass(frozen=True)
class MethodCandidate:
    """A method that `auto` tried, with its scores on held-out rows. Only multi-label data has `micro_f1`."""

    method: str
    accuracy: float
    macro_f1: float
    micro_f1: float | None = None
    min_recall: float | None = None


@dataclasses.dataclass(frozen=True)
class NoiseCandidate:
    """A threshold and a noise level that `trader` tried. Multi-label data has an F1 in place of the accuracy."""

    theta: float | str
    epsilon: float
    dimensions: int
    validation_accuracy: float | None = None
    validation_f1: float | None = None


@dataclasses.dataclass(frozen=True)
class PenaltyCandidate:
    """A penalty that the method `rs` (the regularisation baseline of the TRADER paper) tried."""

    strategy: str
    strength: float
    validation_accuracy: float | None = None
    validation_f1: float | None = None


@dataclasses.dataclass(frozen=True)
class Details:
    """What a method tried and chose. A field that does not apply is None.

    Attributes:
        chosen_method: The method that `--method=auto` selected.
        chosen_by: The rows on which its candidates were scored.
        candidates: All that was tried.
        chosen: The winner's position among them.
        kept_original: Why the model was left as it was.
        steps: The steps of training.
        theta: The threshold that picked the `faulty` dimensions of the hidden state, in TRADER.
        epsilon: The standard deviation of the noise on them.
        faulty: The dimensions that got noise.
        note: How the method had to depart from its description for this model.
    """

    chosen_method: str | None = None
    chosen_by: str | None = None
    candidates: tuple[MethodCandidate | NoiseCandidate | PenaltyCandidate, ...] | None = None
    chosen: int | None = None
    kept_original: str | None = None
    steps: int | None = None
    theta: float | str | None = None
    epsilon: float | None = None
    faulty: tuple[int, ...] | None = None
    note: str | None = None


@dataclasses.dataclass(frozen=True)
class RemedyTrial:
    """The test of one remedy (a change to training) against one cause of errors that `check` found.

    Gains are on the validation rows, over training without the remedy.

    Attributes:
        cause: The kind of cause.
        summary: That cause in words.
        items: The words, classes or other things that the cause concerns.
        remedy: What was done, or None if nothing could be.
        kept: Whether the repaired model was trained with the remedy.
        reason: Why, or why not.
        gain: The remedy's gain in score.
        control: The control condition: a change of the same size that does not target the cause.
        control_gain: The control's gain in score.
        provoked_gain: The remedy's gain on validation texts that were edited to trigger the fault.
        gone: Whether the check no longer finds the cause in the repaired model. None if that was not checked.
    """

    cause: str
    summary: str
    items: tuple[str, ...]
    remedy: str | None
    kept: bool
    reason: str
    gain: Gain | None
    control: str | None
    control_gain: Gain | None
    provoked_gain: Gain | None
    gone: bool | None

    @classmethod
    def untried(cls, cause: Cause, reason: str) -> "RemedyTrial":
        return cls(cause.kind, cause.summary, cause.items, None, False, reason, None, None, None, None, None)


@dataclasses.dataclass(frozen=True, eq=False)
class Repair:
    """A repaired network.

    Attributes:
        model: The final network.
        details: What the method tried and chose.
        before_refit: If `model` was trained on the validation rows too, a function that returns the network that was
            not. Calling it may train that network.
        searched: Every RNN that TRADER's search scored on the validation rows.
    """

    model: TableModel
    details: Details = Details()
    before_refit: Callable[[], TableModel] | None = None
    searched: tuple[TableModel, ...] = ()

    @property
    def used_validation(self) -> bool:
        """Whether `model` was trained on the validation rows."""
        return self.before_refit is not None

    def without_validation(self) -> TableModel:
        """The same method's model that has not been trained on the validation rows."""
        return self.model if self.before_refit is None else self.before_refit()
