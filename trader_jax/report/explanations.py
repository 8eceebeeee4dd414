"""Formats the result of `explain` for the terminal and the HTML report.

An `entry` is one item of `result["explanations"]`: a text, its prediction, each word's weight, the `subset` of words
that alone keeps the prediction, the words whose deletion would `flip` it, and similar training rows (`neighbours`).
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from trader_jax.data.location import RowLocation
from trader_jax.errors import printable, quoted

Result = dict[str, Any]
# Limits for the terminal: texts shown, words listed for or against a prediction, and characters of a neighbour.
SHOWN_TEXTS = 10
NAMED_WORDS = 6
NEIGHBOUR_LENGTH = 100
# Backgrounds among a terminal's 256 colours, from faint to strong: blue for the prediction, and orange against it.
_FOR = (195, 153, 111, 75)
_AGAINST = (230, 223, 216, 208)


class Piece(NamedTuple):
    """A word or the gap before one. `strength` runs from -1 to 1, as a share of the text's largest weight."""

    text: str
    weight: float | None = None
    strength: float = 0.0


def pieces(entry: Result) -> Iterator[Piece]:
    """The text as it was written, cut at its words."""
    largest = max((abs(word["weight"]) for word in entry["words"]), default=0)
    end = 0
    for word in entry["words"]:
        if word["examined"]:
            yield Piece(entry["text"][end : word["start"]])
            yield Piece(word["word"], word["weight"], word["weight"] / largest if largest else 0.0)
            end = word["start"] + len(word["word"])
    yield Piece(entry["text"][end:])


def named(label: str | list[str]) -> str:
    """A label, or a multi-label list, as text."""
    return label if isinstance(label, str) else ", ".join(label) or "no label"


def place(entry: Result) -> str:
    """Where an explained text or a neighbour stands in the user's data, such as "7 (reviews.csv, line 9)"."""
    names = [field.name for field in dataclasses.fields(RowLocation) if field.name in entry]
    return str(RowLocation(**{name: entry[name] for name in names})).removeprefix("row ")


def heading(entry: Result) -> str:
    """The prediction and its confidence, and whether it is correct if the true label is known."""
    prediction = entry["prediction"]
    odds = "" if entry["confidence"] is None else f" ({entry['confidence']:.1%})"
    if isinstance(prediction, str):
        answer = f"Replied {_answer(entry)}." if "reply" in entry else f"Predicted {prediction}{odds}."
    else:
        why = "why" if entry["explained"] in prediction else "why not"
        answer = f"Predicted {_answer(entry)}. This is {why} {entry['explained']}{odds}."
    if entry["right"] is None:
        return answer
    return f"{answer} Right." if entry["right"] else f"{answer} Wrong: the label is {named(entry['label'])}."


def _answer(entry: Result) -> str:
    """The prediction for a text or an edited one, with the model's own words where they are no label."""
    if "reply" not in entry:
        return named(entry["prediction"])
    reply = quoted([entry["reply"]])
    if isinstance(entry["prediction"], str):
        return f"{reply}, which is no label"
    return f"{named(entry['prediction'])}, from the reply {reply}"


def weight_text(entry: Result, weight: float) -> str:
    """Log-odds, or a share of the trials for a model without confidence."""
    return f"{weight:+.0%}" if entry["confidence"] is None else f"{weight:+.2f}"


def _with_weight(entry: Result, word: Result) -> str:
    """A punctuation mark is quoted, to tell it from those of the list."""
    spelled = word["word"] if any(map(str.isalnum, word["word"])) else f'"{word["word"]}"'
    return f"{spelled} {weight_text(entry, word['weight'])}"


def evidence(entry: Result) -> list[tuple[str, str]]:
    """`(title, line)` pairs: the words for and against the prediction, those that suffice, and those that flip it."""
    if not any(word["examined"] for word in entry["words"]):
        return [("No words", "this is what the model says without input")]
    ranked = sorted(entry["words"], key=lambda word: -abs(word["weight"]))
    lines = []
    for title, sign in (("For", 1), ("Against", -1)):
        words = [_with_weight(entry, word) for word in ranked if sign * word["weight"] >= 0.005]
        if words:
            lines.append((title, ", ".join(words[:NAMED_WORDS])))

    def outcome(words: list[str], trial: Result) -> str:
        odds = "" if trial["confidence"] is None else f", with {trial['confidence']:.1%} for {entry['explained']}"
        return f'"{" ".join(words)}" gives {_answer(trial)}{odds}'

    flip = f"deleting {outcome(entry['flip'], entry['flip_trial'])}" if entry["flip"] else "no deletion was found"
    enough = outcome(entry["subset"], entry["subset_trial"]) if entry["subset"] else "no words were found"
    if entry.get("is_default"):
        enough += ". So does a text without words"
    return [*lines, ("Enough alone", enough), ("Flip", flip)]


def mistakes_first(result: Result) -> list[Result]:
    return sorted(result["explanations"], key=lambda entry: entry["right"] is not False)


def _with_ansi_colour(piece: Piece) -> str:
    if not (level := round(abs(piece.strength) * len(_FOR))):
        return printable(piece.text)
    return f"\x1b[30;48;5;{(_FOR if piece.strength > 0 else _AGAINST)[level - 1]}m{printable(piece.text)}\x1b[0m"


def terminal_lines(result: Result, colour: bool) -> Iterator[str]:
    """The summary, and the first explanations."""
    yield from map(printable, result["summary"])
    entries = mistakes_first(result)
    for entry in entries[:SHOWN_TEXTS]:
        yield ""
        if len(entries) > 1:
            yield printable(f"Row {place(entry)}. {heading(entry)}")
        yield "  " + ("".join(map(_with_ansi_colour, pieces(entry))) if colour else printable(entry["text"]))
        for title, line in evidence(entry):
            yield printable(f"  {title}: {line}")
        for near in entry["neighbours"]:
            text = near["text"]
            if len(text) > NEIGHBOUR_LENGTH:
                text = text[:NEIGHBOUR_LENGTH] + "..."
            yield printable(f"  Like training row {place(near)} ({named(near['label'])}): {text}")
    if len(entries) > SHOWN_TEXTS:
        yield f"\n{len(entries) - SHOWN_TEXTS} more are in the report, which --workdir writes."
