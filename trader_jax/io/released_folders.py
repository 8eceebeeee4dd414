"""Work folders of release 0.1.0, which kept no list of its files. They are recognised by their content instead."""

from pathlib import Path

from trader_jax.errors import UserError
from trader_jax.io.checkpoints import read_settings
from trader_jax.io.files import read_object
from trader_jax.io.ledger import LEDGER, MODEL, content_checksum
from trader_jax.io.model_files import manifest_of
from trader_jax.io.saved_models import read_model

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
