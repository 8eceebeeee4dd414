"""Work folders of earlier releases.

Release 0.1.0 kept no list of its files, so they are recognised by their content. Release 0.2.0 kept no answers of a
function, so the function is held against those in the job's outputs.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.model import Model
from trader_jax.runtime.files import read_object
from trader_jax.storage.checkpoints import read_settings
from trader_jax.storage.ledger import LEDGER, MODEL, content_checksum
from trader_jax.storage.model_files import manifest_of
from trader_jax.storage.result_files import read_rows
from trader_jax.storage.saved_models import read_model

# In a list, this entry says that the release began the folder's job.
RELEASED = ("(release)", "0.1.0")
# In place of a checksum: the job made a file of this name, but not the one that is there now, if any.
_UNKNOWN = "unknown"
_OUTPUTS = {"audit": ["subsets.jsonl"], "demo": ["subsets.jsonl"], "grid": ["main.csv", "table[345].csv"]}
_MAKE_MODELS = ("train", "repair", "demo", "import")
_REPORT_MARK = b"<title>trader-jax "


def released_entries(folder: Path) -> set[tuple[str, str]]:
    """The list that the release would have kept of this folder. It is empty for any other folder."""
    if any(folder.glob(f"{LEDGER}*")):
        return set()
    result = read_object(folder / "result.json")
    run = result.get("run")
    if not ("command" in result and isinstance(run, dict) and {"job", "inputs"} <= run.keys()):
        return {RELEASED} if read_settings(folder) else set()
    paths = [path for pattern in _OUTPUTS.get(result["command"], ()) for path in folder.glob(pattern)]
    paths += [path for path in folder.glob("report.html") if path.is_file() and _REPORT_MARK in path.read_bytes()]
    entries = {(path.name, content_checksum(path)) for path in [folder / "result.json", *paths]}
    if result["command"] in ("audit", "demo"):
        entries.add(("subsets.jsonl", _UNKNOWN))
    if result["command"] in _MAKE_MODELS:
        is_same = _could_be(folder / MODEL, result.get("model", {}))
        entries.add((MODEL, content_checksum(folder / MODEL) if is_same else _UNKNOWN))
    return entries | {RELEASED}


def _could_be(folder: Path, described: dict) -> bool:
    """Whether the folder holds a sound model of the kind and sizes that the result describes. No more can be known."""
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
    """Whether the model still gives every answer that a finished job's outputs hold, and makes as many errors."""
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
