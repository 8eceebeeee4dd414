"""Runs a user's scikit-learn classifier as a black box.

The predicted class always comes from `predict`. `predict_proba` or `decision_function` only gives the confidence.
"""

import contextlib
import copy
import dataclasses
import itertools
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Float, Int
from scipy.special import expit, logit, softmax
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, brief, quoted
from trader_jax.models.answer_cache import AnswerCache
from trader_jax.models.estimator_refit import fitted_clone
from trader_jax.models.function_model import ESTIMATOR, FunctionModel, RefitFailed
from trader_jax.models.label_order import match_labels
from trader_jax.models.model import Ability, Classified, Model, Targets, UserObject
from trader_jax.models.wrap.functions import Encode

Scores = Float[np.ndarray, "texts labels"]

# How many of the user's rows are compared with the estimator's own `predict`.
CONFIRMED_TEXTS = 64
# A probability this near to 0 or 1 may have lost digits, so the estimator is asked for its logits too.
SATURATED = 1e-4
_SAMPLE_TEXTS = ("a good film", "the order came late", "thank you")
_SAMPLE_PAIRS = tuple(text + PAIR_MARK + text for text in _SAMPLE_TEXTS)
# These only pass their input on, so their steps can be run one by one.
_PASS_THROUGH = (Pipeline, GridSearchCV, RandomizedSearchCV)
# The attributes under which meta-estimators keep the estimator that gives their scores.
_INNER = ("best_estimator_", "final_estimator_", "estimator_", "estimator")


