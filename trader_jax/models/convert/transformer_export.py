"""Exports a "native" transformer (this package's JAX implementation) to Hugging Face transformers.

The result is a folder for `from_pretrained`, or a PyTorch model.
"""

import copy
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import regex
import safetensors.numpy

from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.errors import UserError
from trader_jax.models.convert.transformer_config import POOLED, to_hf_config
from trader_jax.models.convert.transformer_names import BODIES
from trader_jax.models.convert.transformer_weights import to_tensors, with_stock_head
from trader_jax.models.model import Model, UserObject
from trader_jax.models.networks.transformer import Transformer, TransformerConfig
from trader_jax.models.text_model import TextModel

_POOLED_CLASS = "PooledForSequenceClassification"
# A character that joins its neighbours in a word, as `data.subwords` groups them.
_LETTER = r"[^\W\p{Han}\p{Hiragana}\p{Katakana}]"
_USUAL_TOKENS = {
    "unk_token": ("[UNK]", "<unk>"),
    "pad_token": ("[PAD]", "<pad>"),
    "mask_token": ("[MASK]", "<mask>"),
    "cls_token": ("[CLS]", "<cls>", "<s>"),
    "sep_token": ("[SEP]", "<sep>", "</s>"),
    "eos_token": ("</s>", "<|endoftext|>"),
}


def is_native_transformer(model: Model) -> bool:
    network = getattr(model, "classifier", None)
    return isinstance(network, Transformer) and network.head is not None


def write_transformers(model: TextModel, folder: Path) -> list[str]:
    """Writes a native transformer and its tokenizer into a new folder. Neither PyTorch nor its source is needed.

    Returns:
        Notes for the user on how to load the folder.
    """
    if not is_native_transformer(model):
        raise UserError("Only a transformer can be written for transformers. For an RNN, use --format=torch.")
    assert isinstance(model.classifier, Transformer)
    assert isinstance(model.tokenizer, SubwordTokenizer)
    network = with_stock_head(model.classifier)
    architecture = network.architecture
    tokenizer_config = _tokenizer_config(
        model.tokenizer, segments=architecture.separator >= 0 and architecture.has_segments
    )
    tokenizer_config["padding_side"] = "left" if architecture.relative else "right"
    pad_id = _pad_id(architecture, model.tokenizer, network.words, tokenizer_config.get("pad_token"))
    config = to_hf_config(architecture, network.words, pad_id)
    folder.mkdir()
    if architecture.pooling:
        config = _pooled_config(config, architecture.pooling, architecture.unit_length)
        shutil.copyfile(Path(__file__).with_name(f"{POOLED}.py"), folder / f"{POOLED}.py")
    else:
        config["architectures"] = [f"{BODIES[architecture.family][1]}ForSequenceClassification"]
    (folder / "config.json").write_text(json.dumps(config | _head_config(model), indent=2), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config, indent=2), encoding="utf-8")
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer_definition(model.tokenizer)), encoding="utf-8")
    safetensors.numpy.save_file(to_tensors(network), folder / "model.safetensors", {"format": "pt"})
    return finish_folder(folder, model.thresholds)


def finish_folder(folder: Path, thresholds: Sequence[float]) -> list[str]:
    """Adds a multi-label model's thresholds to a folder's config, and returns notes on how to load it."""
    config = json.loads((folder / "config.json").read_bytes())
    notes = []
    if thresholds:
        add_to_config(folder, thresholds=list(map(float, thresholds)))
    if any(threshold != 0.5 for threshold in thresholds):
        notes.append("transformers applies no thresholds. Each label's own is under 'thresholds' in config.json.")
    if config["model_type"] == POOLED:
        notes.append(
            f"No class of transformers has this sentence encoder's {config['pooling']} pooling, so the folder brings "
            f"its own, in {POOLED}.py. Load it with from_pretrained(folder, trust_remote_code=True)."
        )
    return notes


def add_to_config(folder: Path, **entries: Any) -> None:
    """transformers keeps unknown entries, as attributes of a model's `config`."""
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | entries, indent=2), encoding="utf-8")


