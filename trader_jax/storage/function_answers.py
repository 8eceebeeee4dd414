"""Caches a black-box model's outputs on disk, and decides whether cached outputs can be reused.

The model is a user's prediction "function", and an "answer" is its output for one text.

Two tests detect a changed function: a hash of its code and state, and asking a sample of the texts again. The second
also notices a change behind the code, such as a new version of a remote service.
"""

import base64
import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import bdtrc

from trader_jax.models.answer_cache import Row, answer_key
from trader_jax.models.function_model import FunctionModel
from trader_jax.runtime.files import replacing
from trader_jax.runtime.processes import is_main_process
from trader_jax.storage.code_fingerprint import Fingerprint, code_fingerprint
from trader_jax.storage.owned_files import OwnedFiles

# Before earlier answers are used, a tenth of them is recomputed, within these bounds.
MIN_RECHECKED = 8
MAX_RECHECKED = 64
# Before a finished job's result is returned, the answers for this many of its rows are recomputed.
ROWS_RECHECKED = 1000
# Probabilities that differ by less are the same.
TOLERANCE = 1e-4
# The chance that a function which answers at random, and has not changed, counts as changed.
FALSE_ALARM_RATE = 0.001
_HEADER = b"trader-jax answers 1"
# A placeholder checksum in `OwnedFiles` (the list of a job's files). This file keeps growing, so each line has its own.
_LISTED = "answers"
# Answers are stored under a hash of the text. Some short texts are stored too, so that they can be asked again.
TEXT_KEPT_EVERY = 16
LONGEST_KEPT_TEXT = 2000


class AnswerFile:
    """Lines of `CRC JSON`, one for each call. A line that was cut off or damaged is skipped, and the rest are used.

    Nothing is written until `start_writing`, so a job that is refused changes nothing.

    Attributes:
        fingerprint: The hashes of the function that gave the answers, or None if there is no file yet.
        is_random: Whether it was seen to answer at random.
        rows: The answers by their keys.
        replies: The replies that were no label, by the same keys.
        texts: Some of the texts that they are for.
    """

    def __init__(self, folder: Path, name: str):
        self.path = folder / name
        self.fingerprint: Fingerprint | None = None
        self.is_random = False
        self.rows: dict[bytes, Row] = {}
        self.replies: dict[bytes, str] = {}
        self.texts: list[str] = []
        self._is_writing = False
        owned_files = OwnedFiles(folder)
        if (name, _LISTED) in owned_files.entries() and self._has_header():
            self._read()
        else:
            owned_files.check_writable([name])

    def get(self, key: bytes) -> Row | None:
        return self.rows.get(key)

    def add(self, texts: Mapping[bytes, str], rows: Mapping[bytes, Row], replies: Mapping[bytes, str]) -> None:
        new = {key: row for key, row in rows.items() if key not in self.rows}
        sampled = [texts[key] for key in new if key[0] % TEXT_KEPT_EVERY == 0 and key == answer_key(texts[key])]
        sampled = [text for text in sampled if len(text) <= LONGEST_KEPT_TEXT]
        new_replies = {key: replies[key] for key in new if key in replies}
        self.rows.update(new)
        self.replies.update(new_replies)
        self.texts += sampled
        if new:
            self._append(_answers_record(new, new_replies, sampled))

    def discard(self) -> None:
        """Forgets the answers. The file is replaced when writing starts."""
        self.rows = {}
        self.replies = {}
        self.texts = []
        self.is_random = False

    def start_writing(self, owned_files: OwnedFiles, fingerprint: Fingerprint) -> None:
        """Saves the answers so far, and from now on each new one."""
        if not is_main_process():
            return
        self.fingerprint = fingerprint
        with replacing(self.path) as new:
            records = [self._function_record()]
            if self.rows:
                records.append(_answers_record(self.rows, self.replies, self.texts))
            new.write_bytes(_HEADER + b"".join(map(_line, records)))
            owned_files.add([(self.path.name, _LISTED)])
        self._is_writing = True

    def describe_function(self, fingerprint: Fingerprint, is_random: bool) -> None:
        """Records the function's fingerprint, and whether its answers are random."""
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
            self.replies.update((bytes.fromhex(key), reply) for key, reply in record["replies"].items())
            self.texts += record["texts"]


def _answers_record(rows: Mapping[bytes, Row], replies: Mapping[bytes, str], texts: list[str]) -> dict[str, Any]:
    numbers = base64.b64encode(np.array(list(rows.values()), "<f8").tobytes()).decode()
    replies_by_key = {key.hex(): reply for key, reply in replies.items()}
    return {"keys": [key.hex() for key in rows], "rows": numbers, "replies": replies_by_key, "texts": texts}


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


