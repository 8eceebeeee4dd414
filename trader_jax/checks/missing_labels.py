"""Labels that the data has and the model lacks: a finding about the model, unless they are a mistake in naming."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.labels import is_number, label_key
from trader_jax.data.record import SplitRecord
from trader_jax.data.splits import HELD_OUT
from trader_jax.errors import UserError, quoted
from trader_jax.models.model import Ability, Classified, Model

# Shorter names that differ in one letter, such as "A" and "B" or "LOC" and "DOC", are different classes.
MIN_LETTERS_FOR_TYPO = 5
# A name is taken for that of a class which no row has if `difflib` rates them so alike. It is `difflib`'s own default.
MIN_RESEMBLANCE = 0.6
_ANSWERING = frozenset({Ability.NEW_TEXTS, Ability.CONFIDENCE, Ability.PROBABILITIES})


@dataclasses.dataclass(frozen=True, eq=False)
class ExtendedModel(Model):
    """A model with further labels, which it never gives. Rows with those labels can then be scored like any others."""

    original: Model
    labels: tuple[str, ...]
    record: SplitRecord
    origin: dict[str, Any]
    thresholds: tuple[float, ...]

    def words(self, text: str) -> list[str]:
        return self.original.words(text)

    def describe(self) -> dict[str, Any]:
        return self.original.describe()

    def _probabilities(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        return self._classify(texts).probabilities

    def _classify(self, texts: list[str]) -> Classified:
        return self._extended(self.original.classify(texts))

    def classify_rows(self, rows: Dataset) -> Classified:
        return self._extended(self.original.classify_rows(rows))

    def has_answers(self, rows: Dataset) -> Bool[np.ndarray, " rows"]:
        return self.original.has_answers(rows)

    def lacks(self, ability: Ability) -> str | None:
        return self.original.lacks(ability) if ability in _ANSWERING else super().lacks(ability)

    @property
    def abilities(self) -> frozenset[Ability]:
        return self.original.abilities & _ANSWERING

    @property
    def answer_columns(self) -> frozenset[str]:
        return self.original.answer_columns

    def _extended(self, classified: Classified) -> Classified:
        padding = ((0, 0), (0, len(self.labels) - len(self.original.labels)))
        decisions = np.pad(classified.decisions, padding) if self.multi_label else classified.decisions
        return Classified(np.pad(classified.probabilities, padding), decisions, replies=classified.replies)

    def _class_of(self, name: str) -> int | None:
        return self.labels.index(name) if name in self.labels else class_number(self.original, name)


def with_missing_labels(model: Model, data: Dataset) -> Model:
    """The model itself if it knows every label of these rows, and else an `ExtendedModel` that does."""
    missing = missing_labels(model, data)
    if not missing:
        return model
    thresholds = model.thresholds + (1.0,) * len(missing) if model.multi_label else ()
    return ExtendedModel(model, (*model.labels, *missing), model.record, model.origin, thresholds)


def missing_labels(model: Model, data: Dataset) -> list[str]:
    """The labels of these rows that match no class of the model, sorted."""
    return [name for name in label_names(data) if class_number(model, name) is None]


def class_number(model: Model, name: str) -> int | None:
    """The class that a label of the data stands for, or None if the model lacks it."""
    return model._class_of(name)


def label_names(data: Dataset) -> list[str]:
    """The labels that these rows have, sorted. `data.classes` also lists those of the other splits."""
    return sorted({name for label in set(data.labels) for name in names_in(label)})


def has_any_label(data: Dataset, names: Collection[str]) -> Bool[np.ndarray, " rows"]:
    """Which rows have one of these labels."""
    wanted = set(names)
    return np.fromiter((not wanted.isdisjoint(names_in(label)) for label in data.labels), bool, len(data))


def declared_label(name: str | None, data: Dataset) -> str | None:
    """The data's spelling of the label that `--out_of_scope` names, or that name itself if no row has it."""
    if not name:
        return None
    if data.multi_label:
        raise UserError("--out_of_scope is for one class a text. With several labels, such a text simply has none.")
    names = label_names(data)
    matches = [each for each in names if label_key(each) == label_key(name)]
    if matches:
        return matches[0]
    if meant := [each for each in names if _is_misspelling(name, each)]:
        raise UserError(f"No row has the label --out_of_scope={name}. Did you mean {meant[0]!r}?")
    return name.strip()


