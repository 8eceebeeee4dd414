"""Models that are run only through their answers: functions and scikit-learn estimators."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trader_jax.errors import UserError, quoted
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.label_order import match_labels

Encode = Callable[[list[str]], Any]


def checked_labels(labels: Sequence[object] | None) -> tuple[str, ...] | None:
    if labels is None:
        return None
    if isinstance(labels, str | set | frozenset | dict) or not hasattr(labels, "__len__"):
        raise UserError("labels is a list of names in the order of the model's outputs, such as ['neg', 'pos'].")
    names = tuple(map(str, labels))
    if len(set(names)) < len(names) or not names:
        raise UserError(f"labels must name each of the model's outputs once, but it is [{quoted(names)}].")
    return names


def function_model(
    function: Callable[[list[str]], Any],
    labels: tuple[str, ...] | None,
    multi_label: bool,
    framework: str = "function",
    source: Any = None,
    notes: Sequence[str] = (),
) -> FunctionModel:
    if not labels or (len(labels) < 2 and not multi_label):
        raise UserError("Name the model's classes in the order of its outputs: wrap(model, labels=['neg', 'pos']).")
    origin = {"framework": framework, "notes": list(notes)}
    thresholds = (0.5,) * len(labels) if multi_label else ()
    return FunctionModel(function, labels, origin=origin, thresholds=thresholds, source=source)


def wrap_estimator(
    estimator: Any, labels: tuple[str, ...] | None, encode: Encode | None, multi_label: bool
) -> FunctionModel:
    """A fitted classifier with scikit-learn's methods. `labels` rename its `classes_`, or put them in another order."""
    # This imports scikit-learn and pandas, which the other kinds of model should not wait for.
    from trader_jax.models.wrap.estimators import EstimatorModel, estimator_function

    name = type(estimator).__name__
    if not hasattr(estimator, "classes_"):
        raise UserError(f"This {name} has no classes_. Fit it first; only classifiers can be wrapped.")
    estimator = copy.deepcopy(estimator)
    function = estimator_function(estimator, encode, multi_label)
    is_named = len(function.outputs) == len(estimator.classes_) and np.ndim(estimator.classes_[0]) == 0
    labels, outputs = match_labels(list(map(str, estimator.classes_ if is_named else function.outputs)), labels)
    if len(labels) < 2 and not function.multi_label:
        raise UserError(f"This {name} was fitted to the one class {quoted(labels)}.")
    notes = {
        "decision_function": [
            f"This {name} has no predict_proba, so its decision_function is squashed into probabilities. "
            "Their order is right, but they are not calibrated."
        ],
        "predict": [
            f"This {name} has no predict_proba, so each answer counts as certain. A word then has a weight only "
            "where deleting it changes the answer."
        ],
    }
    return EstimatorModel(
        dataclasses.replace(function, outputs=tuple(outputs)),
        labels,
        origin={"framework": "scikit-learn", "notes": notes.get(function.method, [])},
        thresholds=(0.5,) * len(labels) if function.multi_label else (),
        source=estimator,
    )
