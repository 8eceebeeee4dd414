"""Opens the reference model's encoder, or says why n-grams have to serve alone."""

import dataclasses
import functools
import os
from pathlib import Path

import jax

from trader_jax.config.check import ENCODER_VARIABLE
from trader_jax.errors import UserError, brief
from trader_jax.reference.encoder import DEFAULT_ENCODER, MAX_TOKENS, FrozenEncoder
from trader_jax.reference.encoding_cache import EncodingCache, RecentEncodings
from trader_jax.runtime.cache_folder import ENCODINGS_VARIABLE
from trader_jax.runtime.progress import Announce, keep_quiet

NO_ENCODER = "none"
# The hub's client waits and retries for minutes. So it is asked once, for this long, whether it answers at all.
HUB_TIMEOUT_SECONDS = 5
_VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model")


@dataclasses.dataclass(frozen=True)
class OpenedEncoder:
    """The encoder, if there is one, and what the user should be told of it."""

    encoder: FrozenEncoder | None = None
    notes: tuple[str, ...] = ()


def open_encoder(name: str | None, announce: Announce = keep_quiet) -> OpenedEncoder:
    """Opens an encoder from a folder or the hub's cache, and else downloads it.

    Args:
        name: What the user named: a hub name, a folder, or `none`. None stands for the default.
        announce: Is told before a download starts.

    Raises:
        UserError: If the user named one that does not exist or cannot run. A hub that does not answer is no error.
    """
    is_default = not name
    name = name or os.environ.get(ENCODER_VARIABLE) or DEFAULT_ENCODER
    if name.lower() == NO_ENCODER:
        return OpenedEncoder()
    if Path(name).expanduser().is_dir():
        return OpenedEncoder(_loaded(name, name))
    if cached := _from_cache(name):
        return OpenedEncoder(cached)
    try:
        if reason := _why_unreachable(name):
            return _without(name, reason)
        size = " (90 MB)" if name == DEFAULT_ENCODER else ""
        announce(f"Downloading the encoder {name}{size}, this once. --encoder=none does without it.")
        encoder = _loaded(name, name)
    except UserError as error:
        if not is_default:
            raise
        return _without(name, brief(error))
    return OpenedEncoder(encoder, (f"The encoder {name} was downloaded. Later runs use the copy on this machine.",))


def _loaded(name: str, files: str) -> FrozenEncoder:
    """An encoder whose network is open already, so that using it never waits for the hub."""
    network = FrozenEncoder(files).load()
    folder = Path(files).expanduser()
    if not folder.is_dir():
        folder = _cached_folder(name) or folder
    return FrozenEncoder(name, cache=_cache(f"{name} {MAX_TOKENS}{_version(folder)}"), network=network)


def _cache(encoder: str) -> EncodingCache | RecentEncodings | None:
    """A vector tells much of its text, so none is written unless a folder is named, as the command line does."""
    # Several processes encode together, so all of them must lack the same texts.
    if jax.process_count() > 1:
        return None
    if chosen := os.environ.get(ENCODINGS_VARIABLE):
        return EncodingCache(Path(chosen).expanduser(), encoder)
    return _recent_encodings(encoder)


@functools.lru_cache(maxsize=1)
def _recent_encodings(encoder: str) -> RecentEncodings:
    return RecentEncodings()


def _version(folder: Path) -> str:
    """The place, size and time of each file. A model that was saved again under the same name has another."""
    stats = {file.resolve(): file.stat() for file in sorted(folder.glob("*")) if file.is_file()}
    return "".join(f" {file} {stat.st_size} {stat.st_mtime_ns}" for file, stat in stats.items())


def _without(name: str, reason: str) -> OpenedEncoder:
    note = (
        f"The encoder {name} could not be had ({reason.rstrip('.')}), so the reference model reads only n-grams. It "
        "then finds fewer wrong labels, and understates what a better model would gain. Run once with a connection, "
        "or give --encoder=FOLDER."
    )
    return OpenedEncoder(None, (note,))


def _cached_folder(name: str) -> Path | None:
    import huggingface_hub

    config = huggingface_hub.try_to_load_from_cache(name, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def _from_cache(name: str) -> FrozenEncoder | None:
    try:
        folder = _cached_folder(name)
        if folder is None:
            return None
        # Without a vocabulary, transformers would quietly build an empty tokenizer.
        has_vocabulary = any((folder / file).exists() for file in _VOCABULARY_FILES)
        return _loaded(name, str(folder)) if has_vocabulary else None
    except (UserError, ValueError):  # A download was cut short, or this is no name of the hub.
        return None


def _why_unreachable(name: str) -> str | None:
    """None if the hub has the model. Raises a `UserError` if it answers that there is none."""
    import huggingface_hub
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    try:
        url = huggingface_hub.hf_hub_url(name, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=HUB_TIMEOUT_SECONDS)
    except Exception as error:  # The hub's client has errors of many unrelated classes.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == 404 or isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            raise UserError(f"The encoder {name} is neither a folder nor a model on the hub.") from None
        return "the Hugging Face hub does not answer"
    return None
