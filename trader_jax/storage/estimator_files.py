"""Saves a scikit-learn model with skops. Unlike a pickle, such a file builds only objects of trusted types."""

import zipfile
from pathlib import Path
from typing import Any

import skops.io

from trader_jax.errors import CannotSave, UserError, brief, quoted
from trader_jax.models.model import Model
from trader_jax.models.wrap.frameworks.sklearn import EstimatorFunction, EstimatorModel
from trader_jax.serial import with_tuples

ESTIMATOR_FILE = "estimator.skops"
# skops does not list these, though they only hold numbers. Trees stay out: a crafted one reads past its memory.
_ALSO_TRUSTED = (
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
)
_SETTINGS = ("columns", "method", "outputs", "multi_label", "transforms_once")


def write_estimator(model: EstimatorModel, folder: Path) -> dict[str, Any]:
    """Writes the estimator, checks that it can be read again, and returns the entries for `model.json`."""
    function = model.function
    file = folder / ESTIMATOR_FILE
    try:
        skops.io.dump(function.estimator, file, compression=zipfile.ZIP_DEFLATED)
        skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
    except OSError:
        raise
    except Exception as error:  # A step may hold anything, such as a lambda or an open connection.
        raise CannotSave(f"This {function.name} cannot be saved without a pickle: {brief(error)}.") from None
    return {
        "function": {name: getattr(function, name) for name in _SETTINGS},
        "output_names": model.output_names,
        "needs_code": bool(function.encode),
    }


def read_estimator(folder: Path, manifest: dict[str, Any], own: Model | None) -> EstimatorModel:
    """Opens a saved estimator. `own` is the user's model from their own code, whose types and `encode` are trusted."""
    file = folder / ESTIMATOR_FILE
    trusted = list(_ALSO_TRUSTED)
    encode = None
    if isinstance(own, EstimatorModel):
        trusted += skops.io.get_untrusted_types(data=skops.io.dumps(own.function.estimator))
        encode = own.function.encode
    missing = sorted(set(skops.io.get_untrusted_types(file=file)) - set(trusted))
    if manifest["needs_code"] and not encode:
        missing.append("encode")
    if missing:
        raise UserError(
            f"The {manifest['name']} in {folder} needs {quoted(missing, 3)}, and a folder never runs code. Name the "
            f"function that returns your own model too: --model=FILE.py:FUNCTION@{folder}. Or, if you trust "
            f"{ESTIMATOR_FILE} there, open it with skops.io.load."
        )
    estimator = skops.io.load(file, trusted=trusted)
    function = EstimatorFunction(estimator, encode, **with_tuples(manifest["function"]))
    return EstimatorModel(
        function, tuple(manifest["labels"]), source=estimator, output_names=tuple(manifest["output_names"])
    )
