"""Support for work folders and saved models that earlier releases wrote.

Release 0.1.0 kept no list of a job's files, saved models without checksums (format 1), hashed some data differently,
and stored its summary only in the HTML report. Release 0.2.0 did not store the outputs of a black-box model
(a "function"). A job is one run of a command, and its work folder holds its results.
"""

import dataclasses
import html
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import groups_of
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.errors import UserError
from trader_jax.models.model import Model
from trader_jax.runtime.files import read_object
from trader_jax.storage.checkpoints import read_settings
from trader_jax.storage.model_files import manifest_of
from trader_jax.storage.owned_files import FILE_LIST, MODEL, content_checksum
from trader_jax.storage.saved_models import read_model
from trader_jax.storage.tables import read_rows

# In a folder's file list, this entry says that release 0.1.0 began the job.
BEGUN_BY_0_1 = ("(release)", "0.1.0")
# In place of a checksum: the job made a file of this name, but not the one that is there now, if any.
_UNKNOWN = "unknown"
_OUTPUTS = {"audit": ["subsets.jsonl"], "demo": ["subsets.jsonl"], "grid": ["main.csv", "table[345].csv"]}
_MAKE_MODELS = ("train", "repair", "demo", "import")
# Format 1 lists no files, so they are known by their names. The patterns are Orbax's.
_FORMAT_1_FILES = (
    *("/tokenizer.json", "/rows.json", "/origin.json"),
    *("/weights/_CHECKPOINT_METADATA", "/weights/commit_success.txt", "/weights/orbax.checkpoint"),
    *("/weights/state/_*", "manifest.ocdbt", "d/*", "array_metadatas/*"),
)
_REPORT_MARK = b"<title>trader-jax "


def is_format_1_file(name: str) -> bool:
    """Whether this path, relative to a model's folder, is one that release 0.1.0 would have saved there."""
    return any(map(Path("/", name).match, _FORMAT_1_FILES))


def file_list_of_0_1(folder: Path) -> set[tuple[str, str]]:
    """Infers the `OwnedFiles` entries of a folder that release 0.1.0 wrote. Empty for any other folder."""
    if any(folder.glob(f"{FILE_LIST}*")):
        return set()
    result = read_object(folder / "result.json")
    run = result.get("run")
    if not ("command" in result and isinstance(run, dict) and {"job", "inputs"} <= run.keys()):
        return {BEGUN_BY_0_1} if read_settings(folder) else set()
    paths = [path for pattern in _OUTPUTS.get(result["command"], ()) for path in folder.glob(pattern)]
    paths += [path for path in folder.glob("report.html") if path.is_file() and _REPORT_MARK in path.read_bytes()]
    entries = {(path.name, content_checksum(path)) for path in [folder / "result.json", *paths]}
    if result["command"] in ("audit", "demo"):
        entries.add(("subsets.jsonl", _UNKNOWN))
    if result["command"] in _MAKE_MODELS:
        is_same = _matches_description(folder / MODEL, result.get("model", {}))
        entries.add((MODEL, content_checksum(folder / MODEL) if is_same else _UNKNOWN))
    return entries | {BEGUN_BY_0_1}


def _matches_description(folder: Path, described: dict) -> bool:
    """Whether the folder holds a readable format 1 model of the kind and sizes that the result describes."""
    manifest = manifest_of(folder)
    if not manifest or manifest["format_version"] != 1:
        return False
    if any(manifest[key] != described[key] for key in manifest.keys() & described.keys()):
        return False
    try:
        read_model(folder)
    except UserError:
        return False
    return True


def gives_recorded_answers(folder: Path, result: dict[str, Any], model: Model, data: Dataset) -> bool:
    """Whether a black-box model still gives the predictions in a finished job's outputs, and makes as many errors.

    This replaces the stored answers for folders of release 0.2.0 and earlier, which have none.
    """
    texts = {text.replace(PAIR_MARK, "\n"): text for text in data.texts}
    recorded = [entry for entry in _recorded_answers(folder, result) if entry["text"] in texts]
    answers = model.classify([texts[entry["text"]] for entry in recorded])
    for entry, decision, row in zip(recorded, answers.decisions, answers.probabilities, strict=True):
        # Several labels were written in several ways, but the confidence always came from one label's probability.
        if not answers.multi_label and entry["prediction"] != model.labels[decision]:
            return False
        if np.abs(np.concatenate([row, 1 - row]) - float(entry["confidence"])).min() > 1e-3:
            return False
    if result["command"] != "check" or result["texts"] != len(data):
        return True
    wrong = model.classify(data.texts).decisions != model.classes(data.labels)
    return bool(wrong.reshape(len(data), -1).any(axis=1).sum() == result["errors"])


def _recorded_answers(folder: Path, result: dict[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield from result.get("explanations", ())
    for name in ("subsets.jsonl", "errors.csv"):
        if name in result.get("tables", ()) and (folder / name).is_file():
            for row in read_rows(folder / name):
                yield {**row, "text": f"{row['text']}\n{row['text_pair']}"} if "text_pair" in row else row


class Item(NamedTuple):
    """A row of `released_rows`. Release 0.1.0 hashed its `repr`, so the names here must not change."""

    text: str
    label: Any
    keys: tuple[int, ...]


def released_rows(data: Sequence[Dataset]) -> Iterator[tuple[str, Item]]:
    """The rows of the `study` command or of a model chosen by `--system`, in the form that release 0.1.0 hashed."""
    for whole in data:
        for split in whole.split_sizes():
            rows = whole.take(whole.splits == split)
            group_hashes = rows.fingerprints[groups_of(dataclasses.replace(rows, links=rows.links[:, :0]))].tolist()
            for (_, text, label), links, group_hash in zip(
                rows.contents(), rows.links.tolist(), group_hashes, strict=True
            ):
                sides = map(fingerprint, filter(None, text.split(PAIR_MARK)))
                keys = (fingerprint(text), group_hash, *sides) if label else tuple(filter(None, links))
                yield split, Item(text, label, keys)


def released_summary(page: str | None) -> list[str]:
    """The summary sentences in an HTML report of release 0.1.0."""
    answer = re.search(r'<section class="answer">(.*?)</section>', page or "", re.DOTALL)
    sentences = re.findall(r"<p>(.*?)</p>", answer[1], re.DOTALL) if answer else ["This job had already finished."]
    return list(map(html.unescape, sentences))