@dataclasses.dataclass(frozen=True, eq=False)
class EstimatorFunction:
    """A fitted classifier as a function from texts to predictions.

    Attributes:
        estimator: A private copy of the user's estimator.
        encode: Turns texts into its input.
        columns: The one or two columns that it reads, if it takes a DataFrame.
        method: Where its scores come from: `predict_proba`, `decision_function` or `predict`.
        outputs: For each label of the model, the number of the estimator's class or output.
        multi_label: Whether a text can have several labels.
        transforms_once: Whether a pipeline's features are computed once for all its methods.
    """

    estimator: UserObject
    encode: Encode | None = None
    columns: tuple[Any, ...] = ()
    method: str = "predict"
    outputs: tuple[int, ...] = ()
    multi_label: bool = False
    transforms_once: bool = True

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def __call__(self, texts: list[str]) -> Classified:
        classifier, features = self._last_step(self.inputs(texts))
        multi_hot = self._multi_hot(_dense(classifier.predict(features)))
        probabilities, logits = self._scores(classifier, features, multi_hot)
        order = list(self.outputs)
        decisions = multi_hot[:, order] if self.multi_label else multi_hot[:, order].argmax(axis=1)
        return Classified(probabilities[:, order], decisions, logits[:, order])

    def inputs(self, texts: Sequence[str]) -> Any:
        """The texts in the form that the estimator takes."""
        if self.encode:
            return self.encode(list(texts))
        if len(self.columns) < 2:
            return pd.DataFrame({self.columns[0]: list(texts)}) if self.columns else list(texts)
        if not all(PAIR_MARK in text for text in texts):
            raise UserError(
                f"This {self.name} reads the columns {quoted(self.columns)} of a DataFrame. Name them with "
                "--text_column and --pair_column, or give wrap an encode that makes the DataFrame from texts."
            )
        return pd.DataFrame([text.split(PAIR_MARK, 1) for text in texts], columns=list(self.columns))

    def _last_step(self, features: Any) -> tuple[Any, Any]:
        """The innermost classifier with its input. A subclass may predict in its own way, so it is run whole."""
        step = self.estimator
        while self.transforms_once and type(step) in _PASS_THROUGH:
            if type(step) is not Pipeline:
                step = step.best_estimator_
                continue
            for _, transformer in step.steps[:-1]:
                if transformer is not None and not isinstance(transformer, str):
                    features = transformer.transform(features)
            step = step.steps[-1][1]
        return step, features

    def _multi_hot(self, predicted: np.ndarray) -> Int[np.ndarray, "texts labels"]:
        """A one for each class or label that `predict` gave."""
        classes = self.estimator.classes_
        if has_several_outputs(self.estimator) or (predicted.ndim > 1 and predicted.shape[1] > 1):
            if not self.multi_label:
                raise UserError(f"This {self.name} gives several labels a text. Use wrap(..., multi_label=True).")
            return (predicted.reshape(len(predicted), -1).astype(float) > 0).astype(np.int32)
        multi_hot = predicted.reshape(-1, 1) == np.asarray(classes)
        unknown = predicted[~multi_hot.any(axis=1)]
        if len(unknown):
            raise UserError(f"This {self.name} predicts {quoted(unknown[:1])}, but its classes_ are {quoted(classes)}.")
        return multi_hot.astype(np.int32)

    def _scores(
        self, classifier: Any, features: Any, multi_hot: Int[np.ndarray, "texts labels"]
    ) -> tuple[Scores, Scores]:
        """The probabilities and the logits, in the order of the estimator's classes."""
        if self.method == "decision_function":
            logits = self._decision_scores(classifier, features)
            return self._to_probabilities(logits), logits
        probabilities = multi_hot.astype(float)
        if self.method == "predict_proba":
            given = self._probabilities(classifier.predict_proba(features))
            # A neighbours model has no probabilities for a text that is far from all its rows.
            usable = np.isfinite(given).all(axis=1) & (self.multi_label | given.any(axis=1))
            probabilities[usable] = given[usable].clip(0, 1)
        with np.errstate(divide="ignore"):
            logits = logit(probabilities) if self.multi_label else np.log(probabilities)
        if self.method == "predict_proba" and np.minimum(probabilities, 1 - probabilities).min() < SATURATED:
            for exact in self._logit_candidates(classifier, features):
                if exact.shape == logits.shape:
                    agrees = np.isclose(self._to_probabilities(exact), probabilities, rtol=1e-3, atol=3e-7).all(axis=1)
                    logits[agrees] = exact[agrees]
        return probabilities, logits

    def _logit_candidates(self, classifier: Any, features: Any) -> Iterator[Scores]:
        """Scores that may be the logits, the most exact last. Calibration, for one, makes them something else."""
        if hasattr(classifier, "predict_log_proba") and not self.multi_label:
            with np.errstate(divide="ignore"):
                yield np.asarray(classifier.predict_log_proba(features), float)
        if hasattr(classifier, "decision_function"):
            yield self._decision_scores(classifier, features)

    def _to_probabilities(self, logits: Scores) -> Scores:
        return expit(logits) if self.multi_label else softmax(logits, axis=1)

    def _probabilities(self, answer: Any) -> Scores:
        """Stacks `predict_proba`'s result. A multi-output one has an array per label, which may lack class 1."""
        if not (isinstance(answer, list) and has_several_outputs(self.estimator)):
            return _dense(answer).astype(float)
        positive = (np.asarray(classes).astype(float) > 0 for classes in self.estimator.classes_)
        return np.column_stack([table[:, chosen].sum(axis=1) for table, chosen in zip(answer, positive, strict=True)])

    def _decision_scores(self, classifier: Any, features: Any) -> Scores:
        scores = np.array(classifier.decision_function(features), float)
        scores = scores.reshape(len(scores), -1)
        count = len(self.outputs)
        if scores.shape[1] == 1 and count == 2:
            return np.hstack([-scores, scores] if self.multi_label else [np.zeros_like(scores), scores])
        for inner in _inner_estimators(classifier):
            if getattr(inner, "decision_function_shape", None) == "ovo":
                return _votes(scores, count)
            # For a label that never varied, one-vs-rest keeps a constant, whose score is that label's 0 or 1.
            if getattr(inner, "multilabel_", False):
                for label, member in enumerate(inner.estimators_):
                    if type(member).__name__ == "_ConstantPredictor":
                        scores[:, label] = np.where(scores[:, label] > 0, np.inf, -np.inf)
        return scores


