"""Models that are run only through their answers: functions, scikit-learn estimators and transformers pipelines."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, quoted
from trader_jax.models.function_model import FunctionModel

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
    return FunctionModel(function, labels, origin=origin, thresholds=(0.5,) * len(labels) * multi_label, source=source)


def wrap_estimator(
    estimator: Any, labels: tuple[str, ...] | None, encode: Encode | None, multi_label: bool
) -> FunctionModel:
    """A fitted classifier with scikit-learn's methods. `labels` rename its `classes_`, or put them in another order."""
    name = type(estimator).__name__
    if not hasattr(estimator, "classes_"):
        raise UserError(f"This {name} has no classes_. Fit it first; only classifiers can be wrapped.")
    estimator = copy.deepcopy(estimator)
    last_step = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    # An estimator with several outputs has a pair of classes for each.
    per_output = np.ndim(estimator.classes_[0]) > 0
    multi_label = multi_label or per_output or getattr(last_step, "multilabel_", False)
    classes = tuple(map(str, range(len(estimator.classes_)) if per_output else estimator.classes_))
    labels = labels or classes
    if len(labels) != len(classes):
        raise UserError(f"labels has {len(labels)} names, but this {name} has the classes {quoted(classes)}.")
    order = [classes.index(label) for label in labels] if set(labels) == set(classes) else list(range(len(classes)))
    method = next(each for each in ("predict_proba", "decision_function", "predict") if hasattr(estimator, each))

    def probabilities(texts: list[str]) -> np.ndarray:
        answer = getattr(estimator, method)(encode(texts) if encode else texts)
        if method == "predict" and not multi_label:
            answer = np.asarray(answer)[:, None] == np.asarray(estimator.classes_)
        elif method == "decision_function" and answer.ndim == 1:
            answer = expit(np.stack([-answer, answer], axis=1))
        elif method == "decision_function":
            answer = expit(answer) if multi_label else softmax(answer, axis=1)
        elif isinstance(answer, list):
            answer = np.stack([output[:, -1] for output in answer], axis=1)
        return np.asarray(answer)[:, order]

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
    return function_model(probabilities, labels, multi_label, "scikit-learn", estimator, notes.get(method, []))


def wrap_pipeline(pipeline: Any, labels: tuple[str, ...] | None, multi_label: bool) -> FunctionModel:
    """A `text-classification` pipeline of transformers."""
    config = pipeline.model.config
    if pipeline.task not in ("text-classification", "sentiment-analysis"):
        raise UserError(f"This pipeline does {pipeline.task}. Wrap a function that gives its classes' probabilities.")
    classes = tuple(config.id2label[number] for number in range(config.num_labels))
    order = labels if labels and set(labels) == set(classes) else classes

    def probabilities(texts: list[str]) -> list[list[float]]:
        pairs = [dict(zip(("text", "text_pair"), text.split(PAIR_MARK, 1), strict=False)) for text in texts]
        scores = [
            {each["label"]: each["score"] for each in row} for row in pipeline(pairs, top_k=None, truncation=True)
        ]
        return [[row[label] for label in order] for row in scores]

    multi_label = multi_label or config.problem_type == "multi_label_classification"
    return function_model(probabilities, labels or classes, multi_label, "transformers", pipeline)