def refuse_naming_mistakes(
    missing: Sequence[str], known: Sequence[str], used: Collection[str], owner: str, declared: str | None = None
) -> None:
    """Raises a `UserError` if a missing label looks like another name for a known class.

    Args:
        missing: The labels that match none of `known`.
        known: The classes of the model, or of its training rows.
        used: Those of `known` that the rows in question have.
        owner: Who knows them, for the message.
        declared: The label that the user says is out of scope, which is never a mistake.
    """
    suspects = [name for name in missing if name != declared]
    unused = [name for name in known if name not in used]
    problem = f"The data has the label {quoted(suspects)}, but {owner} knows only {quoted(known)}."
    if suspects and not used:
        raise UserError(f"{problem} Rename them in the data, or give a model's classes your names with --labels.")
    for name in suspects:
        meant = [each for each in known if _is_misspelling(name, each)]
        # With more unused classes than missing labels, the rows just do not cover every class.
        if len(unused) <= len(suspects):
            meant += [each for each in unused if _is_other_name(name, each)]
        if meant:
            raise UserError(
                f"{problem} Is {name!r} another name for {meant[0]!r}? Rename it in the data, or give a model's "
                f"classes your names with --labels. If its texts belong to no class, pass --out_of_scope={name}."
            )
    # Classes 0 to 4 against labels 1 to 5: all but one match by name, and every match is wrong.
    if suspects and len(suspects) == len(unused) and all(map(is_number, [*suspects, *_numbers_in(unused)])):
        raise UserError(
            f"{problem} No row has {quoted(unused)}, so the two may be numbered differently. Give a model's classes "
            f"your names with --labels. If those texts belong to no class, pass --out_of_scope={suspects[0]}."
        )


def refuse_misnamed_labels(model: Model, data: Dataset, declared: str | None = None) -> None:
    """`refuse_naming_mistakes` for a model and all the rows that were given with it."""
    numbers = {name: class_number(model, name) for name in label_names(data)}
    missing = [name for name, number in numbers.items() if number is None]
    used = {model.labels[number] for number in numbers.values() if number is not None}
    refuse_naming_mistakes(missing, model.labels, used, "the model", declared)
    # A model from outside also takes the start of a class's name as that class.
    declared_class = class_number(model, declared) if declared else None
    others = [number for name, number in numbers.items() if name != declared]
    if declared_class is not None and declared_class in others:
        raise UserError(
            f"The model reads both --out_of_scope={declared} and another label as its class "
            f"{model.labels[declared_class]!r}. Give those rows a label that starts differently."
        )
    # A model from outside also takes its classes' positions as labels, where a further number shows a shift.
    by_position = any(is_number(name) and name not in model.labels for name in numbers if name not in missing)
    if by_position and (beyond := [name for name in missing if is_number(name) and name != declared]):
        raise UserError(
            f"The data has the label {quoted(beyond)}, but the model knows only {quoted(model.labels)}, which count "
            f"from 0. Give its classes your names with --labels, or pass --out_of_scope={beyond[0]}."
        )


def learnable_rows(data: Dataset, declared: str | None = None) -> Dataset:
    """The rows for training and tuning a new model: all but the held-out rows whose label no training row has."""
    is_held_out = np.isin(data.splits, HELD_OUT)
    known = label_names(data.take(~is_held_out))
    held_out_names = label_names(data.take(is_held_out))
    missing = sorted(set(held_out_names) - set(known))
    # A new multi-label model gets an output for every label.
    if not (known and missing) or data.multi_label:
        return data
    refuse_naming_mistakes(missing, known, set(held_out_names) & set(known), "the training split", declared)
    classes = tuple(name for name in data.classes if name not in missing)
    return dataclasses.replace(data.take(~has_any_label(data, missing)), classes=classes)


def _numbers_in(names: Sequence[str]) -> list[str]:
    return [name.removeprefix("LABEL_") for name in names]


def _letters(name: str) -> str:
    """Without separators. A sign or a symbol, as in "-1" and "C++", is kept."""
    return re.sub(r"(?<=\w)[\s_./-]+(?=\w)|[?!]+$", "", label_key(name))


def _is_misspelling(name: str, known: str) -> bool:
    """Whether two names differ only in separators, or in one letter that is added, dropped, changed or swapped."""
    first = _letters(name)
    second = _letters(known)
    if re.findall(r"\d+", name) != re.findall(r"\d+", known):
        return False
    if first == second:
        return True
    if max(len(first), len(second)) < MIN_LETTERS_FOR_TYPO:
        return False
    while first and second and first[0] == second[0]:
        first = first[1:]
        second = second[1:]
    while first and second and first[-1] == second[-1]:
        first = first[:-1]
        second = second[:-1]
    return max(len(first), len(second)) <= 1 or (len(first) == 2 and first == second[::-1])


def _is_other_name(name: str, unused: str) -> bool:
    """Whether a name resembles that of a class which no row has, as "positive" does "pos"."""
    first = _letters(name)
    second = _letters(unused)
    if re.findall(r"\d+", name) != re.findall(r"\d+", unused):
        return False
    if first.startswith(second) or second.startswith(first):
        return True
    return difflib.SequenceMatcher(None, first, second).ratio() >= MIN_RESEMBLANCE