@dataclasses.dataclass(frozen=True, eq=False)
class EstimatorModel(FunctionModel):
    """A scikit-learn classifier as a `Model`."""

    function: EstimatorFunction

    @property
    def abilities(self) -> frozenset[Ability]:
        can_be_cloned = hasattr(self.function.estimator, "get_params")
        return super().abilities | {Ability.REFITTING} if can_be_cloned else super().abilities

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"kind": ESTIMATOR}

    def refitted(
        self, texts: Sequence[str], targets: Targets, seed: int = 0, changes: Mapping[str, Any] | None = None
    ) -> Model:
        """Fits a clone, unless the user gave `retrain`. `changes` are new values for parameters of its last step."""
        if self.retrain:
            return super().refitted(texts, targets, seed)
        function = self.function
        estimator = function.estimator
        parameters = {_last_step_prefix(estimator) + name: value for name, value in (changes or {}).items()}
        try:
            clone = fitted_clone(estimator, function.inputs(texts), targets, function.outputs, parameters, seed)
        except Exception as error:  # The user's steps may raise anything.
            raise RefitFailed(f"A clone of this {function.name} could not be fitted: {brief(error)}") from error
        if not has_several_outputs(clone) and not np.array_equal(clone.classes_, estimator.classes_):
            raise RefitFailed(f"The training rows lack some classes of this {function.name}.")
        return self.with_estimator(clone)

    def with_estimator(self, estimator: UserObject) -> Self:
        """The same model around another estimator of the same inputs and classes."""
        return dataclasses.replace(self._with_function(estimator=estimator), source=estimator, _sent_before=0)

    @property
    def is_search(self) -> bool:
        """Whether fitting it searches for its own settings."""
        return any(hasattr(each, "best_estimator_") for each in _inner_estimators(self.function.estimator))

    def size_in_bytes(self) -> int | None:
        try:
            return len(pickle.dumps(self.function.estimator))
        except (pickle.PicklingError, AttributeError, TypeError):
            return None

    def confirmed(self, texts: Sequence[str]) -> Self:
        """Runs the whole estimator for each of its methods, if running its steps one by one gives other answers."""
        if type(self.function.estimator) not in _PASS_THROUGH:
            return self
        sample = list(texts[:: 1 + len(texts) // CONFIRMED_TEXTS])
        whole = self._with_function(transforms_once=False)
        agrees = np.array_equal(self.classify(sample).decisions, whole.classify(sample).decisions)
        return self if agrees else whole

    def for_table(self, text_column: str, declared_classes: Sequence[str] = ()) -> Self:
        model = super().for_table(text_column, declared_classes)
        columns = self.function.columns
        if len(columns) == 2 and str(columns[1]).casefold() == text_column.casefold():
            return model._with_function(columns=columns[::-1])
        return model

    def _with_function(self, **changes: Any) -> Self:
        return dataclasses.replace(self, function=dataclasses.replace(self.function, **changes), cache=AnswerCache())


def wrap_estimator(
    estimator: UserObject, labels: tuple[str, ...] | None, encode: Encode | None, multi_label: bool
) -> FunctionModel:
    """A fitted classifier with scikit-learn's methods. `labels` rename its `classes_`, or put them in another order."""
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


def _last_step_prefix(estimator: UserObject) -> str:
    """What `set_params` needs before the name of a parameter of the last step."""
    if not isinstance(estimator, Pipeline):
        return ""
    name, step = estimator.steps[-1]
    return f"{name}__{_last_step_prefix(step)}"


def has_several_outputs(estimator: UserObject) -> bool:
    """Such an estimator has a list of classes for each output."""
    return np.ndim(estimator.classes_[0]) > 0


def estimator_function(estimator: UserObject, encode: Encode | None, multi_label: bool) -> EstimatorFunction:
    """Finds out from sample texts what the estimator takes and gives, since meta-estimators hide that."""
    function = EstimatorFunction(estimator, encode, outputs=tuple(range(len(estimator.classes_))))
    if has_several_outputs(estimator):
        _check_targets(estimator)
    if encode is None and hasattr(estimator, "feature_names_in_"):
        function = dataclasses.replace(function, columns=_text_columns(function))
    methods = [method for method in ("predict_proba", "decision_function", "predict") if hasattr(estimator, method)]
    multi_label = multi_label or has_several_outputs(estimator)
    try:
        inputs, predicted = _sample_prediction(function)
    except Exception as error:  # The user's code may raise anything.
        if encode is None:
            raise UserError(
                f"This {function.name} cannot predict from a list of texts ({type(error).__name__}: {brief(error)}). "
                "If it takes features or a DataFrame, give wrap an encode that makes them from texts."
            ) from error
        # An encode may know only the user's own texts. `_multi_hot` then checks the form of each answer.
        multi_label = multi_label or any(getattr(each, "multilabel_", False) for each in _inner_estimators(estimator))
        return dataclasses.replace(function, method=methods[0], multi_label=multi_label)
    if predicted.ndim > 1 and predicted.shape[1] > 1:
        multi_label = True
        function = dataclasses.replace(function, outputs=tuple(range(predicted.shape[1])))
    method = next(method for method in methods if _accepts(getattr(estimator, method), inputs))
    return dataclasses.replace(function, method=method, multi_label=multi_label)


def _sample_prediction(function: EstimatorFunction) -> tuple[Any, np.ndarray]:
    """An input that the estimator takes, and its prediction. Pairs are tried if single texts fail."""
    with contextlib.suppress(Exception):
        inputs = function.inputs(_SAMPLE_TEXTS)
        return inputs, _dense(function.estimator.predict(inputs))
    inputs = function.inputs(_SAMPLE_PAIRS)
    return inputs, _dense(function.estimator.predict(inputs))


def _accepts(method: Callable[[Any], Any], inputs: Any) -> bool:
    try:
        method(inputs)
    except Exception:  # Each estimator has errors of its own for input that it cannot take.
        return False
    return True


def _text_columns(function: EstimatorFunction) -> tuple[Any, ...]:
    """The one or two columns that suffice. An estimator also lists those that it was fitted with and drops."""
    names = list(function.estimator.feature_names_in_)
    for columns in itertools.chain(itertools.combinations(names, 1), itertools.combinations(names, 2)):
        if _accepts(function.estimator.predict, pd.DataFrame(dict.fromkeys(columns, _SAMPLE_TEXTS))):
            return columns
    raise UserError(
        f"This {function.name} takes a DataFrame with the columns {quoted(names)}, and needs more of them than one "
        "text or a pair of texts. Give wrap an encode that makes this DataFrame from a list of texts."
    )


def _check_targets(estimator: UserObject) -> None:
    for number, classes in enumerate(estimator.classes_):
        values = {str(value).removesuffix(".0") for value in classes}
        if not any(values <= binary for binary in ({"0", "1"}, {"-1", "1"}, {"False", "True"})):
            raise UserError(
                f"This {type(estimator).__name__} predicts several targets, and target {number} has the classes "
                f"{quoted(classes)}. A multi_label model has 0 and 1 for each. Wrap a function for one target."
            )


def _inner_estimators(estimator: UserObject) -> Iterator[Any]:
    """The estimator, the one that it takes its scores from, and so on."""
    while estimator is not None:
        yield estimator
        if isinstance(estimator, Pipeline):
            estimator = estimator.steps[-1][1]
        else:
            estimator = next((vars(estimator)[name] for name in _INNER if name in vars(estimator)), None)


def _votes(scores: Float[np.ndarray, "texts pairs"], count: int) -> Scores:
    """Turns one-vs-one scores into a score for each class: its wins, with its margins to break ties."""
    first, second = np.triu_indices(count, 1)
    classes = np.eye(count)
    wins = (scores > 0) @ classes[first] + (scores <= 0) @ classes[second]
    margins = scores @ (classes[first] - classes[second])
    return wins + margins / (3 * (np.abs(margins) + 1))


def _dense(answer: Any) -> np.ndarray:
    return answer.toarray() if scipy.sparse.issparse(answer) else np.asarray(answer)
