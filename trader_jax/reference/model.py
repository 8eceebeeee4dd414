"""The reference model: what a strong closed-form fit can learn from the same training rows.

It is a kernel ridge regression for each kernel of the features, and a calibrated mixture of their scores. Penalties,
mixture and calibration are all fitted on leave-one-out scores, so no validation rows are spent.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from trader_jax.data.groups import connected
from trader_jax.reference.calibration import Calibration, calibrate, select_kernels
from trader_jax.reference.expansions import Scores
from trader_jax.reference.features import ENCODER_KERNELS, LINEAR, NGRAMS, Features, MatrixFeatures, TextFeatures
from trader_jax.reference.kernels import Kernel, LinearKernel, Rows, chunks, positions_in
from trader_jax.reference.solvers import EXACT_ROWS, Solver, TrainingRows, fit_solver

Labels = Int[np.ndarray, "rows *classes"]
Weights = Float[np.ndarray, " rows"]
Groups = Int[np.ndarray, " rows"]

# Every kernel is scaled so that a row's similarity with itself is about one.
PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_FIRST_PENALTY = 0.3
# A penalty is the ratio of noise to signal, which does not depend on the number of rows. So a sample can choose it.
_TUNING_ROWS = 1536
# Calibration has few parameters, and is fitted on at most so many rows, and rows times classes.
_CALIBRATION_ROWS = 10_000
_CALIBRATION_SCORES = 2_000_000
# Scores are worked out for so many rows times classes at a time.
_SCORES_PER_CHUNK = 16_000_000
# A row of weight zero gets this, and so keeps its place in the system.
_LEAST_WEIGHT = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class ReferenceModel:
    """A fitted reference model. `fit_reference` makes one.

    Attributes:
        features: The features of all rows of the job. Every `rows` holds row numbers of these.
        training: The rows that it was fitted on.
        labels: Their labels.
        penalties: Each kernel's ridge penalty.
        calibration: How the kernels' scores become probabilities.
        ngram_calibration: The same for the n-grams alone.
        solvers: Each kernel's fit.
        side: The text of a pair that it reads, or None for all.
        exact_rows: Up to so many rows are solved exactly.
    """

    features: Features
    training: TrainingRows
    labels: Labels
    penalties: dict[str, float]
    calibration: Calibration
    ngram_calibration: Calibration | None
    solvers: dict[str, Solver]
    side: int | None = None
    exact_rows: int = EXACT_ROWS

    @property
    def rows(self) -> Rows:
        return self.training.rows

    @property
    def groups(self) -> Groups:
        return self.training.groups

    @property
    def weights(self) -> Weights:
        return self.training.weights

    @property
    def classes(self) -> int:
        return self.training.classes

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def mixture(self) -> dict[str, float]:
        """Each kernel's share of the mixture. Those that were dropped are absent."""
        weights = {name: self.calibration.weights[name] for name in self.solvers}
        total = sum(weights.values())
        return {name: weight / total if total else 1 / len(weights) for name, weight in weights.items()}

    @property
    def uses_encoder(self) -> bool:
        return any(name in ENCODER_KERNELS for name in self.solvers)

    def probabilities(self, rows: Rows, features: Features | None = None) -> Scores:
        """Calibrated probabilities for rows that it was not trained on, of its own `features` or of others."""
        rows = _row_numbers(rows)
        kernels = (self.features if features is None else features).kernels(self.side)
        result = np.empty((len(rows), self.classes), np.float32)
        for chunk in chunks(len(rows), _SCORES_PER_CHUNK // self.classes):
            scores = {name: solver.scores(kernels[name], rows[chunk]) for name, solver in self.solvers.items()}
            result[chunk] = self.calibration.probabilities(scores, self.multi_label)
        return result

    def predict(self, texts: Sequence[str]) -> Scores:
        """Calibrated probabilities for new texts."""
        if not isinstance(self.features, TextFeatures):
            raise ValueError("A model of a feature matrix cannot read texts.")
        if not len(texts):
            return np.zeros((0, self.classes), np.float32)
        features = self.features.without_encoder() if self.solvers.keys() == {NGRAMS} else self.features
        return self.probabilities(np.arange(len(texts)), features.of(texts))

    def leave_one_out(self, rows: Rows | None = None) -> Scores:
        """Probabilities for training rows, by default all, each as if its group had not been trained on.

        Any other row gets its plain `probabilities`.
        """
        rows = self.rows if rows is None else _row_numbers(rows)
        positions = positions_in(self.rows, rows)
        result = np.empty((len(rows), self.classes), np.float32)
        result[positions < 0] = self.probabilities(rows[positions < 0])
        trained = np.flatnonzero(positions >= 0)
        for chunk in chunks(len(trained), _SCORES_PER_CHUNK // self.classes):
            scores = {name: solver.left_out(positions[trained[chunk]]) for name, solver in self.solvers.items()}
            result[trained[chunk]] = self.calibration.probabilities(scores, self.multi_label)
        return result

    def refit(
        self,
        rows: Rows | None = None,
        labels: Labels | None = None,
        *,
        weights: Weights | None = None,
        groups: Groups | None = None,
        features: Features | None = None,
        side: int | None = None,
        ngrams_only: bool = False,
        recalibrate: bool = False,
    ) -> "ReferenceModel":
        """Fits again with something changed, and with the same penalties, mixture and calibration.

        Args:
            rows: Other training rows.
            labels: One for each of `rows`. They may be left out if all were training rows before.
            weights: One for each of `rows`. By default a row keeps its weight, and a new row has 1.
            groups: One for each of `rows`. By default a row keeps its group, and a new row joins only its copies.
            features: Other features for the same row numbers, as `TextFeatures.edited` gives.
            side: Read only text 0 or 1 of each pair.
            ngrams_only: Leave out all other kernels. The calibration is then that of the n-grams alone.
            recalibrate: Fit the mixture and calibration anew, which takes about as long again.
        """
        features = self.features if features is None else features
        side = self.side if side is None else side
        rows = self.rows if rows is None else _row_numbers(rows)
        positions = positions_in(self.rows, rows)
        is_new = positions < 0
        if labels is None and is_new.any():
            raise ValueError("Rows that were not training rows need `labels`.")
        labels = self.labels[positions] if labels is None else np.asarray(labels)
        if labels.ndim != self.labels.ndim:
            raise ValueError("A refit cannot change between one label and several labels a text.")
        if weights is None:
            weights = np.where(is_new, 1, self.weights[positions])
        if groups is None:
            groups = np.where(is_new, -1 - np.arange(len(rows)), self.groups[positions])
        training = _training_rows(features, rows, labels, self.classes, groups, weights)

        calibration = self.ngram_calibration if ngrams_only else self.calibration
        if calibration is None:
            raise ValueError("A feature matrix has no n-grams.")
        kernels = features.kernels(side)
        names = [name for name in calibration.weights if name in kernels]
        solvers = {
            name: fit_solver(kernels[name], training, self.penalties[name], self.exact_rows, self.solvers.get(name))
            for name in names
        }
        if recalibrate:
            calibration = calibrate(*_left_out_sample(solvers, training), self.multi_label)
        return dataclasses.replace(
            self,
            features=features,
            training=training,
            labels=labels,
            calibration=calibration,
            solvers=solvers,
            side=side,
        )


def fit_reference(
    features: Features,
    rows: Rows,
    labels: Labels,
    classes: int,
    *,
    groups: Groups | None = None,
    weights: Weights | None = None,
    exact_rows: int = EXACT_ROWS,
) -> ReferenceModel:
    """Fits the reference model, and chooses its settings by its leave-one-out log loss.

    Args:
        features: From `text_features`, or `MatrixFeatures` for a linear model of any matrix.
        rows: The row numbers of the training rows.
        labels: Each one's class number or, for several labels a text, its row of 0/1 marks.
        classes: How many classes there are. Some may have no row.
        groups: Equal for rows that are left out together. Copies of a text always are.
        weights: How much each row counts, where 1 is usual.
        exact_rows: With more rows than this, solvers of linear cost take over.

    Example:
        >>> from trader_jax.reference.features import text_features
        >>> features = text_features(["good film", "good play", "bad film", "bad play", "a good book"])
        >>> model = fit_reference(features, np.arange(4), np.array([1, 1, 0, 0]), classes=2)
        >>> model.probabilities(np.array([4])).shape
        (1, 2)
    """
    labels = np.asarray(labels)
    multi_label = labels.ndim == 2
    training = _training_rows(features, _row_numbers(rows), labels, classes, groups, weights)
    penalties = {}
    solvers = {}
    for name, kernel in features.kernels().items():
        penalties[name] = _choose_penalty(kernel, training, multi_label)
        solvers[name] = fit_solver(kernel, training, penalties[name], exact_rows)
    scores, targets, row_weights = _left_out_sample(solvers, training)
    calibration = select_kernels(scores, targets, row_weights, multi_label)
    ngram_calibration = None
    if NGRAMS in scores:
        ngram_calibration = calibrate({NGRAMS: scores[NGRAMS]}, targets, row_weights, multi_label)
    kept = {name: solvers[name] for name in calibration.weights}
    return ReferenceModel(features, training, labels, penalties, calibration, ngram_calibration, kept, None, exact_rows)


def linear_head(model: ReferenceModel) -> tuple[Float[np.ndarray, "dim classes"], Float[np.ndarray, " classes"]]:
    """The weights and bias with which `matrix @ weights + bias` gives the logits of a model of `MatrixFeatures`."""
    if not isinstance(model.features, MatrixFeatures):
        raise ValueError("Only a model of a feature matrix is linear.")
    kernel = model.features.kernel
    calibration = model.calibration
    coefficients = model.solvers[LINEAR].coefficients * calibration.weights[LINEAR] * calibration.slopes
    weights = coefficients[:-1] / kernel.scale
    return weights, coefficients[-1] + calibration.bias - kernel.mean @ weights


def _row_numbers(rows: Rows) -> Rows:
    rows = np.asarray(rows)
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0):
        raise ValueError("`rows` must hold row numbers from 0. For a mask, use np.flatnonzero.")
    return rows.astype(int)


def _training_rows(
    features: Features, rows: Rows, labels: Labels, classes: int, groups: Groups | None, weights: Weights | None
) -> TrainingRows:
    groups = np.arange(len(rows)) if groups is None else np.asarray(groups)
    weights = np.ones(len(rows)) if weights is None else np.asarray(weights)
    if not len(rows) or not len(rows) == len(labels) == len(groups) == len(weights):
        raise ValueError("There must be training rows, each with one label, one group and one weight.")
    if len(np.unique(rows)) < len(rows):
        raise ValueError("A training row is listed twice. Give it a weight instead.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("Weights must be finite and not negative.")
    if labels.ndim == 2 and labels.shape[1] == classes:
        targets = sparse.csr_matrix(labels, dtype=np.float32)
    elif labels.ndim == 1 and labels.min() >= 0 and labels.max() < classes:
        marks = np.ones(len(rows), np.float32)
        targets = sparse.csr_matrix((marks, (np.arange(len(rows)), labels)), shape=(len(rows), classes))
    else:
        raise ValueError(f"Labels must be class numbers below {classes}, or rows of {classes} marks.")
    group_keys = np.unique(groups, return_inverse=True)[1].astype(np.uint64) + np.uint64(1)
    groups = connected(np.column_stack([features.fingerprints[rows], group_keys]))
    return TrainingRows(rows, targets, np.maximum(weights, _LEAST_WEIGHT).astype(np.float32), groups)


def _left_out_sample(solvers: dict[str, Solver], training: TrainingRows) -> tuple[dict[str, Scores], Scores, Weights]:
    """Each kernel's leave-one-out scores for a sample of the rows, and those rows' targets and weights."""
    positions = training.sample(min(_CALIBRATION_ROWS, _CALIBRATION_SCORES // training.classes))
    scores = {name: solver.left_out(positions) for name, solver in solvers.items()}
    return scores, training.targets[positions].toarray(), training.weights[positions]


def _choose_penalty(kernel: Kernel, training: TrainingRows, multi_label: bool) -> float:
    """Walks along `PENALTIES` for as long as the calibrated leave-one-out loss falls."""
    sample = training.take(_tuning_positions(training, multi_label, isinstance(kernel, LinearKernel)))
    present = np.unique(sample.targets.indices)
    if len(present):
        sample = dataclasses.replace(sample, targets=sample.targets[:, present])

    def loss(index: int) -> float:
        solver = fit_solver(kernel, sample, PENALTIES[index])
        return calibrate(*_left_out_sample({"only": solver}, sample), multi_label).loss

    first = PENALTIES.index(_FIRST_PENALTY)
    best = first
    best_loss = loss(first)
    for step in (1, -1):
        while 0 <= best + step < len(PENALTIES):
            next_loss = loss(best + step)
            if not next_loss < best_loss:
                break
            best += step
            best_loss = next_loss
        if best != first:
            break
    return PENALTIES[best]


def _tuning_positions(training: TrainingRows, multi_label: bool, is_cheap: bool) -> Rows:
    count = 4 * _TUNING_ROWS if is_cheap else _TUNING_ROWS
    most_classes = count // 10
    if multi_label or training.classes <= most_classes:
        return training.sample(count)
    # A plain sample of very many classes would hold lone rows of each, which nothing can answer when left out.
    labels = training.targets.indices
    kept = np.random.default_rng(0).permutation(np.unique(labels))[:most_classes]
    positions = np.flatnonzero(np.isin(labels, kept))
    return positions[training.take(positions).sample(count)]
