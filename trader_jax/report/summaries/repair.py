"""Summaries of diagnoses and repairs."""

from collections.abc import Mapping
from typing import Protocol

from trader_jax.diagnosis.pipeline import Diagnosed, StateFindings
from trader_jax.repairs.compare import Comparison
from trader_jax.repairs.outcome import RemedyTrial
from trader_jax.repairs.pipeline import Repaired
from trader_jax.report.summaries.base import gain_in_words, metric_name, shown_on
from trader_jax.training.results import Gain


def state_lines(found: StateFindings) -> list[str]:
    if found.outcome != "diagnosed":
        return [found.message]
    words = ", ".join(entry.word for entry in found.diverged_words[:8])
    return [f"{found.message} The runs diverge most at: {words}", f"How far to trust this: {found.trust}."]


@shown_on("diagnose")
def _diagnose(found: Diagnosed) -> list[str]:
    return state_lines(found.diagnosis)


@shown_on("repair")
def _repair(found: Repaired) -> list[str]:
    before = found.before
    after = found.after
    details = found.repair
    lines = [
        f"Verdict: {found.verdict}. Test {metric_name(found.metric)} went from {before.score:.1%} "
        f"to {after.score:.1%}, {gain_in_words(found.gain)}, on {(found.context.data.splits or {})['test']} texts.",
        f"Macro-F1 went from {before.metrics['macro_f1']:.1%} to {after.metrics['macro_f1']:.1%}. The floor, "
        f"{found.majority.name}, scores {found.majority.score:.1%}, and {found.tfidf.name} {found.tfidf.score:.1%}.",
    ]
    lines[0] += _caveats(found)
    lines += [_remedy_outcome(trial) for trial in found.remedies if trial.remedy]
    if new := found.new_rows:
        certainty = "were" if new.known else "may be"
        lines.append(
            f"{new.count} training rows {certainty} new to the model. Plain training on them gives "
            f"{gain_in_words(new.rows_gain)}. On equal rows, the method adds {gain_in_words(new.method_gain)}: "
            f"{new.method_verdict}."
        )
    if found.ignored:
        lines.append(
            f"The new model does not read: {', '.join(found.ignored.words)}. Test texts that hold the shortcut flatter "
            f"the old model: without those words it scores {found.ignored.before_without_words.score:.1%}."
        )
    elif details.kept_original:
        lines.append(f"The original model was kept. {details.kept_original}")
    elif found.verdict == "inconclusive" and not found.seeds:
        lines.append(
            "These test texts cannot tell the two models apart. More held-out texts would narrow the interval."
        )
    elif found.verdict == "worse":
        lines.append("Do not use the repaired model.")
    if after.low <= found.majority.score:
        lines.append(f"The model is not clearly better than always answering {found.majority.name}.")
    if found.teacher and found.teacher.test:
        score = found.teacher.test.score
        better = " It is larger and slower, but you may prefer it." if score > after.score else ""
        lines.append(
            f"The teacher itself scores {score:.1%}.{better} It is the result's .teacher, and teacher/ on disk."
        )
    return lines


def _caveats(found: Repaired) -> str:
    """What belongs beside the verdict: the spread between seeds, and the classes that lost."""
    caveats = ""
    seeds = found.seeds
    if seeds and found.verdict == "inconclusive":
        caveats += (
            f" Another seed could give as much: the original scores from {min(seeds.scores):.1%} to "
            f"{max(seeds.scores):.1%} under {len(seeds.scores)} seeds."
        )
    if found.worse_classes:
        falls = [f"{c.label!r} from {c.recall_before:.0%} to {c.recall_after:.0%}" for c in found.worse_classes]
        caveats += f" Recall fell for {', '.join(falls[:3])}" + (f", and {len(falls) - 3} more." if falls[3:] else ".")
    return caveats


def _remedy_outcome(trial: RemedyTrial) -> str:
    decision = "Kept." if trial.kept else f"Not kept. {trial.reason}"
    gone = {True: " The cause is gone.", False: " The cause remains.", None: ""}[trial.gone]
    return f"Against {trial.cause.replace('_', ' ')}: {trial.remedy} {decision}{gone}"


class MethodSummary(Protocol):
    """A repair method's mean scores, and its gain over the original model."""

    @property
    def accuracy(self) -> float: ...

    @property
    def macro_f1(self) -> float: ...

    @property
    def gain(self) -> Gain: ...


def method_lines(methods: Mapping[str, MethodSummary]) -> list[str]:
    return [
        f"{name}: accuracy {method.accuracy:.1%}, macro-F1 {method.macro_f1:.1%}"
        + ("" if name == "original" else f", {gain_in_words(method.gain)}")
        for name, method in methods.items()
    ]


@shown_on("compare")
def _compare(found: Comparison) -> list[str]:
    better = ", ".join(name for name, method in found.methods.items() if method.verdict == "improved")
    answer = f"Clearly better than the original: {better}" if better else "Nothing clearly beats the original"
    return [f"{answer} (folds: {found.folds}, seeds: {found.seeds}).", *method_lines(found.methods)]
