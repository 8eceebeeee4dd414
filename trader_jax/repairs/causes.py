"""The causes that a repair starts from. They are found anew, or taken over from a check of the same model and rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trader_jax.checks.analysis import analyze, check_inputs
from trader_jax.checks.findings import Cause, LabelDoubts
from trader_jax.checks.registry import CHECKS, CheckInputs, run_checks
from trader_jax.checks.rows import ScoredRows
from trader_jax.models.model import Model
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.reference.encoding_cache import Encodings
from trader_jax.repairs.outcome import RemedyTrial
from trader_jax.repairs.remedies.base import TrainingInputs
from trader_jax.repairs.subject import Subject
from trader_jax.serial import with_tuples
from trader_jax.training.results import count_truncated

# The remedies of these need more than a result's JSON holds. Their checks never call the model, and so are run again.
RECOMPUTED_KINDS = ("wrong_labels", "weak_slice")
# The checks, the remedies and the reference hold the texts in memory. With more training rows than this, the reference
# learns from a sample, and no cause is sought, since a remedy would have to edit them all.
MAX_CHECKED_ROWS = 100_000


@dataclasses.dataclass(frozen=True)
class EarlierCheck:
    """What a finished check hands on: its `CheckInputs.fingerprint`, its causes as JSON, and its texts' vectors."""

    fingerprint: str
    causes: Sequence[Mapping[str, Any]]
    encodings: Encodings | None


@dataclasses.dataclass(frozen=True, eq=False)
class FoundCauses:
    """The causes of a model's errors.

    Attributes:
        checked: The scored rows and the reference model.
        causes: The worst first.
        doubts: How doubtful each training label is, where that was judged.
        were_reused: Whether the causes are those of an earlier check.
        is_sample: Whether `checked` has only some of the training rows.
    """

    checked: CheckInputs
    causes: Sequence[Cause] = ()
    doubts: LabelDoubts | None = None
    were_reused: bool = False
    is_sample: bool = False

    @property
    def has_reference(self) -> bool:
        """Whether the training rows were enough to fit the reference model."""
        return bool(self.checked.reference and self.checked.reference.saw_training_rows)

    def has(self, *kinds: str) -> bool:
        return any(cause.kind in kinds for cause in self.causes)


def find_causes(subject: Subject, encoder: FrozenEncoder | None, earlier: EarlierCheck | None = None) -> FoundCauses:
    """Fits the reference model and, unless `--remedies=none`, runs the checks."""
    if encoder and earlier and earlier.encodings:
        encoder.reuse(earlier.encodings)
    checked = check_inputs(
        subject.model,
        subject.validation,
        subject.train.sample(MAX_CHECKED_ROWS, subject.seed),
        encoder=encoder,
        validation_given=subject.validation_given,
        seed=subject.seed,
        progress=subject.progress,
    )
    if len(subject.train) > MAX_CHECKED_ROWS:
        return FoundCauses(checked, is_sample=True)
    forced = subject.options.auto.remedies
    if "none" in forced:
        return FoundCauses(checked)
    if earlier is None or earlier.fingerprint != checked.fingerprint():
        analysis = analyze(checked, _kinds_to_seek(subject))
        return FoundCauses(checked, analysis.causes, next(iter(analysis.label_doubts), None))

    kinds = {*forced, *(cause["kind"] for cause in earlier.causes)} & set(RECOMPUTED_KINDS)
    analysis = analyze(checked, kinds)
    recomputed = {(cause.kind, cause.items): cause.in_slice for cause in analysis.causes}
    causes = [Cause(**with_tuples(cause)) for cause in earlier.causes]
    causes = [dataclasses.replace(each, in_slice=recomputed.get((each.kind, each.items))) for each in causes]
    return FoundCauses(checked, causes, next(iter(analysis.label_doubts), None), were_reused=True)


def _kinds_to_seek(subject: Subject) -> set[str]:
    """A pre-trained model is slow, so it is spared the checks that edit many texts and seldom find anything in it."""
    if not subject.is_pretrained:
        return set(CHECKS)
    spared = {"bad_vectors", "fragile"}
    if not count_truncated(subject.model, subject.validation):
        spared.add("truncation")
    return set(CHECKS) - (spared - set(subject.options.auto.remedies))


def judge_labels_again(found: FoundCauses, inputs: TrainingInputs) -> FoundCauses:
    """Runs `wrong_labels` on training texts that a remedy has edited. A shortcut makes right labels look wrong."""
    checked = found.checked
    assert checked.reference and checked.train
    sources, first = np.unique(inputs.sources, return_index=True)
    given = checked.train.data.texts
    edited = {source: inputs.texts[row] for source, row in zip(sources.tolist(), first.tolist(), strict=True)}
    edited = {source: text for source, text in edited.items() if text != given[source]}
    if not edited:
        return found
    fit = checked.reference
    features = fit.features.edited(fit.train_rows[list(edited)], list(edited.values()))
    model = fit.model.refit(features=features, recalibrate=True)
    fit = dataclasses.replace(fit, model=model, features=features, on_held_out=model.leave_one_out(fit.held_out_rows))
    analysis = analyze(dataclasses.replace(checked, reference=fit), ["wrong_labels"])
    return FoundCauses(analysis.inputs, analysis.causes, next(iter(analysis.label_doubts), None))


def check_again(found: FoundCauses, repaired: Model, trials: Sequence[RemedyTrial]) -> list[RemedyTrial]:
    """Fills in `gone` for each remedy that was kept: whether its check no longer finds the cause."""
    # The user's labels stay as they are, so wrong ones would always be found again.
    kinds = {trial.cause for trial in trials if trial.kept and found.has(trial.cause)} - {"wrong_labels"}
    if not kinds:
        return list(trials)
    before = found.checked
    assert before.train
    held_out = ScoredRows.of(repaired, before.held_out.data, "validation")
    train = ScoredRows.of(repaired, before.train.data, "train")
    results = run_checks(dataclasses.replace(before, model=repaired, held_out=held_out, train=train), kinds)

    def is_gone(trial: RemedyTrial) -> bool | None:
        if not trial.kept or trial.cause not in kinds:
            return None
        # That check cannot see into a model that is certain of every answer, but the tokenizer can.
        if trial.cause == "truncation" and not count_truncated(repaired, held_out.data):
            return True
        if results[trial.cause].skipped:
            return None
        causes = results[trial.cause].causes
        # These two name words and lengths that change with the model, so any cause of the kind counts.
        if trial.cause in ("unknown_words", "truncation"):
            return not causes
        return not any(set(cause.items) & set(trial.items) for cause in causes)

    return [dataclasses.replace(trial, gone=is_gone(trial)) for trial in trials]
