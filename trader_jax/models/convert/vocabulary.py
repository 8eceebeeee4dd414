"""An imported model's tokenizer, from `--vocab` and `--tokenizer`."""

import dataclasses
import json
from pathlib import Path

from trader_jax.config.commands import ImportConfig
from trader_jax.data.readers.formats import decode
from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.data.tokenizer import Tokenizer, WordTokenizer
from trader_jax.errors import UserError, counted
from trader_jax.models.convert.tokenizer_files import read_definition

DEFAULT_MAX_LENGTH = 4096
_UNKNOWN_NAMES = ("<unk>", "[unk]", "<oov>", "[oov]", "<unknown>", "_unk_", "_unk", "xxunk", "unk", "oov")


def import_tokenizer(config: ImportConfig, length: int | None, rows: int) -> tuple[Tokenizer, list[str]]:
    """The tokenizer for an embedding with this many rows, and notes on any mismatch in size."""
    notes = []
    if config.tokenizer in ("builtin", "whitespace"):
        if not config.vocab:
            raise UserError("--vocab is needed: a file with one token a line, or JSON.")
        vocabulary = read_vocabulary(Path(config.vocab).expanduser(), config.encoding)
        # Keras's word_index, whose ids start at one, lists every word that was seen.
        if len(vocabulary) > rows and (not vocabulary[0] or config.weights.endswith(".keras") or config.verify):
            notes.append(
                f"The vocabulary's last {counted(len(vocabulary) - rows, 'word has', 'words have')} no row in the "
                "embedding. They count as "
                f"unknown, as with Keras's num_words={rows}. If yours was lower, cut --vocab to that many ids."
            )
            vocabulary = vocabulary[:rows]
        tokenizer: Tokenizer = WordTokenizer(
            vocabulary,
            length or DEFAULT_MAX_LENGTH,
            unknown=_unknown_id(vocabulary, config),
            splitter=WordTokenizer.splitter if config.tokenizer == "builtin" else config.tokenizer,
            lowercase=config.lowercase,
        )
    else:
        tokenizer = _from_definition(config, length)
    spare = rows - len(tokenizer.vocabulary)
    if spare < 0:
        raise UserError(
            f"The vocabulary has {len(tokenizer.vocabulary)} tokens, and the embedding only {rows} rows. "
            "If the words past those are unknown to the model, show it with --verify."
        )
    if spare:
        notes.append(
            f"The embedding has {counted(spare, 'more row')} than the vocabulary. Check that the ids do not start "
            "later."
        )
    return dataclasses.replace(tokenizer, vocabulary=tokenizer.vocabulary + ("",) * spare), notes


def _from_definition(config: ImportConfig, length: int | None) -> SubwordTokenizer:
    path = Path(config.tokenizer).expanduser()
    if not path.is_file():
        raise UserError(f"--tokenizer is 'whitespace', 'builtin' or a tokenizer.json, and {path} is no file.")
    backend = read_definition(path)
    cut = backend.truncation or {"max_length": DEFAULT_MAX_LENGTH, "direction": "right"}
    return SubwordTokenizer.of(backend, length or cut["max_length"], reads_markers=True, cut_side=cut["direction"])


def _unknown_id(vocabulary: tuple[str, ...], config: ImportConfig) -> int | None:
    if config.unknown == "skip":
        return None
    spelled = list(vocabulary) if config.unknown else [word.lower() for word in vocabulary]
    for name in [config.unknown] if config.unknown else _UNKNOWN_NAMES:
        if name in spelled:
            return spelled.index(name)
    raise UserError(
        f"{config.vocab} has no token {config.unknown or '<unk>'!r} for unknown words. "
        "Name it with --unknown, or drop such words with --unknown=skip."
    )


def read_vocabulary(path: Path, encoding: str) -> tuple[str, ...]:
    """Tokens by id: from lines, a JSON list, or a JSON object in either direction. A gap is an empty token."""
    text = decode(path.read_bytes(), encoding, path)
    if path.suffix.lower() != ".json":
        # An empty first line is Keras's padding token. Only a line feed ends a line: tokens may be other line breaks.
        lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
        if all("\t" in line or " " in line.strip() for line in lines):
            raise UserError(f"{path} has several fields on every line. --vocab takes one token a line, or JSON.")
        return tuple(line.strip(" \t") for line in lines)
    try:
        content = json.loads(text)
        if isinstance(content, list):
            content = dict(enumerate(content))
        is_token_to_id = all(isinstance(value, int) for value in content.values())
        if is_token_to_id:
            tokens = {int(number): token for token, number in content.items()}
        else:
            tokens = {int(number): token for number, token in content.items()}
    except (ValueError, AttributeError):
        tokens = {}
    if (
        not tokens
        or len(tokens) != len(content)
        or min(tokens) < 0
        or max(tokens) > 2 * len(tokens) + 1000
        or not all(isinstance(token, str) for token in tokens.values())
    ):
        raise UserError(f"{path} should be a JSON list of tokens, or an object that gives each token its own id.")
    return tuple(tokens.get(number, "") for number in range(max(tokens) + 1))
