"""`model.json`, the manifest of a saved model: which files belong to the model, and their checksums."""

import hashlib
import json
from pathlib import Path
from typing import Any

from trader_jax.errors import UserError, quoted
from trader_jax.runtime.files import checksum, files_under, previous_folder, read_object

FORMAT_VERSION = 2
MANIFEST = "model.json"


def model_folder(path: str | Path) -> Path | None:
    """The saved model at `path`, which may also be a work folder."""
    path = Path(path).expanduser().resolve()
    places = (path, path / "model", previous_folder(path), previous_folder(path / "model"))
    return next((folder for folder in places if (folder / MANIFEST).is_file()), None)


def write_manifest(folder: Path, description: dict[str, Any]) -> None:
    """Writes `model.json`, with a checksum of every file that is in the folder by now, and one of itself."""
    files = {name: checksum(folder / name) for name in files_under(folder)}
    manifest = json.loads(json.dumps({"format_version": FORMAT_VERSION, **description, "files": files}))
    (folder / MANIFEST).write_text(json.dumps(manifest | {"checksum": _own_checksum(manifest)}, indent=2))


def _own_checksum(manifest: dict[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def manifest_of(folder: Path) -> dict[str, Any] | None:
    """The content of `model.json`, if trader-jax wrote it. TensorFlow.js, for one, uses the same name."""
    manifest = read_object(folder / MANIFEST)
    return manifest if {"format_version", "kind", "labels"} <= manifest.keys() else None


def verified_manifest(folder: Path) -> dict[str, Any]:
    """The content of `model.json`, after every file's checksum is verified. Format 1 has no checksums."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} has format {manifest['format_version']}, which needs a newer trader-jax.")
    if manifest["format_version"] == 1 and "checksum" not in manifest:
        return manifest
    if manifest.get("checksum") != _own_checksum(manifest):
        changed = [MANIFEST]
    else:
        listed = manifest["files"].items()
        changed = [name for name, saved in listed if not (folder / name).is_file() or checksum(folder / name) != saved]
    if changed:
        raise UserError(
            f"The model in {folder} is damaged: {quoted(changed, 3)} does not match its checksum. "
            "It was changed, lost or swapped after the model was saved."
        )
    return manifest


def own_files(folder: Path) -> list[str]:
    """The files in the folder that were saved as part of its model, whatever they hold now."""
    if (manifest := manifest_of(folder)) is None:
        return []
    present = files_under(folder)
    if isinstance(listed := manifest.get("files"), dict):
        return [name for name in present if name == MANIFEST or name in listed]
    # Imported here, since that module builds on this one.
    from trader_jax.storage.older_formats import is_format_1_file

    return [name for name in present if name == MANIFEST or is_format_1_file(name)]


def check_replaceable(folder: Path) -> None:
    """Refuses a place for a new model if anything but an earlier model would be lost there."""
    for place in (folder, previous_folder(folder.resolve())):
        present = files_under(place) if place.is_dir() else []
        if place.is_file() or (present and manifest_of(place) is None):
            raise UserError(
                f"{place} exists and is not a trader-jax model, so it will not be replaced. Choose another."
            )
        if added := sorted(set(present) - set(own_files(place))):
            raise UserError(
                f"{place} holds {quoted(added)} beside its model, so it will not be replaced. "
                "Move that out, or choose another folder."
            )