def to_transformers(model: TextModel) -> UserObject:
    """Gives a native transformer as a new PyTorch model of transformers, in evaluation mode."""
    try:
        import transformers

        from trader_jax.models.convert.pooled_classifier import PooledForSequenceClassification
    except ImportError:
        raise UserError("This needs transformers and PyTorch. Run: pip install 'trader-jax[transformers]'") from None
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        write_transformers(model, folder)
        if not (folder / f"{POOLED}.py").exists():
            loaded = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        else:
            # With this, the model's own `save_pretrained` writes its code too.
            PooledForSequenceClassification.config_class.register_for_auto_class()
            PooledForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")
            loaded = PooledForSequenceClassification.from_pretrained(folder)
        # The weights may be mapped from the file, which is about to be deleted.
        return copy.deepcopy(loaded)


def _pad_id(architecture: TransformerConfig, tokenizer: SubwordTokenizer, words: int, token: str | None) -> int | None:
    if architecture.causal and tokenizer.reads_markers:
        # GPT-2 skips this token at the end of a text, so it has to be the very one that the network skips.
        return architecture.pad if architecture.pad >= 0 else None
    number = tokenizer.vocabulary.index(token) if token else None
    return number if number is not None and number < words else None


def _head_config(model: TextModel) -> dict[str, Any]:
    kind = "multi_label_classification" if model.multi_label else "single_label_classification"
    return {
        "problem_type": "regression" if model.is_regression else kind,
        "id2label": dict(enumerate(model.labels)),
        "label2id": {label: number for number, label in enumerate(model.labels)},
    }


def _pooled_config(body: dict[str, Any], pooling: str, unit_length: bool) -> dict[str, Any]:
    """The config of a sentence encoder with a pooling head.

    It has its own `model_type`, or transformers would load the architecture's standard head, and predict differently.
    """
    classes = {
        "AutoConfig": f"{POOLED}.PooledConfig",
        "AutoModelForSequenceClassification": f"{POOLED}.{_POOLED_CLASS}",
    }
    return {
        "model_type": POOLED,
        "architectures": [_POOLED_CLASS],
        "auto_map": classes,
        "body": body,
        "pooling": pooling,
        "unit_length": unit_length,
    }


def _tokenizer_definition(tokenizer: SubwordTokenizer) -> dict[str, Any]:
    """The content of `tokenizer.json`. Its normalizer takes out the words that the model was trained without."""
    definition = json.loads(tokenizer.definition) | {"truncation": None, "padding": None}
    if tokenizer.ignored:
        steps = [*map(_word_removing_normalizer, tokenizer.ignored), *filter(None, [definition["normalizer"]])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return definition


def _word_removing_normalizer(word: str) -> dict[str, Any]:
    """A normalizer that takes out a whole word, in any letter case, with the space before it."""
    spelled = "".join("['’]" if letter == "'" else regex.escape(letter) for letter in word)
    if not regex.match(_LETTER, word):
        # A punctuation mark or an ideograph is a word wherever it stands, and its neighbours must stay apart.
        return {"type": "Replace", "pattern": {"Regex": f" ?{spelled} ?"}, "content": " "}
    pattern = rf"(?i) ?(?<!{_LETTER})(?<!\w['’]){spelled}(?!{_LETTER}|['’]\w)"
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": ""}


def _tokenizer_config(tokenizer: SubwordTokenizer, *, segments: bool) -> dict[str, Any]:
    """The content of `tokenizer_config.json`.

    It names the generic fast tokenizer, which reads `tokenizer.json` as it is. A model-specific class would rebuild
    parts of it.
    """
    added_tokens = {token.content for token in tokenizer.backend.get_added_tokens_decoder().values()}
    # Naming any other token would make a special token of it.
    nameable = added_tokens if tokenizer.reads_markers else set(tokenizer.vocabulary)
    named = {role: token for role, tokens in _USUAL_TOKENS.items() for token in reversed(tokens) if token in nameable}
    if tokenizer.pad_id is not None and tokenizer.vocabulary[tokenizer.pad_id] in nameable:
        named["pad_token"] = tokenizer.vocabulary[tokenizer.pad_id]
    elif "pad_token" not in named and "eos_token" in named:
        named["pad_token"] = named["eos_token"]
    input_names = ["input_ids", "token_type_ids", "attention_mask"] if segments else ["input_ids", "attention_mask"]
    return named | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": tokenizer.max_length,
        "model_input_names": input_names,
        "truncation_side": tokenizer.cut_side,
        "split_special_tokens": not tokenizer.reads_markers,
    }
