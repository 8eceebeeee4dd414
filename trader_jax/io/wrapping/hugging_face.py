"""Models of the transformers library, of any family. They run as PyTorch modules."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, brief
from trader_jax.io.foreign.pooled_classifier import PooledConfig, PooledForSequenceClassification
from trader_jax.io.foreign.sentence_pooling import Pooling, sentence_pooling
from trader_jax.io.hub import model_json
from trader_jax.io.wrapping.adapter import Weights
from trader_jax.io.wrapping.adapting import wrap_network
from trader_jax.io.wrapping.functions import Encode
from trader_jax.io.wrapping.layout import as_array
from trader_jax.io.wrapping.pytorch import TorchAdapter
from trader_jax.models.model import Model

# Tokens kept of a text where neither the tokenizer nor the model sets a lower limit.
LONGEST = 1024


class TransformersAdapter(TorchAdapter):
    framework = "transformers"

    def __init__(self, model: transformers.PreTrainedModel, tokenizer: Any):
        super().__init__(model)
        self.tokenizer = tokenizer

    def save(self, model: transformers.PreTrainedModel, folder: Path) -> None:
        if isinstance(model, PooledForSequenceClassification):
            # The folder then holds the class, for `from_pretrained` to find.
            PooledConfig.register_for_auto_class()
            model.register_for_auto_class("AutoModelForSequenceClassification")
        model.save_pretrained(folder)
        if self.tokenizer is not None:
            self.tokenizer.save_pretrained(folder)

    def load(self, folder: Path) -> Weights:
        saved = type(self.model).from_pretrained(folder, use_safetensors=True)
        return {name: as_array(parameter) for name, parameter in saved.named_parameters()}


def wrap_transformer(
    model: transformers.PreTrainedModel, labels: tuple[str, ...] | None, encode: Any, multi_label: bool
) -> Model:
    """`encode` may also be the model's tokenizer. Without it, the tokenizer is found by the model's name."""
    config = model.config
    if encode is None:
        if not model.name_or_path:
            raise UserError(f"This {type(model).__name__} has no name to find its tokenizer by. Give encode=tokenizer.")
        encode = _loaded(transformers.AutoTokenizer, model.name_or_path)
    tokenizer = encode if isinstance(encode, transformers.PreTrainedTokenizerBase) else None
    names = labels or tuple(str(config.id2label[number]) for number in range(config.num_labels))
    multi_label = multi_label or config.problem_type == "multi_label_classification"
    encode = encode if tokenizer is None else _encoding(tokenizer, model)
    return wrap_network(TransformersAdapter(model, tokenizer), names, encode, multi_label)


def open_transformer(name: str, labels: Sequence[str] | None = None, seed: int = 0, multi_label: bool = False) -> Model:
    """Opens a name or a folder. With `labels`, the model gets a new head for them. No code in the folder is run."""
    is_pooled = model_json(name, "config.json").get("model_type") == PooledConfig.model_type
    config = _loaded(PooledConfig if is_pooled else transformers.AutoConfig, name)
    kind = PooledForSequenceClassification if is_pooled else transformers.AutoModelForSequenceClassification
    tokenizer = _loaded(transformers.AutoTokenizer, name, config=_body_config(config))
    if labels is None:
        if not (config.architectures or ["ForSequenceClassification"])[0].endswith("ForSequenceClassification"):
            raise UserError(f"{name} has no head for classifying texts. Fine-tune it first, with train --model={name}.")
        model = _loaded(kind, name, dtype=torch.float32)
    else:
        config.id2label, config.label2id = dict(enumerate(labels)), {label: n for n, label in enumerate(labels)}
        config.problem_type = "multi_label_classification" if multi_label else None
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            if pooling := sentence_pooling(name):
                model = _pooled(name, config, pooling)
                tokenizer.model_max_length = pooling.max_length or tokenizer.model_max_length
            else:
                model = _loaded(kind, name, config=config, dtype=torch.float32, ignore_mismatched_sizes=True)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    wrapped = wrap_transformer(model, None, tokenizer, multi_label)
    wrapped.origin["name"] = name
    return wrapped


def _pooled(name: str, config: Any, pooling: Pooling) -> PooledForSequenceClassification:
    """A sentence encoder under its own pooling and a new linear head."""
    task = {"id2label": config.id2label, "label2id": config.label2id, "problem_type": config.problem_type}
    model = PooledForSequenceClassification(PooledConfig(config.to_dict(), pooling.mode, pooling.unit_length, **task))
    model.body = _loaded(transformers.AutoModel, name, dtype=torch.float32)
    model.body.pooler = None
    return model


def _body_config(config: Any) -> Any:
    return transformers.AutoConfig.for_model(**config.body or {}) if isinstance(config, PooledConfig) else config


def _loaded(kind: Any, name: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(str(Path(name).expanduser()), trust_remote_code=False, **options)
    except Exception as error:  # The library has errors of many unrelated classes.
        raise UserError(f"transformers could not load {name}: {brief(error)}") from None


def _encoding(tokenizer: Any, model: transformers.PreTrainedModel) -> Encode:
    body = getattr(model, "body", model.base_model)
    positions = getattr(body.config, "max_position_embeddings", None) or -1
    # RoBERTa and its kin count positions from after the padding's id.
    table = getattr(getattr(body, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:
        positions -= table.padding_idx + 1  # type: ignore[union-attr]
    stated = tokenizer.model_max_length if tokenizer.model_max_length < 1e6 else LONGEST
    longest = min(stated, positions) if positions > 0 else stated
    return functools.partial(_encode, tokenizer, longest)


def _encode(tokenizer: Any, longest: int, texts: list[str]) -> Any:
    rows = [tokenizer(*text.split(PAIR_MARK, 1), truncation=True, max_length=longest) for text in texts]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    # A tokenizer without a padding token can still take one text.
    return dict(tokenizer.pad(columns, padding=len(texts) > 1, return_tensors="pt"))
