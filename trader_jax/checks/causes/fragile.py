"""Answers that change with a typo, letter case or punctuation."""

from collections.abc import Callable

import numpy as np
import regex
from jaxtyping import Int

from trader_jax.checks.advice import model_kind
from trader_jax.checks.editing import MAX_EDITED_TEXTS, sample_rows
from trader_jax.checks.findings import Cause, CheckResult, Measurement
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES, ScoredRows, answers_differ
from trader_jax.checks.significance import FALSE_ALARM_RATE, sign_test
from trader_jax.checks.trials import EditTrial
from trader_jax.models.model import Model
from trader_jax.probes.noise import REPEATED_TEXTS, repeats_differ

# A model is fragile if the lower bound of the share of answers that an edit changes reaches this. A typo in a
# short text changes a few in a hundred for any model.
FRAGILE = 0.1
# The errors on new texts are estimated as if this share of them had the edit. It is a guess, so they count as hidden.
EXPOSURE = 0.1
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


@register_check("fragile", order=90, multi_label=True)
def find(inputs: CheckInputs) -> CheckResult:
    """Makes each edit to held-out texts. It is a cause if many answers change, and accuracy does too."""
    held_out = inputs.held_out
    random = inputs.random()
    sample = sample_rows(np.arange(len(held_out)), MAX_EDITED_TEXTS, random)
    causes = []
    measurements = []
    scale = len(held_out) / len(sample)
    for name, (description, edit) in EDITS.items():
        edited = {row: edit(held_out.data.texts[row], random) for row in sample}
        edited = {row: text for row, text in edited.items() if text != held_out.data.texts[row]}
        if not edited:
            continue
        rows = np.array(list(edited))
        after = held_out.rescored(rows, list(edited.values()))
        is_changed = answers_differ(after.predicted, held_out.predicted[rows])
        changed = np.flatnonzero(is_changed)
        control = _asked_again(held_out, rows, changed)
        changed_in_control = answers_differ(control, held_out.predicted[rows])
        beyond_chance = np.isin(np.arange(len(rows)), changed[int(changed_in_control.sum()) :])
        share = after.resampler.proportion(beyond_chance)
        sentence = f"{description.capitalize()} changes {share.value:.1%} of the answers"
        sentence += (
            f", beyond the {changed_in_control.mean():.1%} that change at random." if changed_in_control.any() else "."
        )
        measurements.append(Measurement(f"changed_by_{name}", share.value, sentence))
        level = FALSE_ALARM_RATE / 2 / len(EDITS)
        if (
            sign_test(int((is_changed & ~changed_in_control).sum()), int((changed_in_control & ~is_changed).sum()))
            > level
        ):
            continue
        fixed = rows[held_out.wrong[rows] & ~after.wrong]
        broken = int((~held_out.wrong[rows] & after.wrong).sum())
        # No one can be advised to add typos.
        helps = name != "typo" and sign_test(len(fixed), broken) <= level
        harms = sign_test(broken, len(fixed)) <= level and share.low >= FRAGILE
        if not (helps or harms):
            continue
        hidden = EXPOSURE * (broken - len(fixed)) * scale if harms else 0.0
        examples = [
            held_out.example(rows[place], f"{edited[rows[place]][:200]!r}: {after.answer(place)}")
            for place in np.flatnonzero(is_changed & ~changed_in_control)[:MAX_EXAMPLES]
        ]
        cause = Cause(
            "fragile",
            f"The model depends on how a text is typed. {sentence}",
            hidden or (len(fixed) - broken) * scale,
            (name,),
            f"Apply {description} to every text before the model reads it." if helps else _advice(name, inputs.model),
            (f"In {len(rows):,} held-out texts, it fixes {len(fixed)} answers and breaks {broken}.",),
            tuple(examples),
            tuple(fixed.tolist()) if helps else (),
            hidden,
            hidden_is_guess=True,
        )
        # How new texts will be typed is unknown, so guarding against an edit has no forecast.
        causes.append(cause.with_forecast(EditTrial(rows, ~after.wrong, scale).forecast(inputs) if helps else None))
    return CheckResult(tuple(causes), tuple(measurements))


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


def _asked_again(
    held_out: ScoredRows, rows: Int[np.ndarray, " rows"], changed: Int[np.ndarray, " some"]
) -> Int[np.ndarray, "rows *labels"]:
    """The control: the answers for the same texts with no edit. Only a model that answers at random gives others."""
    texts = [held_out.data.texts[row] for row in rows.tolist()]
    # If there is any noise, it is likeliest to show where an answer has just changed.
    if repeats_differ(held_out.model, [texts[place] for place in changed[:REPEATED_TEXTS].tolist()]):
        return held_out.model.resample(texts).decisions
    return held_out.predicted[rows]
