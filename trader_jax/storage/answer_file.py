"""The file in a work folder to which a function's answers are added as they come."""

import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trader_jax.models.answer_cache import Row, answer_key
from trader_jax.runtime.files import replacing
from trader_jax.runtime.sharding import is_leader
from trader_jax.storage.code_fingerprint import Fingerprint
from trader_jax.storage.ledger import Ledger

_HEADER = b"trader-jax answers 1"
# The list of a job's files names this one with a word in place of a checksum, since each of its lines has its own.
_LISTED = "answers"
# Answers are kept under a hash. One text in so many is kept too, if it is short, so that it can be asked again.
TEXT_KEPT_EVERY = 16
LONGEST_KEPT_TEXT = 2000


class AnswerFile:
    """Lines of `CRC JSON`, one for each call. A line that was cut off or damaged is skipped, and the rest are used.

    Nothing is written until `start_writing`, so a job that is refused changes nothing.

    Attributes:
        fingerprint: The function that gave the answers, or None if there is no file yet.
        is_random: Whether it was seen to answer at random.
        rows: The answers by their keys.
        texts: Some of the texts that they are for.
    """

    def __init__(self, folder: Path, name: str):
        self.path = folder / name
        self.fingerprint: Fingerprint | None = None
        self.is_random = False
        self.rows: dict[bytes, Row] = {}
        self.texts: list[str] = []
        self._is_writing = False
        ledger = Ledger(folder)
        if (name, _LISTED) in ledger.entries() and self._has_header():
            self._read()
        else:
            ledger.check_writable([name])

    def get(self, key: bytes) -> Row | None:
        return self.rows.get(key)

    def add(self, texts: Mapping[bytes, str], rows: Mapping[bytes, Row]) -> None:
        new = {key: row for key, row in rows.items() if key not in self.rows}
        sampled = [texts[key] for key in new if key[0] % TEXT_KEPT_EVERY == 0 and key == answer_key(texts[key])]
        sampled = [text for text in sampled if len(text) <= LONGEST_KEPT_TEXT]
        self.rows.update(new)
        self.texts += sampled
        if new:
            self._append(_answers_record(new, sampled))

    def discard(self) -> None:
        """Forgets the answers. The file is replaced when writing starts."""
        self.rows = {}
        self.texts = []
        self.is_random = False

    def start_writing(self, ledger: Ledger, fingerprint: Fingerprint) -> None:
        """Saves the answers so far, and from now on each new one."""
        if not is_leader():
            return
        self.fingerprint = fingerprint
        with replacing(self.path) as new:
            records = [self._function_record()]
            if self.rows:
                records.append(_answers_record(self.rows, self.texts))
            new.write_bytes(_HEADER + b"".join(map(_line, records)))
            ledger.add([(self.path.name, _LISTED)])
        self._is_writing = True

    def describe_function(self, fingerprint: Fingerprint, is_random: bool) -> None:
        """Records what the job has learnt about the function."""
        self.fingerprint = fingerprint
        self.is_random = is_random
        self._append(self._function_record())

    def _function_record(self) -> dict[str, Any]:
        assert self.fingerprint
        return {"tree": self.fingerprint.tree, "volatile": sorted(self.fingerprint.volatile), "random": self.is_random}

    def _append(self, record: dict[str, Any]) -> None:
        if self._is_writing:
            with self.path.open("ab") as file:
                file.write(_line(record))

    def _has_header(self) -> bool:
        if self.path.is_symlink() or not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return file.read(len(_HEADER)) == _HEADER

    def _read(self) -> None:
        for record in _records(self.path):
            if "tree" in record:
                self.fingerprint = Fingerprint(record["tree"], volatile=frozenset(map(tuple, record["volatile"])))
                self.is_random = record["random"]
                continue
            keys = list(map(bytes.fromhex, record["keys"]))
            rows = np.frombuffer(base64.b64decode(record["rows"]), "<f8").reshape(len(keys), -1)
            self.rows.update(zip(keys, rows, strict=True))
            self.texts += record["texts"]


def _answers_record(rows: Mapping[bytes, Row], texts: list[str]) -> dict[str, Any]:
    numbers = base64.b64encode(np.array(list(rows.values()), "<f8").tobytes()).decode()
    return {"keys": [key.hex() for key in rows], "rows": numbers, "texts": texts}


def _line(record: dict[str, Any]) -> bytes:
    # The line break comes first, so that a line which was cut short spoils no other.
    content = json.dumps(record).encode()
    return b"\n%08x %s" % (zlib.crc32(content), content)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for line in file:
            listed, _, content = line.rstrip(b"\n").partition(b" ")
            if listed == b"%08x" % zlib.crc32(content):
                yield json.loads(content)
