"""The summary sentences of `diagnose`, `repair` and `compare`.

The "floor" is a trivial predictor, such as the majority class. A "remedy" is a change to training that targets one
cause of errors.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from trader_jax.checks.names import reason_name
from trader_jax.checks.worse_classes import WorseClass
from trader_jax.diagnosis.pipeline import Diagnosed, StateFindings
from trader_jax.errors import counted
from trader_jax.models.logged import LOGGED
from trader_jax.repairs.compare import Comparison
from trader_jax.repairs.comparison import ModelFacts
from trader_jax.repairs.findings import NewRows, Repaired
from trader_jax.repairs.outcome import RemedyTrial
from trader_jax.report.summaries.base import gain_in_words, metric_name, shown_on
from trader_jax.report.summaries.names import method_name
from trader_jax.report.summaries.scope import declined_lines
from trader_jax.training.results import Gain

MODEL_NAMES = {
    "original": "your model",
    "repaired": "the repaired model",
    "reference": "the reference model",
    "teacher": "the fine-tuned teacher",
    "mixture": "the mixture of the reference model and a transformer",
}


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
    after = found.after
    if found.declining:
        lines = declined_lines(found.declining, MODEL_NAMES[found.best.model], found.metric)
    else:
        lines = [_recommendation(found)]
    is_logged = found.context.model["kind"] == LOGGED
    lines.append(
        "Your system is known only by its logged answers, so it was not changed." if is_logged else _verdict(found)
    )
    if found.changes:
        lines.append(f"What changed the model: {' '.join(found.changes)}")
    lines += [_remedy_outcome(trial) for trial in found.remedies if trial.remedy and not trial.kept]
    lines += [f"The check still finds the cause “{name}”." for name in _still_found(found)]
    if found.new_rows:
        lines.append(_new_rows(found.new_rows))
    if found.ignored:
        lines.append(
            f"The new model does not read: {', '.join(found.ignored.words)}. Test texts that hold the shortcut flatter "
            f"the old model: without those words it scores {found.ignored.before_without_words.score:.1%}."
        )
    if after.low <= found.majority.score and not is_logged:
        lines.append(f"The model of your architecture is not clearly better than {found.majority.name}.")
    lines += map(_model_line, found.models)
    lines.append(
        f"For comparison, {found.tfidf.name} scores {found.tfidf.score:.1%}, and {found.majority.name} "
        f"{found.majority.score:.1%}."
    )
    return lines


def _still_found(found: Repaired) -> list[str]:
    return [reason_name(trial.cause).lower() for trial in found.remedies if trial.gone is False]


def _recommendation(found: Repaired) -> str:
    """Which model to use. The validation rows chose it, so the test rows may disagree, which is then said."""
    best = found.best
    score = f"test {metric_name(found.metric)} {best.scores.score:.1%}"
    gain = found.best_gain
    if best.model == "original":
        sentence = f"Keep your model as it is: {score}."
    elif found.context.model["kind"] == LOGGED and gain.low is not None and gain.low <= 0:
        sentence = (
            f"Nothing clearly beats your system, which scores {found.before.score:.1%}. The best model of your rows is "
            f"{MODEL_NAMES[best.model]} (result.best, or best/ in the work folder): {score}, which is "
            f"{gain_in_words(gain)}."
        )
    elif gain.high is not None and gain.high < 0:
        sentence = (
            f"Keep your model, unless these test texts share its fault: it scores {found.before.score:.1%} on them, "
            f"and {MODEL_NAMES[best.model]} only {best.scores.score:.1%}."
        )
    else:
        sentence = (
            f"Use {MODEL_NAMES[best.model]} (result.best, or best/ in the work folder): {score}, which is "
            f"{gain_in_words(gain)} against your model."
        )
        top = max(found.models, key=lambda each: each.scores.score)
        if top.scores.score > best.scores.score:
            sentence += f" The validation rows chose it, but here {MODEL_NAMES[top.model]} has {top.scores.score:.1%}."
        sentence += _recall_fell(found.best_worse_classes or [])
    if found.tfidf.score > best.scores.score:
        sentence += f" A simple baseline wins on these test texts: {found.tfidf.name} scores {found.tfidf.score:.1%}."
    return sentence


def _verdict(found: Repaired) -> str:
    before = found.before
    after = found.after
    if found.repair.kept_original and not found.ignored:
        return f"The answers of your own model were not changed. {found.repair.kept_original}"
    sentence = (
        f"Verdict on the repair of your own architecture: {found.verdict}. Test {metric_name(found.metric)} went from "
        f"{before.score:.1%} to {after.score:.1%}, {gain_in_words(found.gain)}, on "
        f"{(found.context.data.splits or {})['test']:,} texts, and macro-F1 from {before.metrics['macro_f1']:.1%} to "
        f"{after.metrics['macro_f1']:.1%}.{_caveats(found)}"
    )
    if found.verdict == "inconclusive" and not found.seeds:
        sentence += " More held-out texts would narrow the interval."
    return sentence


def _new_rows(new: NewRows) -> str:
    if new.known:
        rows = counted(new.count, "training row was", "training rows were")
    else:
        rows = f"{counted(new.count, 'training row')} may be"
    sentence = f"{rows} new to the model."
    if new.rows_gain is None or new.method_gain is None:
        return f"{sentence} Part of the gain may be theirs."
    return (
        f"{sentence} Plain training on them gives {gain_in_words(new.rows_gain)}. On equal rows, the method adds "
        f"{gain_in_words(new.method_gain)}: {new.method_verdict}."
    )


def _model_line(facts: ModelFacts) -> str:
    parts = [f"{facts.scores.score:.1%}"]
    if facts.texts_per_second:
        parts.append(f"{counted(facts.texts_per_second, 'text')} a second")
    if facts.megabytes is not None:
        parts.append(f"{facts.megabytes:,g} MB" if facts.megabytes >= 1 else f"{1000 * facts.megabytes:.0f} kB")
    name = MODEL_NAMES[facts.model]
    return f"{name[0].upper()}{name[1:]}: {', '.join(parts)}."


def _caveats(found: Repaired) -> str:
    """Caveats to the verdict: the variation between seeds, and the classes whose recall fell."""
    caveats = ""
    seeds = found.seeds
    if seeds and found.verdict == "inconclusive":
        caveats += (
            f" Another seed could give as much: the original scores from {min(seeds.scores):.1%} to "
            f"{max(seeds.scores):.1%} under {len(seeds.scores)} seeds."
        )
    return caveats + _recall_fell(found.worse_classes)


def _recall_fell(classes: Sequence[WorseClass]) -> str:
    falls = [f"{each.label!r} from {each.recall_before:.0%} to {each.recall_after:.0%}" for each in classes]
    rest = f", and {len(falls) - 3} more" if falls[3:] else ""
    return f" Recall fell for {', '.join(falls[:3])}{rest}." if falls else ""


def _remedy_outcome(trial: RemedyTrial) -> str:
    return f"The remedy for “{reason_name(trial.cause).lower()}” was tried, and not applied. {trial.reason}"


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
        f"{method_name(name)}: accuracy {method.accuracy:.1%}, macro-F1 {method.macro_f1:.1%}"
        + ("" if name == "original" else f", {gain_in_words(method.gain)}")
        for name, method in methods.items()
    ]


@shown_on("compare")
def _compare(found: Comparison) -> list[str]:
    better = ", ".join(name for name, method in found.methods.items() if method.verdict == "improved")
    answer = f"Clearly better than the original: {better}" if better else "Nothing clearly beats the original"
    return [f"{answer} (folds: {found.folds}, seeds: {found.seeds}).", *method_lines(found.methods)]
