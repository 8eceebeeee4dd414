"""Fits clones of a scikit-learn classifier with one setting changed. The user's estimator is only read."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Int

from trader_jax.models.model import Model

# The usual spacing of a grid search over a penalty. A second step is offered, for a setting that is far off.
PENALTY_FACTORS = (10, 100)
# Iterations and depth cost time in proportion, so they grow by less.
EFFORT_FACTORS = (4, 16)
# An MLP's penalty is divided by the batch size, and does next to nothing below about this value.
LEAST_MLP_PENALTY = 1.0
# The most multiplications that a fit may be estimated at: some ten CPU-seconds. A count, unlike a timer, gives the same
# findings on every machine.
MAX_FIT_COST = 1e10
# The passes over the rows that a linear model's solver typically takes.
_LINEAR_PASSES = 100

Labels = Int[np.ndarray, "rows *labels"]


@dataclasses.dataclass(frozen=True)
class ParameterChange:
    """A new value for one parameter. `name` is as `set_params` takes it, such as `C` or `estimator__C`."""

    name: str
    value: float
    before: float | None

    def __str__(self) -> str:
        return f"{self.name}={self.value:g}"


@dataclasses.dataclass(frozen=True, eq=False)
class EstimatorRefit:
    """The last step of a pipeline, with the features that the fitted steps before it give.

    Attributes:
        classifier: The fitted last step, which is only ever cloned.
        train_features: Its input for the training texts.
        new_features: Its input for the texts to predict.
        outputs: For each label of the model, the number of the estimator's class or output.
    """

    classifier: Any
    train_features: Any
    new_features: Any
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, model: Model, train_texts: Sequence[str], new_texts: Sequence[str]) -> "EstimatorRefit | None":
        """None unless the model ends in one of scikit-learn's own classifiers, whose cost can be foreseen."""
        function: Any = model.black_box.function if model.black_box else None
        if not hasattr(function, "estimator"):
            return None
        classifier, train_features = function._last_step(function.inputs(train_texts))
        # A DataFrame of texts reaches the last step only if that step makes its own features, at an unknown cost.
        is_matrix = scipy.sparse.issparse(train_features) or _is_numeric_matrix(train_features)
        if not is_matrix or not all(type(part).__module__.startswith("sklearn.") for part in _nested(classifier)):
            return None
        _, new_features = function._last_step(function.inputs(new_texts))
        return cls(classifier, train_features, new_features, function.outputs)

    @property
    def name(self) -> str:
        return type(self.classifier).__name__

    def weaker_regularisation(self) -> list[ParameterChange]:
        """Settings that let it fit its rows more closely, the smallest change first. Only cheap ones are listed."""
        parameters = self._core.get_params(deep=False)
        values: list[tuple[str, float]] = []
        for effort, factor in zip(EFFORT_FACTORS, PENALTY_FACTORS, strict=True):
            if self._stopped_at_limit():
                values.append(("max_iter", parameters["max_iter"] * effort))
            if parameters.get("max_depth"):
                values.append(("max_depth", parameters["max_depth"] * effort))
            if _is_positive(parameters.get("C")):
                values.append(("C", parameters["C"] * factor))
            elif _is_positive(parameters.get("alpha")):
                values.append(("alpha", parameters["alpha"] / factor))
            for count in ("n_neighbors", "min_samples_leaf"):
                if isinstance(parameters.get(count), int):
                    values.append((count, max(parameters[count] // factor, 1)))
        return self._cheap_settings(values)

    def stronger_regularisation(self) -> list[ParameterChange]:
        """Settings that make it fit its rows less closely, the smallest change first. Only cheap ones are listed."""
        parameters = self._core.get_params(deep=False)
        rows = self.train_features.shape[0]
        values: list[tuple[str, float]] = []
        for factor in PENALTY_FACTORS:
            if _is_positive(parameters.get("C")):
                values.append(("C", parameters["C"] / factor))
            elif "hidden_layer_sizes" in parameters:
                values.append(("alpha", factor * max(parameters["alpha"], LEAST_MLP_PENALTY / PENALTY_FACTORS[0])))
            elif _is_positive(parameters.get("alpha")):
                values.append(("alpha", parameters["alpha"] * factor))
            for count in ("n_neighbors", "min_samples_leaf"):
                if isinstance(parameters.get(count), int) and parameters[count] * factor < rows:
                    values.append((count, parameters[count] * factor))
        return self._cheap_settings(values)

    def answers(self, labels: Labels, setting: ParameterChange | None, seed: int) -> Labels | None:
        """Fits a clone on the training rows, and returns its predictions for the new texts.

        Args:
            labels: Those of the training rows. Like the predictions, they are numbered as the model's labels are.
            setting: What to change, if anything.
            seed: For a classifier that has no `random_state` of its own.

        Returns:
            None if scikit-learn refuses the fit, as it does where a class has fewer rows than there are folds.
        """
        changes = {setting.name: setting.value} if setting else {}
        try:
            classifier = fitted_clone(self.classifier, self.train_features, labels, self.outputs, changes, seed)
            predicted = classifier.predict(self.new_features)
        except (ValueError, TypeError):
            return None
        predicted = predicted.toarray() if scipy.sparse.issparse(predicted) else np.asarray(predicted)
        outputs = np.array(self.outputs)
        if labels.ndim == 2:
            return (predicted.reshape(len(predicted), -1)[:, outputs] > 0).astype(np.int32)
        return (predicted.reshape(-1, 1) == np.asarray(self.classifier.classes_)[outputs]).argmax(axis=1)

    @property
    def _core(self) -> Any:
        """The classifier inside any wrappers, such as one-vs-rest. It has the settings."""
        return _nested(self.classifier)[-1]

    def _stopped_at_limit(self) -> bool:
        limit = getattr(self._core, "max_iter", None)
        done = getattr(self._core, "n_iter_", None)
        return done is not None and _is_positive(limit) and bool(np.max(done) >= limit)

    def _cheap_settings(self, values: list[tuple[str, float]]) -> list[ParameterChange]:
        parameters = self._core.get_params(deep=False)
        prefix = "estimator__" * (len(_nested(self.classifier)) - 1)
        return [
            ParameterChange(prefix + name, value, parameters[name])
            for name, value in dict.fromkeys(values)
            if value != parameters[name] and self._cost(parameters | {name: value}) <= MAX_FIT_COST
        ]

    def _cost(self, parameters: dict[str, Any]) -> float:
        """A rough count of the multiplications in one `fit` and `predict`."""
        features = self.train_features
        rows, columns = features.shape
        entries = features.nnz if scipy.sparse.issparse(features) else rows * columns
        classes = len(self.outputs)
        if "hidden_layer_sizes" in parameters:
            # The optimiser updates all weights after each batch of 200 rows, however sparse the rows are.
            work = max(entries, columns * rows / 200 * 10)
            cost = work * np.sum(parameters["hidden_layer_sizes"]) * parameters["max_iter"] / 4
        elif "n_neighbors" in parameters:
            cost = entries * self.new_features.shape[0]
        elif "kernel" in parameters:
            cost = entries * rows * 10
        elif "min_samples_leaf" in parameters:
            trees = parameters.get("n_estimators", parameters.get("max_iter", 1))
            if "learning_rate" in parameters:
                trees *= classes
            cost = entries * trees * math.log2(rows + 1) * 10
        else:
            # A quasi-Newton solver also keeps some ten earlier copies of the weights.
            cost = (entries + 10 * columns) * classes * _LINEAR_PASSES
        for wrapper in _nested(self.classifier)[:-1]:
            if hasattr(wrapper, "cv"):
                cost *= wrapper.cv if isinstance(wrapper.cv, int) else 5
            cost *= getattr(wrapper, "n_estimators", 1)
        return float(cost)


def fitted_clone(
    estimator: Any, inputs: Any, labels: Labels, outputs: Sequence[int], changes: Mapping[str, Any], seed: int
) -> Any:
    """Fits a clone of a fitted estimator, quietly.

    Args:
        estimator: The estimator, which is only read.
        inputs: What its `fit` takes for the training texts.
        labels: Those of the training rows, numbered as the model's labels are.
        outputs: For each label of the model, the number of the estimator's class or output.
        changes: New values for its parameters.
        seed: For any step that has no `random_state` of its own.
    """
    from sklearn.base import clone

    copy = clone(estimator)
    parameters = dict(changes)
    for name, value in copy.get_params().items():
        match name.rpartition("__")[2]:
            case "random_state" if value is None:
                parameters[name] = seed
            case "verbose":
                parameters[name] = False
    if labels.ndim == 2:
        targets = labels[:, np.argsort(outputs)]
    else:
        # Class weights are keyed by the estimator's own names for the classes, so it is fitted on those.
        targets = np.asarray(estimator.classes_)[np.array(outputs)][labels]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        copy.set_params(**parameters).fit(inputs, targets)
    return copy


def _nested(classifier: Any) -> list[Any]:
    """The classifier, the one that it was given as `estimator`, and so on."""
    parameters = classifier.get_params(deep=False) if hasattr(classifier, "get_params") else {}
    inner = parameters.get("estimator")
    return [classifier] if inner is None else [classifier, *_nested(inner)]


def _is_numeric_matrix(features: object) -> bool:
    return getattr(features, "ndim", 0) == 2 and np.asarray(features).dtype.kind in "biuf"


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float | np.number) and 0 < float(value) < math.inf
