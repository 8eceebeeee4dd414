"""Keeps an encoder's vectors, on disk or in memory, so that a later job does not encode the same texts again."""

import contextlib
import hashlib
import io
import itertools
import os
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8, UInt64

from trader_jax.runtime.files import replacing

# Past either limit, the files that were used longest ago are deleted. Every job reads the keys of every file.
MAX_BYTES = 1 << 30
MAX_FILES = 1000
# In memory, the vectors of so many texts are kept: 46 MB of the default encoder's.
MAX_RECENT_TEXTS = 20_000
# The name of an encoder's folder, or of a file in it without its suffix. Nothing else is touched.
_NAME = re.compile(r"[0-9a-f]{32}")
# Another process may delete a file, and a crash or a full disk may damage one.
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)

Vectors = dict[bytes, Float[np.ndarray, "layers dim"]]


class Encodings(NamedTuple):
    """Texts' vectors, each under a hash of its text."""

    keys: UInt8[np.ndarray, "texts 16"]
    vectors: Float[np.ndarray, "texts layers dim"]

    @classmethod
    def of(cls, vectors: Vectors) -> "Encodings":
        keys = sorted(vectors)
        key_bytes = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
        return cls(key_bytes, np.stack([vectors[key] for key in keys]))

    def by_key(self) -> Vectors:
        return dict(zip((key.tobytes() for key in self.keys), self.vectors, strict=True))

    def as_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, keys=self.keys, vectors=self.vectors)
        return stream.getvalue()

    @classmethod
    def read(cls, file: Path) -> "Encodings":
        with file.open("rb") as stream, np.load(stream) as saved:
            return cls(saved["keys"], saved["vectors"])


class RecentEncodings:
    """One encoder's latest vectors, in memory."""

    def __init__(self) -> None:
        self._vectors: Vectors = {}

    def find(self, keys: set[bytes]) -> Vectors:
        return {key: self._vectors[key] for key in keys & self._vectors.keys()}

    def add(self, vectors: Vectors) -> None:
        self._vectors.update(vectors)
        for key in list(itertools.islice(self._vectors, max(len(self._vectors) - MAX_RECENT_TEXTS, 0))):
            del self._vectors[key]


class EncodingCache:
    """One encoder's vectors. Each addition is a file of its own, so several processes can share the folder.

    A file that cannot be read or written is passed over, since its texts can be encoded again.

    Args:
        root: The folder of all encoders.
        encoder: All that the vectors depend on beside the texts.
    """

    def __init__(self, root: Path, encoder: str):
        self._root = root
        self._folder = root / hashlib.blake2b(encoder.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        self._prefixes: dict[Path, UInt64[np.ndarray, " texts"]] = {}

    def find(self, keys: set[bytes]) -> Vectors:
        """The vectors that it has for these keys."""
        wanted = _prefixes(np.frombuffer(b"".join(keys), np.uint8))
        found: Vectors = {}
        for file in _files(self._folder):
            with contextlib.suppress(*_UNREADABLE):
                if file not in self._prefixes:
                    with file.open("rb") as stream, np.load(stream) as saved:
                        self._prefixes[file] = _prefixes(saved["keys"])
                is_wanted = np.isin(self._prefixes[file], wanted)
                if is_wanted.any():
                    stored = Encodings.read(file)
                    found |= Encodings(stored.keys[is_wanted], stored.vectors[is_wanted]).by_key()
                    os.utime(file)
        return found

    def add(self, vectors: Vectors) -> None:
        encodings = Encodings.of(vectors)
        file = self._folder / f"{hashlib.sha256(encodings.keys.tobytes()).hexdigest()[:32]}.npz"
        with contextlib.suppress(OSError):
            # A vector tells much of its text, so only this user may read it.
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(file) as temporary:
                temporary.write_bytes(encodings.as_bytes())
            self._trim()

    def _trim(self) -> None:
        folders = [folder for folder in self._root.iterdir() if _NAME.fullmatch(folder.name)]
        stats = {file: file.stat() for folder in folders for file in _files(folder)}
        newest_first = sorted(stats, key=lambda file: stats[file].st_mtime_ns, reverse=True)
        kept = np.searchsorted(np.cumsum([stats[file].st_size for file in newest_first]), MAX_BYTES, side="right")
        for file in newest_first[min(int(kept), MAX_FILES) :]:
            file.unlink(missing_ok=True)


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.npz") if _NAME.fullmatch(file.stem))


def _prefixes(keys: UInt8[np.ndarray, "..."]) -> UInt64[np.ndarray, " texts"]:
    """The first half of each key as a number, which is quick to search for."""
    return keys.reshape(-1).view(np.uint64)[::2]
