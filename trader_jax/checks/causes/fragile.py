"""Answers that change with a typo, letter case or punctuation."""

from collections.abc import Callable

import numpy as np
import regex
from jaxtyping import Int

from trader_jax.checks.advice import model_kind
from trader_jax.checks.budget import MIN_TRIAL_TEXTS, affordable
from trader_jax.checks.editing import MAX_EDITED_TEXTS
from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES, ScoredRows, answers_differ
from trader_jax.checks.significance import FALSE_ALARM_RATE, sign_test
from trader_jax.checks.symptoms import AFTER_GENERAL_CAUSES
from trader_jax.checks.trials import EditTrial
from trader_jax.errors import counted
from trader_jax.models.function_model import BudgetSpent
from trader_jax.models.model import Ability, Classified, Model
from trader_jax.probes.noise import differs, repeats_differ

# A model is fragile if the lower bound of the share of answers that an edit changes reaches this. A typo in a
# short text changes a few in a hundred for any model.
FRAGILE = 0.1
# The errors on new texts are estimated as if this share of them had the edit. It is a guess, so they count as hidden.
EXPOSURE = 0.1
# An edit is tried on so many texts in all, stage by stage, until its effect is clear.
STAGES = (40, 150, 400, MAX_EDITED_TEXTS)
# An edit that has mended a smaller share of the answers so far, net of those it broke, is not tried further.
MIN_NET_GAIN = 0.01
# So many texts are sent again to see whether the model answers at random.
NOISE_TEXTS = 12
_LONG_WORD = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}]{4,}")
_PUNCTUATION = regex.compile(r"[.,;:!。、，]+(?!\w)")


def _typo(text: str, random: np.random.Generator) -> str:
    """Swaps two letters inside one word."""
    if not (words := list(_LONG_WORD.finditer(text))):
        return text
    word = words[random.integers(len(words))]
    place = random.integers(word.start() + 1, word.end() - 2)
    return text[:place] + text[place + 1] + text[place] + text[place + 2 :]


# Each edit's name in results, its description, and the edit.
EDITS: dict[str, tuple[str, Callable[[str, np.random.Generator], str]]] = {
    "typo": ("one typo", _typo),
    "lower_case": ("lower case", lambda text, _: text.lower()),
    "upper_case": ("upper case", lambda text, _: text.upper()),
    "punctuation": ("dropping punctuation", lambda text, _: _PUNCTUATION.sub("", text)),
}
# Each edit is tested in both directions.
_LEVEL = FALSE_ALARM_RATE / 2 / len(EDITS)


