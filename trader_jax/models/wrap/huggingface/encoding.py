"""A transformers tokenizer as an `encode`."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.model import UserObject
from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.inputs.encoder import infer_encoder, sample_texts
from trader_jax.models.wrap.inputs.tokenizer import UNLIMITED, make_tokenizer

# Tokens kept of a text where neither the tokenizer nor the model sets a limit.
DEFAULT_MAX_LENGTH = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class TokenizerEncode:
    """Cuts texts at the tokenizer's `model_max_length` and pads them, whether or not it has a padding token.

    Attributes:
        tokenizer: A private copy.
        pad: The id that fills a row.
        left: Whether the padding comes first.
        names: The tokenizer's field for each of the network's parameters. None passes all fields by their own names.
    """

    tokenizer: Any
    pad: int
    left: bool = False
    names: dict[str, str] | None = None

    def __call__(self, texts: list[str]) -> dict[str, torch.Tensor]:
        rows = [
            self.tokenizer(*text.split(PAIR_MARK, 1), truncation=True, return_attention_mask=True) for text in texts
        ]
        # Without a BOS token, an empty text has no tokens.
        width = max(1, *(len(row["input_ids"]) for row in rows))
        fields = {}
        for key in rows[0]:
            fields[key] = torch.tensor([self._padded(row[key], key, width) for row in rows])
        if self.names is None:
            return fields
        return {name: fields.get(key, fields["input_ids"] * 0) for name, key in self.names.items()}

    def _padded(self, values: list[int], key: str, width: int) -> list[int]:
        padding = [self.pad if key == "input_ids" else 0] * (width - len(values))
        return padding + values if self.left else values + padding


def encode_for(tokenizer: Any, model: UserObject, max_length: int | None = None) -> TokenizerEncode:
    """The `encode` for a transformers model, which may be None. It pads on the right, which changes no answer."""
    limits = [limit for limit in (max_length or stated_limit(tokenizer), position_limit(model)) if limit]
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.model_max_length = min(limits, default=DEFAULT_MAX_LENGTH)
    # A subclass may pass on keywords that it does not name.
    is_stock = type(model).__module__.startswith("transformers.")
    if is_stock and "token_type_ids" not in inspect.signature(model.forward).parameters:
        tokenizer.model_input_names = [name for name in tokenizer.model_input_names if name != "token_type_ids"]
    # A decoder finds the end of a text by the padding of its config.
    own = None if model is None else getattr(model.config.get_text_config(), "pad_token_id", None)
    ids = (own, tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id)
    return TokenizerEncode(tokenizer, next((each for each in ids if each is not None and each >= 0), 0))


def encode_for_module(tokenizer: Any, module: nn.Module, inner: Any) -> TokenizerEncode:
    """For a module of the user's own, which may hold the transformers model `inner`."""
    encode = encode_for(tokenizer, inner)
    names = _fields_for(module.forward, tokenizer.model_input_names)
    return dataclasses.replace(encode, left=tokenizer.padding_side == "left", names=names)


def tokenizer_behind(encode: Encode) -> Any:
    """A copy of the tokenizer that `encode` calls, cut as it cuts. None unless it gives the same ids by itself."""
    if isinstance(encode, TokenizerEncode):
        return encode.tokenizer
    referenced = [getattr(encode, "func", None), *getattr(encode, "args", ())]
    referenced += getattr(getattr(encode, "__self__", encode), "__dict__", {}).values()
    if inspect.isfunction(encode):
        variables = inspect.getclosurevars(encode)
        referenced += [*variables.nonlocals.values(), *variables.globals.values()]
    tokenizer = next((each for each in referenced if isinstance(each, transformers.PreTrainedTokenizerBase)), None)
    if tokenizer is None:
        return None
    samples = sample_texts(encode)
    try:
        encoder = infer_encoder(encode, samples)
        max_length = make_tokenizer(encoder, len(tokenizer)).max_length
        rows = [row.tolist() for row in encoder.rows(samples)]
    except CannotAdapt:
        return None
    tokenizer = copy.deepcopy(tokenizer)
    if max_length != UNLIMITED:
        tokenizer.model_max_length = max_length
    own = [tokenizer(*text.split(PAIR_MARK, 1), truncation=True)["input_ids"] for text in samples]
    return tokenizer if own == rows else None


def stated_limit(tokenizer: Any) -> int | None:
    return tokenizer.model_max_length if tokenizer.model_max_length < 1e6 else None


def position_limit(model: UserObject) -> int | None:
    """The most tokens that a transformers model has positions for."""
    if model is None:
        return None
    body = getattr(model, "body", model.base_model)
    positions = getattr(body.config.get_text_config(), "max_position_embeddings", None) or -1
    # RoBERTa and similar models count positions from after the padding's id.
    table = getattr(getattr(body, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1
    return positions if positions > 0 else None


def _fields_for(forward: Callable[..., Any], fields: list[str]) -> dict[str, str] | None:
    """Maps `forward`'s parameters to the tokenizer's fields by name, as a wrong order would raise no error."""
    parameters = list(inspect.signature(forward).parameters.values())
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    if not named or (len(named) == 1 and named[0].name in ("batch", "inputs", "features", "encoded", "encoding")):
        return None
    names = {named[0].name: "input_ids"}
    for parameter in named[1:]:
        is_required = parameter.default is parameter.empty
        if parameter.name in ("attention_mask", "attn_mask", "att_mask", "input_mask", "mask", "masks"):
            names[parameter.name] = "attention_mask"
        elif parameter.name in ("token_type_ids", "type_ids", "segment_ids", "segments"):
            if is_required or "token_type_ids" in fields:
                names[parameter.name] = "token_type_ids"
        elif is_required:
            raise UserError(
                f"The tokenizer gives nothing for the module's parameter {parameter.name!r}. "
                "As encode, give a function from a list of texts to all of its arguments."
            )
    if takes_any:
        names |= {field: field for field in fields if field not in names.values()}
    return names
