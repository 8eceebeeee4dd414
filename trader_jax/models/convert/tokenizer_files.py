"""A Hugging Face tokenizer from its files, without transformers. Unknown settings raise an error."""

import base64
import json
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

from trader_jax.errors import UserError, brief, quoted
from trader_jax.models.convert.hub import NotNative, model_file, model_json

GENERIC = "PreTrainedTokenizer"
_GPT1 = "OpenAIGPTTokenizer"


class LoadedTokenizer(NamedTuple):
    """A `tokenizers.Tokenizer`, with the settings that `tokenizer.json` does not hold.
    Attributes:
        special_tokens: The token for each role, such as `pad_token`.
        cut_side: The side that is truncated.
        reads_markers: Whether a special token that is spelled out in a text is read as that token.
        has_token_types: Whether the model is given token type ids.
    """

    backend: tokenizers.Tokenizer
    special_tokens: dict[str, str]
    max_length: float
    cut_side: str
    reads_markers: bool
    has_token_types: bool


class _TokenizerClass(NamedTuple):
    algorithm: str
    special_tokens: dict[str, str]
    has_token_types: bool = False


def _by_role(**tokens: str) -> dict[str, str]:
    return {f"{role}_token": token for role, token in tokens.items()}


_BERT_TOKENS = _by_role(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ROBERTA_TOKENS = _by_role(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
CLASSES = {
    "BertTokenizer": _TokenizerClass("WordPiece", _BERT_TOKENS, has_token_types=True),
    "DistilBertTokenizer": _TokenizerClass("WordPiece", _BERT_TOKENS),
    "RobertaTokenizer": _TokenizerClass("BPE", _ROBERTA_TOKENS),
    _GPT1: _TokenizerClass("BPE", _by_role(unk="<unk>")),
    "GPT2Tokenizer": _TokenizerClass("BPE", _by_role(bos="<|endoftext|>", eos="<|endoftext|>", unk="<|endoftext|>")),
    "XLMRobertaTokenizer": _TokenizerClass("Unigram", _ROBERTA_TOKENS),
    "XLNetTokenizer": _TokenizerClass("Unigram", _ROBERTA_TOKENS | _by_role(sep="<sep>", cls="<cls>")),
    GENERIC: _TokenizerClass("", {}),
}
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_FLAGS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
# Settings that are applied below, or that play no part in the ids. Any other has to be empty or false.
_KNOWN = {*_ROBERTA_TOKENS, *_LISTS} | set(
    """added_tokens_decoder add_prefix_space do_lower_case strip_accents tokenize_chinese_chars split_special_tokens
    truncation_side model_max_length max_len model_input_names tokenizer_class backend clean_up_tokenization_spaces
    do_basic_tokenize errors full_tokenizer_file is_local keep_accents local_files_only max_length name_or_path
    pad_to_multiple_of pad_token_type_id padding_side remove_space special_tokens_map_file stride tokenizer_file
    trim_offsets truncation_strategy""".split()  # noqa: SIM905
)


def read_definition(path: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises plain Exception.
        raise UserError(f"{path} is not a tokenizer.json: {brief(error)}") from None


def from_files(model: str, class_name: str) -> LoadedTokenizer:
    """Builds what transformers builds for the few classes above. Tests check that the two agree."""
    if class_name not in CLASSES:
        raise _needs_library(model, f"is a {class_name}")
    kind = CLASSES[class_name]
    settings = model_json(model, "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= model_json(model, "special_tokens_map.json")
    if unknown := [name for name, value in settings.items() if value and name not in _KNOWN]:
        raise _needs_library(model, f"has the setting {quoted(unknown)}")
    backend = _vocabulary(model, kind.algorithm)
    special_tokens = {
        role: token for role in _ROBERTA_TOKENS if (token := settings.get(role, kind.special_tokens.get(role)))
    }
    _set_splitting(backend, class_name, settings)
    _add_tokens(backend, model, settings, list(special_tokens.values()))
    special_tokens = {role: _token(token).content for role, token in special_tokens.items()}
    _set_template(backend, class_name, special_tokens, settings)
    inputs = settings.get("model_input_names")
    return LoadedTokenizer(
        backend,
        special_tokens,
        settings.get("model_max_length") or settings.get("max_len") or float("inf"),
        settings.get("truncation_side") or (backend.truncation or {}).get("direction", "right"),
        not settings.get("split_special_tokens"),
        kind.has_token_types if inputs is None else "token_type_ids" in inputs,
    )


def _needs_library(model: str, cause: str) -> NotNative:
    return NotNative(
        f"The tokenizer of {model} {cause}, which only transformers reads exactly. "
        "Run: pip install 'trader-jax[transformers]'"
    )


def _vocabulary(model: str, algorithm: str) -> tokenizers.Tokenizer:
    if path := model_file(model, "tokenizer.json"):
        backend = read_definition(path)
        if algorithm not in ("", type(backend.model).__name__) or getattr(backend.model, "dropout", None):
            raise _needs_library(model, "has a tokenizer.json unlike its class")
        return backend
    if algorithm == "WordPiece" and (path := model_file(model, "vocab.txt")):
        backend = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(path), unk_token="[UNK]"))
        backend.decoder = tokenizers.decoders.WordPiece()
        return backend
    if algorithm == "BPE":
        path = model_file(model, "vocab.json")
        merges = model_file(model, "merges.txt") if path else None
        if merges:
            backend = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(str(path), str(merges)))
            backend.decoder = tokenizers.decoders.ByteLevel()
            return backend
    raise UserError(
        f"{model} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt. Save its tokenizer beside it. "
        "For a tokenizer in other files, run: pip install 'trader-jax[transformers]'"
    )


def _set_splitting(backend: tokenizers.Tokenizer, class_name: str, settings: dict[str, Any]) -> None:
    """Sets the normaliser and the pre-tokenizer. transformers takes them from the class, not the file."""
    algorithm = CLASSES[class_name].algorithm
    if algorithm == "WordPiece":
        backend.model.unk_token = _token(settings.get("unk_token") or "[UNK]").content
        backend.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif class_name == _GPT1:
        backend.model.end_of_word_suffix = "</w>"
        backend.model.unk_token = _token(settings.get("unk_token") or "<unk>").content
        backend.normalizer = normalizers.BertNormalizer()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder = tokenizers.decoders.BPEDecoder()
    elif algorithm == "BPE":
        backend.normalizer = None
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")))
    elif algorithm == "Unigram":
        saved = json.loads(backend.normalizer.__getstate__()) if backend.normalizer else {}
        maps = [step["precompiled_charsmap"] for step in saved.get("normalizers", [saved]) if _is_precompiled(step)]
        steps: list[Any] = [normalizers.Precompiled(base64.b64decode(each)) for each in maps[:1]]
        if class_name == "XLNetTokenizer":
            quotes = [normalizers.Replace(quote, '"') for quote in ("``", "''")]
            lowercase = [normalizers.Lowercase()] if settings.get("do_lower_case") else []
            steps = [*quotes, normalizers.NFKD(), normalizers.StripAccents(), *lowercase, *steps]
        backend.normalizer = normalizers.Sequence(steps)
        spaced = class_name == "XLNetTokenizer" or settings.get("add_prefix_space", True)
        spaces = pre_tokenizers.Metaspace(prepend_scheme="always" if spaced else "never")
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), spaces])