class KeptAnswers:
    """A context manager that clears a function's cached answers if the function has changed.

    A job enters it for each function that it examines.

    Args:
        model: The function.
        texts: The job's texts, from which the sample to ask again is drawn.
        file: The stored answers, if the job has a work folder.
        asks_again: If not, as under a budget, only a change of the function's code or state is noticed.

    Attributes:
        has_changed: Whether the function differs from the one that gave the answers in `file`.
    """

    def __init__(
        self, model: FunctionModel, texts: Sequence[str], file: AnswerFile | None = None, *, asks_again: bool = True
    ):
        self.asks_again = asks_again
        self.model = model
        self.texts = texts
        self.file = file
        self.has_changed = False
        self._start: Fingerprint | None = None

    def __enter__(self) -> Self:
        cache = self.model.cache
        # An estimator costs nothing to ask again, which is quicker than hashing it.
        if self.file is None and self.model.source is not None:
            cache.clear()
            return self
        now = code_fingerprint(self.model)
        volatile: frozenset[tuple[str, ...]] = frozenset()
        if self.file and self.file.fingerprint:
            self.has_changed = not self._is_same(self.file, now)
        if self.file and self.file.fingerprint and not self.has_changed:
            volatile = self.file.fingerprint.volatile
            cache.clear()
            cache.is_random = self.file.is_random
        elif (
            cache.fingerprint
            and cache.fingerprint.matches(now)
            and self._passes_recheck(cache.rows, [], cache.is_random)
        ):
            volatile = cache.fingerprint.volatile
        else:
            cache.clear()
        if self.file and (self.has_changed or not self.file.fingerprint):
            self.file.discard()
        self._start = dataclasses.replace(now, volatile=volatile)
        cache.store = self.file
        return self

    def __exit__(self, *_: object) -> None:
        cache = self.model.cache
        cache.store = None
        cache.fingerprint = self._start and self._start.after_running(code_fingerprint(self.model))
        if self.file and cache.fingerprint:
            self.file.describe_function(cache.fingerprint, cache.is_random)

    def start_writing(self, owned_files: OwnedFiles) -> None:
        assert self.file and self._start
        self.file.start_writing(owned_files, self._start)

    def gives_its_rows_again(self) -> bool:
        """Rechecks a larger sample, before a stored result is returned."""
        assert self.file
        if not self.asks_again:
            return True
        sample = _sample(self._answered(self.file.rows), ROWS_RECHECKED) + _sample(self.file.texts, MAX_RECHECKED)
        return _answers_agree(self.model, sample, self.file.rows, self.file.is_random)

    def _is_same(self, file: AnswerFile, now: Fingerprint) -> bool:
        assert file.fingerprint
        return file.fingerprint.matches(now) and self._passes_recheck(file.rows, file.texts, file.is_random)

    def _passes_recheck(self, rows: Mapping[bytes, Row], edited: Sequence[str], is_random: bool) -> bool:
        if not self.asks_again:
            return True
        count = int(np.clip(len(rows) // 10, MIN_RECHECKED, MAX_RECHECKED))
        sample = _sample(edited, count // 4)
        sample += _sample(self._answered(rows), count - len(sample))
        # Answers whose texts are unknown cannot be rechecked, so they are not reused.
        return _answers_agree(self.model, sample, rows, is_random) if sample else not rows

    def _answered(self, rows: Mapping[bytes, Row]) -> list[str]:
        return [text for text in dict.fromkeys(self.texts) if answer_key(text) in rows]


def _sample(texts: Sequence[str], most: int) -> list[str]:
    """A random sample without a seed, so that each run rechecks other texts. No result depends on which."""
    return [texts[place] for place in np.random.default_rng().permutation(len(texts))[:most]]


def _answers_agree(model: FunctionModel, texts: list[str], rows: Mapping[bytes, Row], is_random: bool) -> bool:
    """Whether new answers lie no further from the earlier ones than from each other."""
    texts = list(dict.fromkeys(texts))
    if not texts:
        return True
    earlier = np.array([rows[answer_key(text)] for text in texts])
    again = _ask_in_batches(model, texts, model.batch_size)
    moved = _distances(model, earlier, again)
    if not moved.any():
        return True
    # Measures the noise with another batch size, since padding and rounding can depend on it.
    noise = _distances(model, again, _ask_in_batches(model, texts, max(min(model.batch_size, len(texts)) // 3, 1)))
    if not is_random and moved.max() > 10 * noise.max():
        return False
    # A sign test, for a function that answers at random.
    more = int((moved > noise).sum())
    return bool(bdtrc(more - 1, int((moved != noise).sum()), 0.5) > FALSE_ALARM_RATE)


def _ask_in_batches(model: FunctionModel, texts: list[str], size: int) -> Float[np.ndarray, "texts numbers"]:
    return np.concatenate([model.ask(texts[start : start + size])[0] for start in range(0, len(texts), size)])


def _distances(model: FunctionModel, first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, " texts"]:
    """For each text, the largest change in a probability, plus 1 if the predicted label changed."""
    before = model.unpack(first)
    after = model.unpack(second)
    distances = np.abs(before.probabilities - after.probabilities).max(axis=1)
    decided = (before.decisions != after.decisions).reshape(len(first), -1).any(axis=1)
    return np.where(distances > TOLERANCE, distances, 0) + decided
