"""Loads a Hugging Face transformer, by hub name or folder, into our JAX `Transformer`."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.errors import UserError
from trader_jax.models.convert.hub import NotNative
from trader_jax.models.convert.hub_tokenizers import model_tokenizer, with_prompt
from trader_jax.models.convert.sentence_encoders import (
    Pooling,
    SentenceModule,
    default_prompt,
    load_module,
    sentence_pooling,
)
from trader_jax.models.convert.transformer_config import from_hf_config, read_config
from trader_jax.models.convert.transformer_names import BODIES
from trader_jax.models.convert.transformer_weights import TransformerCheckpoint
from trader_jax.models.inference import outputs
from trader_jax.models.model import checked_texts
from trader_jax.models.networks.half import with_half_products
from trader_jax.models.networks.transformer import Transformer, TransformerConfig
from trader_jax.models.text_model import TextModel

# The most tokens for a model without a limit of its own.
DEFAULT_MAX_LENGTH = 1024
# What stands between the texts of a pair: GPT-2's end marker, or GPT's line break, which its tokenizer never gives.
# Both tokenizers run a pair together. Radford et al. add a new token instead, which would change the vocabulary.
_DELIMITERS = ("<|endoftext|>", "\n</w>")


def load_transformer(
    name: str, *, labels: Sequence[str] | None = None, language: bool = False, seed: int = 0, multi_label: bool = False
) -> TextModel:
    """Opens a fine-tuned model as it is, or a pre-trained one with another head.

    Args:
        name: A hub name or a folder.
        labels: Gives the model a new head for these. A single one makes a regressor.
        language: Whether to load its language-modelling head.
        seed: The random seed of the new head's weights.
        multi_label: Whether the new head decides each label by itself.

    Returns:
        The model. `origin["notes"]` says what was left out.

    Raises:
        NotNative: If only transformers can run it.
    """
    if labels is not None:
        return _with_new_head(name, tuple(labels), seed, multi_label)
    config = read_config(name)
    if not language:
        return _fine_tuned(name, config)
    if config.get("tie_word_embeddings") is False:
        raise NotNative(f"{name} has tie_word_embeddings=False. A native language head shares the input table.")
    return _assemble(name, config, TransformerCheckpoint(name, config["model_type"]), "language")


def load_encoder(name: str, half: bool = False) -> Callable[[Sequence[str]], Float[np.ndarray, "texts dim"]]:
    """Opens a frozen sentence encoder.

    Args:
        name: A hub name or a folder. A model with no pooling of its own gives the mean of its tokens' states.
        half: Whether its dense layers multiply in bfloat16.

    Returns:
        A function that gives a vector for each text, as `SentenceTransformer.encode` does: with the model's default
        prompt, and the modules after its pooling. It runs texts of similar length together.

    Raises:
        NotNative: If it has adapters, or a family, pooling or module that is not implemented here.
    """
    config = read_config(name)
    pooling = _pooling(name, config) or Pooling("mean")
    if pooling.prompt and not pooling.pools_prompt:
        raise NotNative(f"{name} leaves its prompt out of its pooling (include_prompt), which is not supported.")
    modules = [load_module(name, module) for module in pooling.modules]
    weights = TransformerCheckpoint(name, config["model_type"])
    model = _assemble(name, config, weights, "vector", pooling=pooling)
    network = with_half_products(model.classifier) if half else model.classifier

    def encode(texts: Sequence[str]) -> Float[np.ndarray, "texts dim"]:
        corpus = model.tokenizer.corpus(pooling.prompt + text for text in checked_texts(texts))
        vectors = outputs(network, corpus).reshape(-1, model.classifier.table.shape[1])
        for module in modules:
            vectors = module(vectors)
        return vectors[:, : pooling.dim]

    return encode


def _pooling(name: str, config: dict[str, Any]) -> Pooling | None:
    """A sentence encoder's pooling. One that we exported as a `pooled_classifier` has it in `config.json`."""
    if "body" not in config:
        return sentence_pooling(name)
    return Pooling(config["pooling"], modules=(SentenceModule("Normalize", ""),) if config["unit_length"] else ())


def _with_new_head(name: str, labels: tuple[str, ...], seed: int, multi_label: bool) -> TextModel:
    """Loads a model with an untrained head of a kind that transformers has, so that an export needs no custom code."""
    try:
        config = read_config(name)
        pooling = _pooling(name, config)
        weights = TransformerCheckpoint(name, config["model_type"], new_head=np.random.default_rng(seed))
        head = "regression" if len(labels) == 1 and not multi_label else "classification"
        model = _assemble(name, config, weights, head, labels, pooling)
    except NotNative as refusal:
        if default_prompt(name):
            raise UserError(f"{refusal} Through transformers it would be run without its prompt.") from None
        raise
    return dataclasses.replace(model, thresholds=(0.5,) * len(labels) if multi_label else ())