def _is_precompiled(step: dict[str, Any]) -> bool:
    return step.get("type") == "Precompiled"


def _token(entry: str | dict[str, Any]) -> tokenizers.AddedToken:
    flags = {"content": entry} if isinstance(entry, str) else {flag: entry[flag] for flag in _FLAGS if flag in entry}
    return tokenizers.AddedToken(**{"special": True} | flags)


def _add_tokens(backend: tokenizers.Tokenizer, model: str, settings: dict[str, Any], special_tokens: list[Any]) -> None:
    numbered = {int(number): _token(entry) for number, entry in settings.get("added_tokens_decoder", {}).items()}
    backend.add_tokens([token for _, token in sorted(numbered.items())])
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    if any(isinstance(settings.get(name), dict) and settings[name] for name in _LISTS):
        raise _needs_library(model, "has extra_special_tokens by name")
    listed = [entry for name in _LISTS for entry in settings.get(name) or []]
    special = [_token(entry) for entry in special_tokens + listed]
    unplaced = [token.content for number, token in numbered.items() if backend.token_to_id(token.content) != number]
    unplaced += [token.content for token in special if backend.token_to_id(token.content) is None]
    unplaced += [token for token in model_json(model, "added_tokens.json") if token not in added]
    if unplaced:
        raise _needs_library(model, f"adds the token {quoted(unplaced)}")
    backend.add_special_tokens([token for token in special if token.content not in added])


def _set_template(
    backend: tokenizers.Tokenizer, class_name: str, special_tokens: dict[str, str], settings: dict[str, Any]
) -> None:
    """Sets the post-processor, which adds the special tokens around a text or a pair."""
    if class_name in (GENERIC, _GPT1, "GPT2Tokenizer"):
        return
    roles = ("bos_token", "eos_token") if class_name == "XLMRobertaTokenizer" else ("cls_token", "sep_token")
    ids = backend.get_vocab()
    opening, closing = ((special_tokens[role], ids[special_tokens[role]]) for role in roles)
    if class_name == "XLNetTokenizer":
        end = closing[0]
        last = opening[0]
        backend.post_processor = processors.TemplateProcessing(
            f"$A {end} {last}:2", f"$A {end} $B:1 {end}:1 {last}:2", [opening, closing]
        )
    elif CLASSES[class_name].algorithm == "WordPiece":
        backend.post_processor = processors.BertProcessing(closing, opening)
    else:
        trims = class_name == "RobertaTokenizer" and settings.get("trim_offsets", True)
        backend.post_processor = processors.RobertaProcessing(
            closing, opening, trims, bool(settings.get("add_prefix_space"))
        )
