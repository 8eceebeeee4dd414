"""The interface of a check: a function from `CheckInputs` to `CheckResult`, registered under the kind of its causes.

To add a check, add a file to `causes/` with a function that is decorated with `register_check`.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping

import numpy as np
from jaxtyping import Int

from trader_jax.checks.copies import TrainingCopies
from trader_jax.checks.findings import CheckResult
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.rows import ScoredOutOfScope, ScoredRows
from trader_jax.models.function_model import BudgetSpent
from trader_jax.models.model import Ability, Model
from trader_jax.registry import Registry
from trader_jax.runtime.checkpointer import content_hash
from trader_jax.runtime.progress import Progress, silent


@dataclasses.dataclass(frozen=True, eq=False)
class CheckInputs:
    """All that a check may look at. It holds no test rows.

    Attributes:
        model: The model that is checked.
        held_out: Rows that it was not trained on, with labels that it knows. Their errors are the ones to explain.
        train: The rows that it was trained on, where they are known.
        reference: What a strong closed-form fit learns from the same rows. None with too few rows or classes.
        validation_given: Whether the user supplied `held_out` as a split of its own, which may be cleaner than `train`.
        seed: Fixes all randomness.
        progress: Is told of each finished check.
        copies: Which held-out rows copy training rows, where these were searched for.
        class_order: Each class's position on an ordered scale, if the classes form one.
        out_of_scope: The held-out rows whose label the model lacks, if there are any.
        out_of_scope_label: The label that the user says means "none of the classes". The model may have it.
        results: Those of the checks that ran earlier, so that a later check can give way to them.
    """

    model: Model
    held_out: ScoredRows
    train: ScoredRows | None = None
    reference: ReferenceFit | None = None
    validation_given: bool = False
    seed: int = 0
    progress: Progress = silent
    copies: TrainingCopies | None = None
    class_order: Int[np.ndarray, " classes"] | None = None
    out_of_scope: ScoredOutOfScope | None = None
    out_of_scope_label: str | None = None
    results: Mapping[str, CheckResult] = dataclasses.field(default_factory=dict)

    @property
    def share_in_scope(self) -> float:
        """The share of all held-out rows that are in `held_out`."""
        return len(self.held_out) / (len(self.held_out) + len(self.out_of_scope or ()))

    def fingerprint(self) -> str:
        """A hash of the rows, the model's answers and the encoder's name. Equal inputs give equal causes."""
        parts = [rows for rows in (self.held_out, self.train) if rows]
        arrays = [(rows.data.fingerprints, rows.classes, rows.predicted, rows.probabilities.round(2)) for rows in parts]
        reviewed = [rows.data.reviewed for rows in parts if rows.data.reviewed.any()]
        encoder = self.reference.encoder_name if self.reference else None
        return content_hash((arrays, encoder or "none", self.seed, *reviewed))

    def random(self) -> np.random.Generator:
        """A fresh generator, so that no check's draws depend on another's."""
        return np.random.default_rng(self.seed)


CheckFunction = Callable[[CheckInputs], CheckResult]


@dataclasses.dataclass(frozen=True)
class Check:
    """A check's function, with the arguments of `register_check`."""

    find: CheckFunction
    order: int
    needs: tuple[Ability, ...]
    multi_label: bool

    def run(self, inputs: CheckInputs) -> CheckResult:
        """Runs the check, or says why it cannot run on this model."""
        if reason := next(filter(None, map(inputs.model.lacks, self.needs)), None):
            return CheckResult(skipped=reason)
        if inputs.model.multi_label and not self.multi_label:
            return CheckResult(skipped="This check needs a model that gives one class for a text.")
        try:
            return self.find(inputs)
        except BudgetSpent as error:
            return CheckResult(skipped=str(error))


CHECKS: Registry[Check] = Registry("trader_jax.checks.causes")


def register_check(
    kind: str, *needs: Ability, order: int = 1000, multi_label: bool = False
) -> Callable[[CheckFunction], CheckFunction]:
    """A decorator that adds a check to `check`, to `repair` and to the choices of `--fail_on`.

    Args:
        kind: The kind of cause that it finds.
        *needs: What the model must be able to do, beyond answering the given rows.
        order: Checks run in this order. Those that gain most from a call of the model go first, in case of a budget.
        multi_label: Whether it works on a multi-label model.
    """

    def register(find: CheckFunction) -> CheckFunction:
        CHECKS.add(kind, Check(find, order, needs, multi_label))
        return find

    return register


def run_checks(inputs: CheckInputs, kinds: Collection[str] | None = None) -> dict[str, CheckResult]:
    """Runs the checks of these kinds, or all of them, and returns each result under its kind."""
    chosen = [kind for kind in CHECKS if kinds is None or kind in kinds]
    advance = inputs.progress("Checking", len(chosen))
    results: dict[str, CheckResult] = {}
    for kind in sorted(chosen, key=lambda kind: CHECKS[kind].order):
        results[kind] = CHECKS[kind].run(dataclasses.replace(inputs, results=dict(results)))
        advance(1)
    return results
