"""Opens a folder or hub name through transformers, as `from_pretrained` does. No code in the folder is run."""

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from jaxtyping import Float

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, brief, quoted
from trader_jax.models.convert.hub import model_file, model_json
from trader_jax.models.convert.pooled_classifier import PooledConfig, PooledForSequenceClassification
from trader_jax.models.convert.sentence_encoders import sentence_pooling
from trader_jax.models.model import Model
from trader_jax.models.wrap.adapting import wrap_network
from trader_jax.models.wrap.confirmation import Probabilities
from trader_jax.models.wrap.failures import CannotAdapt, user_code
from trader_jax.models.wrap.frameworks.pytorch import jax_device
from trader_jax.models.wrap.head import Head, OutputLabels, Selector
from trader_jax.models.wrap.huggingface.adapter import TransformersAdapter, load_tokenizer, loaded
from trader_jax.models.wrap.huggingface.encoding import encode_for
from trader_jax.models.wrap.huggingface.models import own_labels, plain_model, wrap_transformer

_HEADS = ("classifier", "score", "classification_head")


def open_transformer(name: str) -> Model:
    """A fine-tuned classifier, with its PEFT adapter if it has one."""
    model, tokenizer = _fine_tuned(name, torch.float32)
    wrapped = wrap_transformer(model.to(jax_device()), None, tokenizer, False)
    wrapped.origin["name"] = name
    return wrapped


def reopen_transformer(folder: Path, classes: OutputLabels) -> Model:
    """The weights of a saved model, in the precision that they were trained in."""
    model, tokenizer = _fine_tuned(str(folder), "auto")
    encode = encode_for(tokenizer, model)
    return wrap_network(
        TransformersAdapter(plain_model(model.to(jax_device()), encode), encode.tokenizer), classes, encode
    )


def is_library_class(name: str) -> bool:
    """Whether a class of this name can be built without the user's code."""
    is_stock = name.endswith("ForSequenceClassification") and hasattr(transformers, name)
    return is_stock or name == PooledForSequenceClassification.__name__


def pretrained_answers(name: str, multi_label: bool) -> Probabilities:
    """The probabilities of a fine-tuned classifier for one text at a time, from transformers alone."""
    model, tokenizer = _fine_tuned(name, torch.float32)
    tokenizer = encode_for(tokenizer, model).tokenizer
    head = Head(Selector(("logits",)), model.config.num_labels, OutputLabels(own_labels(model.config), multi_label))
    is_regression = model.config.problem_type == "regression"

    def answer(text: str) -> Float[np.ndarray, "1 labels"]:
        with user_code("transformers"), torch.no_grad():
            output = model(**tokenizer(*text.split(PAIR_MARK, 1), truncation=True, return_tensors="pt"))
        rows = head.output.rows(output, 1)
        return rows if is_regression else head.probabilities(rows)

    return lambda texts: np.concatenate([answer(text) for text in texts])


