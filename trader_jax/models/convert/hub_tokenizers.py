"""Opens a Hugging Face model's tokenizer, from its files or, if that is installed, through transformers.

It gives the same ids as transformers, or raises an error that names what is unsupported.
"""

import contextlib
import dataclasses
import importlib.util
import json
from pathlib import Path

import numpy as np
import tokenizers

from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.errors import UserError, brief
from trader_jax.models.convert.hub import NotNative, model_file, model_json
from trader_jax.models.convert.refusals import needs_wrap
from trader_jax.models.convert.tokenizer_files import CLASSES, GENERIC, LoadedTokenizer, from_files, read_definition
from trader_jax.models.convert.transformer_names import BODIES

# A tokenizer class may preprocess texts in Python, which `tokenizer.json` does not record. This text reveals that.
_PROBE = " Naïve  CAFÉ, isn't it?\n映画 🙂 @you http://a.b 1.50 "


def model_tokenizer(model: str, longest: int, *, segments: bool = False) -> SubwordTokenizer:
    """Opens the tokenizer of a hub name or folder.

    Args:
        model: The name or folder.
        longest: The most tokens that the network can read. The tokenizer's own limit holds if it is lower.
        segments: Whether the network tells the two texts of a pair apart, if the tokenizer does.
    """
    loaded = _load(model)
    backend = loaded.backend
    ids = {role: backend.token_to_id(token) for role, token in loaded.special_tokens.items()}
    settings = {field: ids[role] for field, role in (("unknown", "unk_token"), ("mask", "mask_token")) if role in ids}
    if ids.get("unk_token") is not None and ids["unk_token"] == ids.get("eos_token"):
        # GPT-2 reuses its EOS token as `unk_token`, but never maps a word to it.
        settings["unknown"] = None
    separator = _separator(model, backend) if segments and loaded.has_token_types else None
    return SubwordTokenizer.of(
        backend,
        int(min(longest, loaded.max_length)),
        reads_markers=loaded.reads_markers,
        cut_side=loaded.cut_side,
        separator=separator,
        pad_id=None if ids.get("pad_token") == separator else ids.get("pad_token"),
        **settings,
    )


