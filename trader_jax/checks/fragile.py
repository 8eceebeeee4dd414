"""Answers that change with a typo, letter case or punctuation."""

from collections.abc import Callable

import numpy as np
import regex

from trader_jax.checks.base import (
    FALSE_ALARMS,
    MOST_EXAMPLES,
    Cause,
    Check,
    Evidence,
    Findings,
    Measurement,
    differ,
)
from trader_jax.checks.chance import more_wins
from trader_jax.checks.editing import MOST_EDITED, at_most
from trader_jax.stats.intervals import proportion

# A model is fragile if an edit surely changes this share of its answers.
FRAGILE = 0.1
# Hidden errors are counted as if this share of new texts were written so.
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


def find(evidence: Evidence) -> Findings:
    """Makes each edit to held-out texts. It is a cause if many answers change, and accuracy does too."""
    held_out, random = evidence.held_out, evidence.random()
    sample = at_most(np.arange(len(held_out)), MOST_EDITED, random)
    causes, measurements, scale = [], [], len(held_out) / len(sample)
    for name, (description, edit) in EDITS.items():
        edited = {row: new for row in sample if (new := edit(text := held_out.data.texts[row], random)) != text}
        if not edited:
            continue
        rows = np.array(list(edited))
        after = held_out.rescored(rows, list(edited.values()))
        changed = np.flatnonzero(differ(after.predicted, held_out.predicted[rows]))
        share = proportion(len(changed), len(rows))
        sentence = f"{description.capitalize()} changes {share.value:.1%} of the answers."
        measurements.append(Measurement(f"changed_by_{name}", share.value, sentence))
        mended, spoiled = rows[held_out.wrong[rows] & ~after.wrong], int((~held_out.wrong[rows] & after.wrong).sum())
        helps = more_wins(len(mended), spoiled) <= FALSE_ALARMS / 2 / len(EDITS)
        harms = more_wins(spoiled, len(mended)) <= FALSE_ALARMS / 2 / len(EDITS) and share.low >= FRAGILE
        if not (helps or harms):
            continue
        hidden = EXPOSURE * (spoiled - len(mended)) * scale if harms else 0.0
        remedy = "Add training texts with typos, or train with --mask_rate=0.15, so that no one word decides."
        examples = [
            held_out.example(rows[place], f"{edited[rows[place]][:200]!r}: {after.answer(place)}")
            for place in changed[:MOST_EXAMPLES]
        ]
        causes.append(
            Cause(
                "fragile",
                f"The model depends on how a text is typed. {sentence}",
                hidden or (len(mended) - spoiled) * scale,
                (name,),
                remedy if name == "typo" else "Tidy every text in the same way, in training and in use.",
                (f"In {len(rows):,} held-out texts, it mends {len(mended)} answers and spoils {spoiled}.",),
                tuple(examples),
                tuple(mended.tolist()) if helps else (),
                hidden,
            )
        )
    return Findings(tuple(causes), tuple(measurements))


CHECK = Check("fragile", find, multi_label=True)