def open_with_new_head(name: str, labels: Sequence[str], seed: int, multi_label: bool) -> Model:
    """Loads an encoder with a new, standard classification head, so that a pipeline can load it after training."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model, tokenizer = _with_new_head(name, labels, multi_label)
    pooling = sentence_pooling(name)
    if pooling and pooling.max_length:
        tokenizer.model_max_length = pooling.max_length
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    wrapped = wrap_transformer(model.to(jax_device()), None, tokenizer, multi_label)
    wrapped.origin["name"] = name
    return wrapped


def _with_new_head(name: str, labels: Sequence[str], multi_label: bool) -> tuple[Any, Any]:
    config = _config(name)
    tokenizer = _tokenizer(name, config)
    trained_body = None
    if isinstance(config, PooledConfig):
        trained_body = _load(name, config, dtype=torch.float32).body
    elif _adapter_settings(name):
        adapted = _load(name, config, dtype=torch.float32)
        try:
            trained_body = plain_model(adapted, encode_for(tokenizer, adapted)).base_model
        except CannotAdapt as error:
            raise UserError(f"{name} cannot be fine-tuned, because {error}.") from None
    if trained_body is not None:
        config = trained_body.config
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: number for number, label in enumerate(labels)}
    config.problem_type = "multi_label_classification" if multi_label else None
    if trained_body is None:
        return _load(name, config, dtype=torch.float32, ignore_mismatched_sizes=True), tokenizer
    model = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    # A sentence encoder has no pooler, which is then new, like the head.
    model.base_model.load_state_dict(trained_body.state_dict(), strict=False)
    return model, tokenizer


def _fine_tuned(name: str, dtype: Any) -> tuple[Any, Any]:
    """Loads a model and its tokenizer. Raises an error if some weights are missing, and so would be random."""
    config = _config(name)
    if not _adapter_settings(name):
        is_classifier = (config.architectures or ["ForSequenceClassification"])[0].endswith("ForSequenceClassification")
        if not is_classifier:
            raise UserError(f"{name} has no head for classifying texts. Fine-tune it first, with train --model={name}.")
    with _without_load_report():
        model, report = _load(name, config, dtype=dtype, output_loading_info=True)
        missing = set(report["missing_keys"])
        if _adapter_settings(name) and (base := _base_of(name)) != name:
            _, report = _load(base, config, output_loading_info=True, ignore_mismatched_sizes=True)
            missing |= {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
            missing -= _adapter_shapes(name).keys()
    if missing:
        raise UserError(
            f"{name} has no weights for {quoted(sorted(missing), 3)}, so its answers would be random. "
            f"Fine-tune it first, with train --model={name}."
        )
    return model, _tokenizer(name, config)


def _load(name: str, config: Any, **options: Any) -> Any:
    is_pooled = isinstance(config, PooledConfig)
    kind = PooledForSequenceClassification if is_pooled else transformers.AutoModelForSequenceClassification
    if _adapter_settings(name):
        # The adapter's head takes the place of the base model's, which may have another width.
        options["ignore_mismatched_sizes"] = _base_of(name) != name
    return loaded(kind, name, config=config, **options)


def _config(name: str) -> Any:
    """Loads the config. For a PEFT adapter, the number of classes is inferred from the shape of its head."""
    source = name if _has_file(name, "config.json") else _base_of(name)
    is_pooled = model_json(source, "config.json").get("model_type") == PooledConfig.model_type
    config = loaded(PooledConfig if is_pooled else transformers.AutoConfig, source)
    shapes = _adapter_shapes(name) if _adapter_settings(name) else {}
    widths = [shape[0] for key, shape in shapes.items() if key.split(".")[0] in _HEADS and len(shape) == 2]
    if widths and config.num_labels not in widths:
        config.num_labels = min(widths)
    return config


def _tokenizer(name: str, config: Any) -> Any:
    """Loads the tokenizer, from the base model if a PEFT adapter was saved without one."""
    has_own = not _adapter_settings(name) or _has_file(name, "tokenizer_config.json")
    return load_tokenizer(name if has_own else _base_of(name), config)


def _adapter_settings(name: str) -> dict[str, Any]:
    return model_json(name, "adapter_config.json")


def _base_of(name: str) -> str:
    """Where `from_pretrained` takes the base model from: a folder that has a config is its own base."""
    settings = _adapter_settings(name)
    if not settings or (Path(name).expanduser() / "config.json").is_file():
        return name
    return settings.get("base_model_name_or_path") or name


def _has_file(name: str, file: str) -> bool:
    try:
        return model_file(name, file) is not None
    except UserError:  # A repository that holds only an adapter has no config.
        return False


def _adapter_shapes(name: str) -> dict[str, torch.Size]:
    """The adapter's tensors, by their names in the base model."""
    if not importlib.util.find_spec("peft"):
        raise UserError(f"{name} has a PEFT adapter. To load it, run: pip install peft")
    import peft

    try:
        tensors = peft.load_peft_weights(str(Path(name).expanduser()), device="cpu")
    except Exception as error:  # The library has errors of many unrelated classes.
        raise UserError(f"PEFT could not load the adapter of {name}: {brief(error)}") from None
    return {key.removeprefix("base_model.model."): tensor.shape for key, tensor in tensors.items()}


@contextlib.contextmanager
def _without_load_report() -> Iterator[None]:
    """Hides the load report, which would call a base model's head missing although the adapter has one."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
