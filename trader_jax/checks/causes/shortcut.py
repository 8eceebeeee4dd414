"""Words that the model takes as a sign of a class although they are no reason for it."""

from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES
from trader_jax.checks.shortcuts.finder import ConfirmedCandidate, find_shortcuts
from trader_jax.checks.shortcuts.group_names import GroupNameBias
from trader_jax.errors import quoted
from trader_jax.models.model import Ability, Model


@register_check("shortcut", order=60, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Reports what `find_shortcuts` finds: one cause for words from the data, and one for names of groups."""
    search = find_shortcuts(inputs.held_out, inputs.train, inputs.seed)
    causes = []
    if search.confirmed:
        causes.append(_words_cause(search.confirmed, inputs.model))
    if search.group_names:
        causes.append(_group_names_cause(search.group_names, inputs.model))
    if not search.unused:
        return CheckResult(tuple(causes))
    sentence = (
        f"In the data, {quoted(search.unused, 5)} could serve as a shortcut, but the model was not seen to use it."
    )
    return CheckResult(tuple(causes), (Measurement("unused_shortcuts", len(search.unused), sentence),))


def _words_cause(confirmed: list[ConfirmedCandidate], model: Model) -> Cause:
    shortcuts = [each.shortcut for each in confirmed]
    names = tuple(shortcut.name for shortcut in shortcuts)
    seen = sum(each.seen_errors for each in confirmed)
    hidden = sum(each.hidden_errors for each in confirmed)

    worst = ", ".join(f"{shortcut.name!r} for {model.labels[shortcut.label]!r}" for shortcut in shortcuts[:3])
    summary = f"The model takes words as a sign of a class although they seem to be no reason for it: {worst}."
    if hidden > seen:
        summary += " Most of the harm will show only on new texts that use these words differently."

    phrases = [phrase for shortcut in shortcuts for phrase in shortcut.phrases]
    single_words = [phrase[0] for phrase in phrases if len(phrase) == 1 and phrase[0].isalnum()]
    remedy = f"If {quoted(names, 3)} should not decide, remove it from the texts and train again"
    if single_words and model.can(Ability.RETOKENIZING):
        remedy += f", or run repair --ignore_words={','.join(single_words)}"

    examples_each = max(MAX_EXAMPLES // len(confirmed), 1)
    return Cause(
        kind="shortcut",
        summary=summary,
        errors=seen + hidden,
        items=names,
        remedy=f"{remedy}.",
        evidence=tuple(each.evidence for each in confirmed),
        examples=tuple(example for each in confirmed for example in each.examples[:examples_each]),
        rows=tuple(sorted({row for each in confirmed for row in each.rows})),
        hidden=hidden,
    )


def _group_names_cause(bias: GroupNameBias, model: Model) -> Cause:
    names = tuple(shortcut.name for shortcut in bias.shortcuts)
    class_name = model.labels[bias.shortcuts[0].label]
    remedy = f"Add training texts that name these groups and are not {class_name!r}."
    if model.can(Ability.RETOKENIZING):
        remedy += f" If the names should not count, run repair --ignore_words={','.join(names)}."
    return Cause(
        kind="shortcut",
        summary=f"The model relies on names of groups of people: {quoted(names, 5)} push a text toward "
        f"{class_name!r}, whatever it says about them.",
        errors=bias.errors,
        items=names,
        remedy=remedy,
        evidence=bias.evidence,
        examples=bias.examples,
        rows=bias.rows,
    )