def _fine_tuned(name: str, config: dict[str, Any]) -> TextModel:
    pooling = _pooling(name, config) if "body" in config else None
    weights = TransformerCheckpoint(name, config["model_type"], pooled=bool(pooling))
    class_name = (config.get("architectures") or ["ForSequenceClassification"])[0]
    if not weights.outputs or not class_name.endswith("ForSequenceClassification"):
        raise UserError(
            f"{name} has no head for classifying texts. Fine-tune it first, with train --model={name}. "
            "For a head of your own, pass the model to tj.wrap or --model=FILE.py:FUNCTION."
        )
    problem = config.get("problem_type") or ("regression" if weights.outputs == 1 else "single_label_classification")
    labels = tuple(str(config.get("id2label", {}).get(str(n), f"LABEL_{n}")) for n in range(weights.outputs))
    multi_label = problem == "multi_label_classification"
    regression = problem == "regression" or (len(labels) == 1 and not multi_label)
    model = _assemble(name, config, weights, "regression" if regression else "classification", labels, pooling)
    thresholds = tuple(config.get("thresholds") or (0.5,) * len(labels)) if multi_label else ()
    return dataclasses.replace(model, thresholds=thresholds)


def _assemble(
    name: str,
    config: dict[str, Any],
    weights: TransformerCheckpoint,
    head: str,
    labels: tuple[str, ...] = (),
    pooling: Pooling | None = None,
) -> TextModel:
    """Builds the network and its tokenizer from a config and a checkpoint."""
    architecture = from_hf_config(name, config, head, len(labels))
    notes = []
    if pooling and weights.new_head:
        # Mean pooling can be added only to a head that reads the first token. GPT's and XLNet's read the last.
        if architecture.reads == "first":
            architecture = dataclasses.replace(
                architecture, pooling="first" if pooling.mode == "first" else "mean", pooling_layer=True
            )
        replaced = [f"module {module.kind}" for module in pooling.modules if module.kind != "Normalize"]
        if architecture.reads != pooling.mode:
            replaced.append(f"{pooling.mode} pooling")
        notes += [f"The new head takes the place of the {part} of {name}." for part in replaced]
    elif pooling:
        architecture = dataclasses.replace(
            architecture, pooling=pooling.mode, unit_length=bool(labels) and config["unit_length"]
        )
    tokenizer = _tokenizer(name, architecture, config["vocab_size"], pooling)
    if architecture.causal and weights.new_head:
        delimiters = [token for token in _DELIMITERS if token in tokenizer.vocabulary]
        if delimiters:
            tokenizer = tokenizer.with_delimiter(delimiters[0])
    if pooling and pooling.prompt and weights.new_head:
        tokenizer = with_prompt(name, tokenizer, pooling.prompt)
    if architecture.causal and not architecture.pooling and head != "language":
        # GPT-2 classifies at the last non-padding token. transformers needs a padding id to run a batch, so a
        # model with a new head falls back on EOS.
        pad = config.get("pad_token_id")
        pad = config.get("eos_token_id") if pad is None and weights.new_head else pad
        if pad is not None and 0 <= pad < len(tokenizer.vocabulary):
            architecture = dataclasses.replace(architecture, pad=pad)
            tokenizer = dataclasses.replace(tokenizer, pad_id=pad)
    elif tokenizer.separator is not None:
        architecture = dataclasses.replace(
            architecture, separator=tokenizer.separator, pad=-1 if tokenizer.pad_id is None else tokenizer.pad_id
        )
    network = Transformer(architecture, config["vocab_size"], weights)
    stock_class = f"{BODIES[architecture.family][1]}ForSequenceClassification"
    own_class = (
        bool(labels) and not weights.new_head and (config.get("architectures") or [stock_class])[0] != stock_class
    )
    notes += weights.leftover_notes(own_class=own_class)
    origin: dict[str, Any] = {"framework": "transformers", "name": name}
    if notes:
        origin["notes"] = notes
    return TextModel(network, tokenizer, labels, origin=origin)


def _tokenizer(name: str, architecture: TransformerConfig, words: int, pooling: Pooling | None) -> SubwordTokenizer:
    longest = architecture.positions - architecture.first_position if architecture.positions else DEFAULT_MAX_LENGTH
    if pooling and pooling.max_length:
        longest = min(longest, pooling.max_length)
    tokenizer = model_tokenizer(name, longest, segments=architecture.has_segments)
    if pooling and pooling.lowercase:
        definition = json.loads(tokenizer.definition)
        steps = [{"type": "Lowercase"}, *filter(None, [definition["normalizer"]])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
        tokenizer = dataclasses.replace(tokenizer, definition=json.dumps(definition))
    # transformers invents an id for a special token that the vocabulary lacks. The table has no row for it.
    missing_tokens = {
        field: None for field in ("unknown", "mask", "pad_id") if (getattr(tokenizer, field) or 0) >= words
    }
    return dataclasses.replace(tokenizer, **missing_tokens)  # type: ignore[arg-type]
