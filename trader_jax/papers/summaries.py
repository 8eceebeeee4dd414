"""The summary sentences for the experiments of the TRADER and overinterpretation papers.

`@shown_on(page)` registers the function that summarises the findings on that report page. The "floor" is the score of a
trivial predictor, such as the majority class.
"""

from trader_jax.papers.overinterpretation.decoder_repair import DecoderDiagnosed, DecoderRepaired
from trader_jax.papers.overinterpretation.findings import Study
from trader_jax.papers.trader.tables import GridFindings
from trader_jax.report.summaries.base import gain_in_words, metric_name, points, points_with_range, shown_on
from trader_jax.report.summaries.names import variant_name
from trader_jax.report.summaries.repair import method_lines, state_lines


@shown_on("grid")
def _grid(found: GridFindings) -> list[str]:
    lines = [f"{found.finished} of {found.settings} settings are finished.", *method_lines(found.means.get("all", {}))]
    on_test = {each.method: each for each in found.picked if each.picked_by == "test"}
    if on_test:
        trader = on_test["trader"]
        lines.append(
            "Invalid, since the test split picks the run: the best of TRADER's candidates gains "
            f"{points(trader.test)} points there, and {points(trader.validation)} on the validation split. The best of "
            f"as many runs without regulation gains {points(on_test['plain'].test)}."
        )
    return lines


@shown_on("study")
def _study(found: Study) -> list[str]:
    leads = {name: points_with_range(*lead) for name, lead in found.leads.items()}
    lines = [
        found.verdict,
        f"On full text the {metric_name(found.metric)} is {found.scores['full']:.1%}. The floor is {found.floor:.1%}.",
        f"With all masked the model scores {found.all_masked:.1%}, so the words add {leads['all_masked']}.",
        f"A simple baseline scores {found.baseline_whole_text:.1%} on the whole text, and {found.baseline:.1%} on the "
        f"tokens that the model reads. The model's lead over that is {leads['baseline']}.",
    ]
    for name, score in found.scores.items():
        if name.startswith(("mask", "sis", "random")):
            line = f"{variant_name(name)}: {score:.1%} on full text, and {found.scores_masked[name]:.1%} on such text."
            if name == "sis" and found.size_alone is not None:
                line += f" The size of a subset alone gives {found.size_alone:.1%}."
            lines.append(line)
        elif name.startswith("pretrained"):
            lines.append(f"{variant_name(name)}: {score:.1%}.")
    for new in filter(None, (studied.new_code for studied in found.sets.values())):
        lines.append(
            f"On the {new.rows} test rows that have no near copy in training, the model scores {new.full.score:.1%}, "
            f"and the baseline {new.baseline.score:.1%}."
        )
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
