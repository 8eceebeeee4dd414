"""Turns an audit's figures into findings and advice.

A subset is a set of words that alone keeps a prediction, and an empty one means that no word is needed. The floor is
the score of a model that has learned nothing, such as the majority class.
"""

from trader_jax.audits.subsets import SubsetSummary
from trader_jax.audits.suspects import Suspect
from trader_jax.errors import counted, quoted
from trader_jax.training.tasks.task import Scores

# The shares of empty subsets, and of subsets with only stop words, at or above which each is reported.
MANY_EMPTY = 0.1
MANY_STOP_WORDS = 0.2
# Fewer subsets than this cannot show that a model is sound.
FEW_SUBSETS = 20


def audit_verdict(
    scores: Scores,
    floor: Scores,
    sis: SubsetSummary,
    suspects: list[Suspect] | None,
    field: str | None,
    edits_texts: bool,
) -> tuple[str, list[str]]:
    """The verdict in words, and the name of each thing found, worst first. `suspects` is None if none were sought."""
    findings = {}
    has_confidence = sis.threshold is not None
    if scores.low <= floor.score:
        findings["at_floor"] = (
            f"The model is not clearly better than its floor, {floor.name}. Improve it, or audit it on "
            "more texts, before reading much into its reasons."
        )
    if words := [suspect.word for suspect in suspects or ()]:
        findings["shortcuts"] = (
            f"The model may rely on shortcuts: it follows {quoted(words, 5)}, which seem to be no reason for their "
            "class. If such a word is no real reason for its class, run repair with --ignore_words."
        )
    if sis.not_reached and not sis.count:
        findings["budget_spent"] = "The budget ran out before any subset was found. Audit again with a higher --budget."
    elif sis.no_label == sis.texts:
        findings["no_label"] = (
            "No reply is a label, so there are no subsets to judge. Have the function return one of the labels alone."
        )
    elif sis.confident == 0:
        findings["no_confident_text"] = (
            f"No text reaches the threshold of {sis.threshold:g}, so there are no subsets to judge. "
            "Audit again with a lower --threshold, or for code search a higher --rank."
        )
    elif has_confidence and (sis.empty_share or 0) >= MANY_EMPTY:
        # A model without confidence has to name some class for an empty text too, so that is no fault of it.
        advice = _empty_subsets_advice(sis, field, edits_texts)
        findings["empty_subsets"] = (
            f"{sis.empty_share:.0%} of the confident predictions stand with every word masked: {advice}"
        )
    if (sis.stop_words_share or 0) >= MANY_STOP_WORDS:
        training_advice = "" if edits_texts else ", or train with --mask_rate or --ensemble"
        findings["stop_words"] = (
            f"The model overinterprets: {sis.stop_words_share:.0%} of its subsets are only stop words and "
            f"punctuation. Look for a style that gives one class away{training_advice}."
        )
    if not findings and sis.count < FEW_SUBSETS:
        advice = "Give more texts, or a lower --threshold." if has_confidence else "Give more texts."
        if sis.not_reached:
            advice = "Give a higher --budget."
        subsets_are = counted(sis.count, "subset is", "subsets are")
        findings["few_subsets"] = f"{subsets_are} too few to clear the model. {advice}"
    shortcuts = "" if suspects is None else ", and no word looks like a shortcut"
    kinds = "empty or only stop words" if has_confidence else "only stop words"
    basis = ""
    if has_confidence and sis.confident != sis.texts:
        basis = f"That rests on the {sis.confident:,} of {sis.texts:,} texts that reach the threshold. "
    clear = (
        f"No sign of overinterpretation: few subsets are {kinds}{shortcuts}. {basis}"
        "Read the deciding words to confirm that they are reasons you accept."
    )
    return " ".join(findings.values()) or clear, list(findings)


def _empty_subsets_advice(sis: SubsetSummary, field: str | None, edits_texts: bool) -> str:
    if field is not None:
        return f"they do not rest on the field {field!r}. Audit another --field, or train longer."
    replacement = "unknown" if edits_texts else "zero"
    training_advice = "" if edits_texts else " or train with --mask_rate"
    return (
        f"the model says {quoted(sis.empty_labels)} by default. Check that with --replacement={replacement} or a "
        f"higher --threshold; if it holds, balance the classes{training_advice}."
    )
