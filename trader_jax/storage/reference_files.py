"""The arrays and settings of a saved reference model. Its encoder is a saved model of its own, in a subfolder."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from trader_jax.models.text_model import TextModel
from trader_jax.reference.calibration import Calibration
from trader_jax.reference.classifier import ReferencePredictor
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.reference.expansions import Expansion, KernelExpansion, LinearExpansion
from trader_jax.reference.features import Vectorizer

NamedArrays = dict[str, np.ndarray]

_VECTORIZER_SETTINGS = ("is_pair", "max_words", "max_character_words")
_VECTORIZER_ARRAYS = ("idf", "centre", "relation_mean", "relation_scale")
_SPARSE_PARTS = ("data", "indices", "indptr")


def flatten_reference(predictor: ReferencePredictor) -> tuple[dict[str, Any], NamedArrays]:
    """The entries for `model.json`, and the arrays by name."""
    vectorizer = predictor.vectorizer
    calibration = predictor.calibration
    settings = {
        "vectorizer": {name: getattr(vectorizer, name) for name in _VECTORIZER_SETTINGS},
        "kernel_weights": {name: calibration.weights[name] for name in predictor.expansions},
    }
    arrays = {"slopes": calibration.slopes, "bias": calibration.bias}
    arrays |= {name: value for name in _VECTORIZER_ARRAYS if np.ndim(value := getattr(vectorizer, name))}
    for kernel, expansion in predictor.expansions.items():
        for name, value in vars(expansion).items():
            if sparse.issparse(value):
                arrays |= {f"{kernel}-{name}-{part}": getattr(value, part) for part in _SPARSE_PARTS}
                arrays[f"{kernel}-{name}-shape"] = np.array(value.shape)
            else:
                arrays[f"{kernel}-{name}"] = value
    return settings, arrays


def rebuild_reference(manifest: dict[str, Any], arrays: NamedArrays, network: TextModel | None) -> ReferencePredictor:
    """The inverse of `flatten_reference`. `network` is the encoder's, if there is one."""
    encoder = FrozenEncoder(manifest["encoder"], network=network, remembers=False) if network else None
    statistics: dict[str, Any] = {name: arrays[name] for name in _VECTORIZER_ARRAYS if name in arrays}
    weights = manifest["kernel_weights"]
    return ReferencePredictor(
        Vectorizer(encoder, **manifest["vectorizer"], **statistics),
        {kernel: _expansion(kernel, arrays) for kernel in weights},
        Calibration(weights, arrays["slopes"], arrays["bias"], loss=0.0),
        multi_label=bool(manifest["thresholds"]),
    )


def _expansion(kernel: str, arrays: NamedArrays) -> Expansion:
    if f"{kernel}-columns" in arrays:
        return LinearExpansion(*(arrays[f"{kernel}-{field.name}"] for field in dataclasses.fields(LinearExpansion)))
    known = arrays.get(f"{kernel}-known")
    if known is None:
        parts = tuple(arrays[f"{kernel}-known-{part}"] for part in _SPARSE_PARTS)
        known = sparse.csr_matrix(parts, tuple(arrays[f"{kernel}-known-shape"]))
    return KernelExpansion(known, arrays[f"{kernel}-coefficients"])
