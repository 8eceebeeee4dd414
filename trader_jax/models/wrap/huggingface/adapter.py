"""Models of the transformers library, of any family. They run as PyTorch modules."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from jaxtyping import Float
from torch import nn

from trader_jax.errors import UserError, brief
from trader_jax.models.convert.pooled_classifier import PooledConfig, PooledForSequenceClassification
from trader_jax.models.model import UserObject
from trader_jax.models.wrap.adapter import Reopened, RunSpec, Weights, temporary_attribute
from trader_jax.models.wrap.frameworks.pytorch import EmbeddingLookup, TorchAdapter
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head, OutputLabels
from trader_jax.models.wrap.huggingface.encoding import encode_for
from trader_jax.models.wrap.runner import START_VECTOR


class TransformersAdapter(TorchAdapter):
    """`tokenizer` is saved with the model. It is None where none is known that gives the ids of the user's `encode`."""

    framework = "transformers"

    def __init__(
        self, model: nn.Module, tokenizer: Any, as_given: Callable[[Any], Any] = lambda model: model, prefix: str = ""
    ):
        super().__init__(model, as_given, prefix)
        self.tokenizer = tokenizer
        config = self.model.config
        if config.is_encoder_decoder:
            self.start_token = getattr(config, "decoder_start_token_id", None)
        if self.start_token is not None:
            row = self.model.get_input_embeddings().weight[self.start_token]
            self._parameters[START_VECTOR] = nn.Parameter(row.detach().clone())

    def tables(self) -> Weights:
        tables = super().tables()
        if self.start_token is None:
            return tables
        # T5 also looks positions up, in a table that has no row for the start token.
        words = self.model.get_input_embeddings().weight
        return {name: table for name, table in tables.items() if self.model.get_parameter(name) is words}

    def probabilities(
        self, model: UserObject, texts: list[str], encode: Encode | None, head: Head
    ) -> Float[np.ndarray, "texts labels"]:
        # As in a pipeline, each text goes by itself. BART refuses a batch of pairs and lone texts.
        predict = super().probabilities
        return np.concatenate([predict(model, [text], encode, head) for text in texts])

    def save(self, model: UserObject, folder: Path, classes: OutputLabels, thresholds: tuple[float, ...]) -> None:
        if isinstance(model, PooledForSequenceClassification):
            # The folder then holds the class, for `from_pretrained` to find.
            PooledConfig.register_for_auto_class()
            model.register_for_auto_class("AutoModelForSequenceClassification")
        if model.config.num_labels in (1, len(classes.labels)):
            _set_labels(model.config, classes, thresholds)
        with quiet():
            model.save_pretrained(folder)
        # The library leaves two unnamed labels out of the file, and BART then loads with three.
        config = json.loads((folder / "config.json").read_bytes()) | {"id2label": model.config.id2label}
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        if self.tokenizer is not None:
            self.tokenizer.save_pretrained(folder)

    def reopen(self, folder: Path) -> Reopened:
        if not any((folder / name).is_file() for name in ("config.json", "adapter_config.json")):
            return super().reopen(folder)  # It was saved as a plain module.
        model = loaded(type(self.model), str(folder), use_safetensors=True, dtype=self.model.dtype).to(self._device)
        if self.tokenizer is None:
            return Reopened(model)
        return Reopened(model, encode_for(load_tokenizer(str(folder), model.config), model))

    def _lookup_for(
        self, spec: RunSpec, encoded: Any, vectors: torch.Tensor, vector_rows: torch.Tensor
    ) -> EmbeddingLookup:
        """The decoder of BART or T5 reads the same tokens as the encoder, one place later."""
        if (
            self.start_token is None
            or spec.positions_as_ids
            or not isinstance(encoded, Mapping)
            or "input_ids" not in encoded
        ):
            return super()._lookup_for(spec, encoded, vectors, vector_rows)
        start = 0 if self.start_token == spec.layout.pad else len(vectors)
        shifted = torch.cat([torch.full_like(vector_rows[:, :1], start), vector_rows[:, :-1]], dim=1)
        vectors = torch.cat([vectors, self._parameters[START_VECTOR][None].to(vectors.dtype)])
        # It classifies at the EOS token, and needs equally many in every row. A truncated or masked text may have none.
        real = encoded.get("attention_mask", encoded["input_ids"] != spec.layout.pad)
        last = real.cumsum(1).argmax(1, keepdim=True)
        end = self.model.config.eos_token_id
        ids = torch.full_like(encoded["input_ids"], end + 1).scatter(1, last, end)
        calls = itertools.cycle([vector_rows, shifted])
        return EmbeddingLookup({**encoded, "input_ids": ids}, vectors, lambda _: next(calls))

    def _call(self, model: UserObject, encoded: Any) -> Any:
        """A decoder with no padding id refuses a batch, so it temporarily gets -1, which no token has."""
        config = model.config.get_text_config()
        has_mask = isinstance(encoded, Mapping) and {"input_ids", "attention_mask"} <= encoded.keys()
        if getattr(config, "pad_token_id", 0) is not None or not has_mask or len(encoded["input_ids"]) == 1:
            return super()._call(model, encoded)
        ids = torch.as_tensor(encoded["input_ids"]).masked_fill(torch.as_tensor(encoded["attention_mask"]) == 0, -1)
        hook = model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: (inputs[0].clamp(min=0),))
        with hook, temporary_attribute(config, "pad_token_id", -1):
            return super()._call(model, {**encoded, "input_ids": ids})


def _set_labels(config: Any, classes: OutputLabels, thresholds: tuple[float, ...]) -> None:
    """Gives a config the labels and the kind of task, so that a pipeline answers as the wrapped model does."""
    # A single output for two classes scores the second.
    names = classes.in_output_order(classes.labels)[-config.num_labels :]
    config.id2label = dict(enumerate(names))
    config.label2id = {name: number for number, name in enumerate(names)}
    if classes.is_regression:
        config.problem_type = "regression"
    elif classes.multi_label or len(names) == 1:
        config.problem_type = "multi_label_classification"
    else:
        config.problem_type = "single_label_classification"
    if thresholds:
        config.thresholds = list(map(float, thresholds))


def with_stated_thresholds(model: UserObject, config: Any, classes: OutputLabels) -> Any:
    """An exported multi-label model has its thresholds in its config."""
    stated = getattr(config, "thresholds", None)
    if not stated or len(stated) != len(model.thresholds):
        return model
    return dataclasses.replace(model, thresholds=tuple(classes.ordered(np.array([stated]))[0].tolist()))


def load_tokenizer(name: str, config: Any) -> Any:
    body = transformers.AutoConfig.for_model(**config.body or {}) if isinstance(config, PooledConfig) else config
    return loaded(transformers.AutoTokenizer, name, config=body)


def loaded(kind: Any, name: str, **options: Any) -> Any:
    """`from_pretrained`, which runs no code of the folder's."""
    try:
        with quiet():
            return kind.from_pretrained(str(Path(name).expanduser()), trust_remote_code=False, **options)
    except Exception as error:  # The library has errors of many unrelated classes.
        raise UserError(f"transformers could not load {name}: {brief(error)}") from None


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides the library's progress bars, which would interleave with ours."""
    logging = transformers.utils.logging
    was_enabled = logging.is_progress_bar_enabled()
    if was_enabled:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()
