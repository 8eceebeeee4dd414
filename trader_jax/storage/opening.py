"""Opens what `--model` names: a saved model, a Hugging Face name or folder, or a Python function that returns a model.

A "native" transformer runs in this package's own JAX implementation. A "wrapped" model runs in its original framework,
such as PyTorch or Keras.
"""

import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trader_jax.errors import UserError
from trader_jax.models.convert.hub import NotNative
from trader_jax.models.convert.transformer import load_transformer
from trader_jax.models.convert.transformer_export import is_native_transformer
from trader_jax.models.model import Ability, Model
from trader_jax.models.text_model import TextModel
from trader_jax.models.wrap import wrap
from trader_jax.models.wrap.head import OutputLabels
from trader_jax.models.wrap.huggingface.native import NativeTransformer, PretrainedSource, has_transformers
from trader_jax.models.wrap.scripts import Script, run_script, script_in
from trader_jax.storage.model_files import model_folder
from trader_jax.storage.saved_models import read_model


def check_reachable(name: str) -> None:
    """Keeps a mistyped path from being looked up on the hub."""
    path = Path(name).expanduser()
    if path.is_file():
        raise UserError(
            f"{name} is not a saved model but a file. For PyTorch or Keras weights, use trader-jax import, or write "
            "a function that loads them and returns tj.wrap(...), and give --model=FILE.py:FUNCTION."
        )
    if not path.exists() and (not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or Path(path.parts[0]).exists()):
        raise UserError(f"The model {name} does not exist.")


def load_model(name: str | Path) -> Model:
    """Opens a saved model, its work folder, or a fine-tuned Hugging Face model, on any number of devices.

    Args:
        name: A folder, or a name on the Hugging Face hub. No code in it is ever run.

    Returns:
        The model, with its tokenizer and labels.

    Example:
        >>> import trader_jax as tj
        >>> tj.load_model("runs/reviews").probabilities(["A fine film."])  # doctest: +SKIP
    """
    if folder := model_folder(name):
        model = read_model(folder, functools.partial(_reopen_wrapped, name))
        return model if model.black_box else _with_unwrap_support(_require_network(model))
    return _require_network(_from_hub(str(name)))


def open_model(source: Any) -> Model:
    """Opens any value that a command accepts as its `model`.

    Args:
        source: A model, an earlier result, a folder, a hub name, `FILE.py:FUNCTION`, `FILE.py:FUNCTION@FOLDER`, or an
            object that `wrap` takes without further arguments, such as a scikit-learn pipeline.
    """
    if not isinstance(source, str | os.PathLike):
        inner = getattr(source, "model", None)
        return inner if isinstance(inner, Model) else wrap(source)
    name = os.fspath(source)
    if script := script_in(name):
        return _from_script(script)
    return load_model(name) if model_folder(name) else _from_hub(name)


def open_pretrained(name: str, labels: Sequence[str], seed: int, multi_label: bool = False) -> TextModel:
    """Opens a Hugging Face encoder with a new head for these labels, to be fine-tuned. One label means regression."""
    return _require_network(_from_hub(name, labels=labels, seed=seed, multi_label=multi_label))


def _from_hub(name: str, **new_head: Any) -> Model:
    """Opens a Hugging Face model as our JAX transformer if its family is supported, else through `transformers`."""
    name = name.removeprefix("hf:")
    check_reachable(name)
    try:
        model = load_transformer(name, **new_head)
    except NotNative as refusal:
        _require_transformers(str(refusal))
        from trader_jax.models.wrap.huggingface.pretrained import open_transformer, open_with_new_head

        return open_with_new_head(name, **new_head) if new_head else open_transformer(name)
    return _with_unwrap_support(model, None if new_head else PretrainedSource(name, model.classifier, model.tokenizer))


def _require_transformers(reason: str) -> None:
    if not has_transformers():
        raise NotNative(f"{reason} It can run through transformers: pip install torch transformers") from None


def _with_unwrap_support(model: TextModel, source: PretrainedSource | None = None) -> TextModel:
    """Gives a transformer the `unwrap` method, which converts it to a `transformers` model."""
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    fields["source"] = source
    return NativeTransformer(**fields) if is_native_transformer(model) else model


def _require_network(model: Model) -> TextModel:
    if not model.can(Ability.VECTORS):
        raise UserError(" ".join(model.origin["notes"]))
    return model.require_network(Ability.VECTORS)


def _reopen_wrapped(name: str | Path, weights: Path, manifest: dict[str, Any]) -> TextModel:
    """Opens the saved weights of a wrapped `transformers` model. Other wrapped models need the user's code."""
    needs_code = UserError(
        f"{name} holds weights for your own {manifest['name']}, and a folder never runs code. "
        f"Name the function that wraps that model too: --model=FILE.py:FUNCTION@{name}"
    )
    if manifest.get("needs_code") or not (weights / "tokenizer_config.json").is_file():
        raise needs_code
    _require_transformers(f"{name} is a {manifest['name']}.")
    from trader_jax.models.wrap.huggingface.pretrained import is_library_class, reopen_transformer

    if not is_library_class(manifest["name"]):
        raise needs_code
    labels = tuple(manifest["labels"])
    classes = OutputLabels(labels, bool(manifest["thresholds"]), tuple(manifest.get("output_order", ())))
    return _require_network(reopen_transformer(weights, classes))


def _from_script(script: Script) -> Model:
    """Runs `FILE.py:FUNCTION`, and loads the weights in `@FOLDER` into the model that it returns."""
    name = f"{script.file}:{script.function}"
    folder = model_folder(script.weights) if script.weights else None
    if script.weights and not folder:
        raise UserError(f"{script.weights} holds no saved model.")
    returned = run_script(script.file, script.function)
    if returned is None:
        raise UserError(f"{name} returned nothing. It must return tj.wrap(...).")
    model = open_model(returned)
    if not folder:
        return model

    def with_weights(weights: Path, manifest: dict[str, Any]) -> TextModel:
        if not model.can(Ability.FRAMEWORK_WEIGHTS):
            raise UserError(f"{name} returns no wrapped network, so it cannot take the weights in {script.weights}.")
        network = model.require_network(Ability.FRAMEWORK_WEIGHTS)
        return network.with_weights(weights).with_order(manifest.get("output_order", ()))

    return read_model(folder, with_weights, own=model)