def with_prompt(model: str, tokenizer: SubwordTokenizer, prompt: str) -> SubwordTokenizer:
    """Adds a prompt to the special tokens before every text, so that it is never masked and goes into an export."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    pieces = backend.encode(prompt.rstrip(), add_special_tokens=False)
    special_tokens = {"prompt": {"id": "prompt", "ids": pieces.ids, "tokens": pieces.tokens}}
    templates: dict[str, list[dict]] = {}
    for key, encoding in (("single", backend.encode("a")), ("pair", backend.encode("a", "a"))):
        template: list[dict] = []
        for number, token, segment, sequence in zip(
            encoding.ids, encoding.tokens, encoding.type_ids, encoding.sequence_ids, strict=True
        ):
            if sequence is None:
                special_tokens[token] = {"id": token, "ids": [number], "tokens": [token]}
                template.append({"SpecialToken": {"id": token, "type_id": segment}})
                continue
            text = {"Sequence": {"id": "AB"[sequence], "type_id": segment}}
            if text not in template:
                if sequence == 0:
                    template.append({"SpecialToken": {"id": "prompt", "type_id": segment}})
                template.append(text)
        templates[key] = template
    processor = {"type": "TemplateProcessing", **templates, "special_tokens": special_tokens}
    definition = json.dumps(json.loads(tokenizer.definition) | {"post_processor": processor})
    sample = "this is a text"
    if tokenizers.Tokenizer.from_str(definition).encode(sample).ids != backend.encode(prompt + sample).ids:
        raise UserError(f"{model} cannot be fine-tuned: its tokenizer joins the prompt {prompt!r} to the next word.")
    return dataclasses.replace(tokenizer, definition=definition)


def _load(model: str) -> LoadedTokenizer:
    config = model_json(model, "config.json")
    settings = model_json(model, "tokenizer_config.json")
    stated = settings.get("tokenizer_class") or config.get("tokenizer_class")
    family = config.get("model_type")
    prefix = BODIES[family][1] if family in BODIES else family
    class_name = (stated or f"{prefix}Tokenizer").removesuffix("Fast")
    if class_name == "TokenizersBackend":
        class_name = GENERIC
    if settings.get("auto_map"):
        raise needs_wrap(f"The tokenizer of {model} ({class_name}) is code of its own, which is never run unasked.")
    has_no_settings = not (stated or settings) and class_name in CLASSES
    path = model_file(model, "tokenizer.json") if has_no_settings else None
    if path:
        backend = read_definition(path)
        if type(backend.model).__name__ != CLASSES[class_name].algorithm:
            # The file uses another algorithm than this architecture's tokenizer class, which would misread it.
            pads = [token for token in ("[PAD]", "<pad>") if backend.token_to_id(token) is not None]
            special_tokens = {"pad_token": pads[0]} if pads else {}
            return LoadedTokenizer(
                backend, special_tokens, float("inf"), "right", reads_markers=True, has_token_types=True
            )
    if not importlib.util.find_spec("transformers"):
        return from_files(model, class_name)
    if class_name in CLASSES and CLASSES[class_name].algorithm == "WordPiece":
        # Importing transformers takes seconds, and the files of BERT's tokenizer say all that there is to it.
        with contextlib.suppress(UserError):
            return from_files(model, class_name)
    return _from_library(model, class_name)


def _from_library(model: str, class_name: str) -> LoadedTokenizer:
    import transformers

    try:
        hf_tokenizer = transformers.AutoTokenizer.from_pretrained(
            str(Path(model).expanduser()), trust_remote_code=False
        )
    except Exception as error:  # A missing package or file comes as an error of almost any class.
        raise UserError(f"transformers cannot build the tokenizer of {model} ({class_name}): {brief(error)}") from None
    needs_python = NotNative(
        f"The tokenizer of {model} is a {type(hf_tokenizer).__name__}, which only runs in transformers."
    )
    try:
        backend = tokenizers.Tokenizer.from_str(hf_tokenizer.backend_tokenizer.to_str())
    except Exception:  # There is no definition, or a step of it is written in Python.
        raise needs_python from None
    if backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()):
        # Without its files, the library makes a tokenizer for which every word is unknown.
        raise UserError(f"{model} has no tokenizer.json or other vocabulary. Save its tokenizer beside it.")
    backend.no_padding()
    backend.no_truncation()
    if backend.encode(_PROBE).ids != hf_tokenizer(_PROBE, verbose=False)["input_ids"]:
        raise needs_python
    return LoadedTokenizer(
        backend,
        {role: token for role, token in hf_tokenizer.special_tokens_map.items() if isinstance(token, str)},
        hf_tokenizer.model_max_length,
        hf_tokenizer.truncation_side,
        not hf_tokenizer.split_special_tokens,
        "token_type_ids" in hf_tokenizer.model_input_names,
    )


def _separator(model: str, backend: tokenizers.Tokenizer) -> int | None:
    """The token after which a pair's second segment begins. None if all of a pair is one segment."""
    backend.no_padding()
    pair = backend.encode("a", "b")
    ids = np.array(pair.ids)
    types = np.array(pair.type_ids)
    if not types.any():
        return None
    end = int(types.astype(bool).argmax()) - 1
    added = np.array(pair.special_tokens_mask, bool)
    # XLNet's closing token has a third segment, which the network infers from its position.
    if end < 0 or not (added[end] and added[-1]) or ids[end] in ids[:end] or (types[end + 1 : -1] != 1).any():
        raise NotNative(f"The tokenizer of {model} gives a pair the token types {types.tolist()}, unlike BERT's.")
    return int(ids[end])