@register_check("fragile", Ability.NEW_TEXTS, order=AFTER_GENERAL_CAUSES + 40, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Makes each edit to held-out texts. It is a cause if many answers change, and accuracy does too."""
    held_out = inputs.held_out
    random = inputs.random()
    sample = random.permutation(len(held_out))[:MAX_EDITED_TEXTS].tolist()
    results = []
    for name, (_, edit) in EDITS.items():
        edited = {row: edit(held_out.data.texts[row], random) for row in sample}
        edited = {row: text for row, text in edited.items() if text != held_out.data.texts[row]}
        if not edited:
            continue
        try:
            after = _try_edit(held_out, edited, can_help=name != "typo")
            rows = np.array(list(edited))[: len(after)]
            scale = len(held_out) / len(sample) * len(edited) / len(rows)
            results.append(_judge_edit(inputs, name, rows, edited, after, scale))
        except BudgetSpent:
            # What was found holds, but an unfinished check must not look like a clean result.
            if not any(result.causes for result in results):
                raise
    causes = tuple(cause for result in results for cause in result.causes)
    return CheckResult(causes, tuple(each for result in results for each in result.measurements))


def _try_edit(held_out: ScoredRows, edited: dict[int, str], can_help: bool) -> ScoredRows:
    """The answers for the first of the edited texts: for as many as it takes to tell whether the edit matters."""
    rows = np.array(list(edited))
    texts = list(edited.values())
    answers = []
    done = 0
    for goal in STAGES:
        count = affordable(held_out.model, min(goal, len(rows)) - done, at_least=MIN_TRIAL_TEXTS)
        answers.append(held_out.model.classify(texts[done : done + count]))
        done += count
        before = held_out.take(rows[:done])
        after = before.with_answers(Classified.concatenate(answers))
        if done < goal or _is_settled(before, after, can_help):
            break
    return after


def _is_settled(before: ScoredRows, after: ScoredRows, can_help: bool) -> bool:
    """Whether more texts could hardly make the edit a cause, or it plainly is one already."""
    if before.model.can(Ability.CONFIDENCE) and np.array_equal(before.probabilities, after.probabilities):
        return True
    if len(before) < STAGES[1]:
        return False
    share = before.resampler.proportion(answers_differ(after.predicted, before.predicted))
    fixed = int((before.wrong & ~after.wrong).sum())
    broken = int((~before.wrong & after.wrong).sum())
    if share.low >= FRAGILE and sign_test(broken, fixed) <= _LEVEL / 10:
        return True
    may_help = can_help and fixed - broken >= MIN_NET_GAIN * len(before)
    may_harm = share.high >= 1.25 * FRAGILE and broken >= fixed
    return not (may_help or may_harm)


def _judge_edit(
    inputs: CheckInputs,
    name: str,
    rows: Int[np.ndarray, " rows"],
    edited: dict[int, str],
    after: ScoredRows,
    scale: float,
) -> CheckResult:
    """`after` has the answers for the `edited` texts of the `rows`, each of which stands for `scale` held-out rows."""
    held_out = inputs.held_out
    description = EDITS[name][0]
    is_changed = answers_differ(after.predicted, held_out.predicted[rows])
    changed = np.flatnonzero(is_changed)
    changed_in_control = answers_differ(_without_edit(held_out, rows, changed), held_out.predicted[rows])
    beyond_chance = np.isin(np.arange(len(rows)), changed[int(changed_in_control.sum()) :])
    share = after.resampler.proportion(beyond_chance)
    sentence = f"{description.capitalize()} changes {share.value:.1%} of {len(rows):,} answers"
    sentence += f", beyond the {changed_in_control.mean():.1%} that change anyway." if changed_in_control.any() else "."
    measured = (Measurement(f"changed_by_{name}", share.value, sentence),)
    only_by_edit = is_changed & ~changed_in_control
    if sign_test(int(only_by_edit.sum()), int((changed_in_control & ~is_changed).sum())) > _LEVEL:
        return CheckResult(measurements=measured)

    fixed = rows[held_out.wrong[rows] & ~after.wrong]
    broken = int((~held_out.wrong[rows] & after.wrong).sum())
    # No one can be advised to add typos.
    helps = name != "typo" and sign_test(len(fixed), broken) <= _LEVEL
    harms = sign_test(broken, len(fixed)) <= _LEVEL and share.low >= FRAGILE
    if not (helps or harms):
        return CheckResult(measurements=measured)
    hidden = EXPOSURE * (broken - len(fixed)) * scale if harms else 0.0
    examples = [
        held_out.example(rows[place], f"{edited[rows[place]][:200]!r}: {after.answer(place)}")
        for place in np.flatnonzero(only_by_edit)[:MAX_EXAMPLES]
    ]
    cause = Cause(
        "fragile",
        f"The model depends on how a text is typed. {sentence}",
        hidden or (len(fixed) - broken) * scale,
        (name,),
        f"Apply {description} to every text before the model reads it." if helps else _advice(name, inputs.model),
        (f"In {counted(len(rows), 'held-out text')}, it fixes {counted(len(fixed), 'answer')} and breaks {broken}.",),
        tuple(examples),
        tuple(fixed.tolist()) if helps else (),
        hidden,
        hidden_is_guess=True,
    )
    # How new texts will be typed is unknown, so guarding against an edit has no forecast.
    forecast = EditTrial(rows, ~after.wrong, scale).forecast(inputs) if helps else None
    return CheckResult((cause.with_forecast(forecast),), measured)


def _advice(edit: str, model: Model) -> str:
    if edit != "typo":
        return "If new texts may be typed so, normalize every text in the same way, in training and in use."
    advice = "If new texts will have more typos than these, add training texts with typos"
    kind = model_kind(model)
    if kind == "ours":
        return f"{advice}, or train with --mask_rate=0.15, so that no one word decides."
    if kind == "estimator":
        return f"{advice}, or add character n-grams to the features (analyzer='char_wb')."
    return f"{advice}."


def _without_edit(
    held_out: ScoredRows, rows: Int[np.ndarray, " rows"], changed: Int[np.ndarray, " some"]
) -> Int[np.ndarray, "rows *labels"]:
    """The control: the answers for the same texts once more. Only a model that answers at random gives others.

    A space is added at first, so that a model which ignores it is never sent the same text twice.
    """
    model = held_out.model
    black_box = model.black_box
    texts = [held_out.data.texts[row] for row in rows.tolist()]
    # If there is any noise, it is likeliest to show where an answer has just changed.
    tried = [texts[place] for place in changed[:NOISE_TEXTS].tolist()]
    if not (black_box and tried and differs(model.classify(tried), model.classify(_with_space(tried))).any()):
        return held_out.predicted[rows]
    if black_box.budget is not None:
        return model.classify(_with_space(texts)).decisions
    return model.resample(texts).decisions if repeats_differ(model, tried) else held_out.predicted[rows]


def _with_space(texts: list[str]) -> list[str]:
    return [f"{text} " for text in texts]
