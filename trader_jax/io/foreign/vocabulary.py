"""An imported model's tokenizer, from `--vocab` and `--tokenizer`."""

import json
from pathlib import Path

from trader_jax.config import ImportConfig
from trader_jax.data.subwords import SubwordTokenizer, read_definition
from trader_jax.data.tokenizer import Tokenizer, WordTokenizer
from trader_jax.errors import UserError
from trader_jax.io.tables.formats import decode

_UNKNOWN_NAMES = ("<unk>", "[unk]", "<oov>", "[oov]", "<unknown>", "_unk_", "_unk", "xxunk", "unk", "oov")


def import_tokenizer(config: ImportConfig, max_length: int) -> Tokenizer:
    if config.tokenizer not in ("builtin", "whitespace"):
        if not Path(config.tokenizer).is_file():
            raise UserError(
                f"--tokenizer is 'whitespace', 'builtin' or a tokenizer.json, and {config.tokenizer} is no file."
            )
        return SubwordTokenizer.of(read_definition(Path(config.tokenizer)), max_length)
    if not config.vocab:
        raise UserError("--vocab is needed: a file with one token a line, or JSON.")
    vocabulary = read_vocabulary(Path(config.vocab), config.encoding)
    unknown = _unknown_id(vocabulary, config)
    return WordTokenizer(vocabulary, max_length, unknown=unknown, splitter=config.tokenizer, lowercase=config.lowercase)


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
        flipped = all(isinstance(value, int) for value in content.values())
        tokens = {int(value if flipped else key): key if flipped else value for key, value in content.items()}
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
