"""Summaries of the papers' experiments."""

from trader_jax.papers.overinterpretation.decoder_repair import DecoderDiagnosed, DecoderRepaired
from trader_jax.papers.overinterpretation.findings import Study
from trader_jax.papers.trader.tables import GridFindings
from trader_jax.report.summaries.base import gain_in_words, metric_name, shown_on
from trader_jax.report.summaries.repair import method_lines, state_lines


@shown_on("grid")
def _grid(found: GridFindings) -> list[str]:
    return [f"{found.finished} of {found.settings} settings are finished.", *method_lines(found.means.get("all", {}))]


@shown_on("study")
def _study(found: Study) -> list[str]:
    trained_on_less = [name for name in found.scores if name.startswith(("mask", "sis", "random"))]
    pairs = "; ".join(f"{name} {found.scores[name]:.1%}, {found.scores_masked[name]:.1%}" for name in trained_on_less)
    lines = [
        found.verdict,
        f"On full text the {metric_name(found.metric)} is {found.scores['full']:.1%}. The floor is {found.floor:.1%}, "
        f"and the model with all masked scores {found.all_masked:.1%}. A simple baseline scores {found.baseline:.1%} "
        f"on the tokens that the model reads, and {found.baseline_whole_text:.1%} on the whole text.",
        f"Trained on less, and scored on full and on masked text: {pairs}.",
    ]
    if found.at_floor and len(found.sets) > 1:
        lines.append(f"Not clearly above the floor: {', '.join(found.at_floor)}.")
    return lines


@shown_on("decoder_diagnosis")
def _decoder_diagnosis(found: DecoderDiagnosed) -> list[str]:
    return state_lines(found.diagnosis)


@shown_on("decoder")
def _decoder(found: DecoderRepaired) -> list[str]:
    before = found.before
    after = found.after
    methods = found.methods
    return [
        f"Verdict: {found.verdict}. Next-word accuracy went from {before.accuracy:.1%} to {after.accuracy:.1%}, "
        f"{gain_in_words(found.gain)}. BLEU went from {before.scores.score:.1%} to {after.scores.score:.1%}.",
        f"The same steps without noise reach {methods['finetune'].accuracy:.1%}, and with noise on random "
        f"dimensions {methods['random_dims'].accuracy:.1%}. Only a lead over those is the diagnosis's own.",
    ]
