"""What makes two runs the same job: the command, the flags, and the content of the inputs."""

import dataclasses
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from trader_jax.config.base import Config
from trader_jax.config.repair import LINEAR_TEACHER
from trader_jax.models.wrap.scripts import script_in
from trader_jax.storage.provenance import file_details, file_fingerprint, rows_fingerprint

MODEL_FLAGS = ("model", "other_model", "teacher")
# Paths are no part of a job's identity, so that its files may move. Hashes of the rows stand for the data.
_PATH_FLAGS = ("workdir", "data", "validation_data", "test_data", "data_root", "checked", "corrections")
# These flags are compared by the content of the files that they name.
_FILE_FLAGS = (*MODEL_FLAGS, "unlabelled_data", "vectors", "weights", "vocab", "tokenizer", "verify")
# The suffix of an input's second hash, which covers what the first leaves out. Older work folders lack it, so it is
# compared only if both jobs have it.
DETAILS = "_details"
# Releases without such hashes recorded these defaults, which a job now chooses by itself.
_OLD_DEFAULTS = {"threshold": 0.9}


def input_fingerprints(config: Config, rows: Iterable[Any], object_hashes: Mapping[str, str]) -> dict[str, str]:
    """A hash of the rows, and of each file that a flag names. `object_hashes` covers flags given as objects."""
    fingerprints = {"data": rows_fingerprint(rows), **object_hashes}
    for flag in _FILE_FLAGS:
        name = getattr(config, flag, None)
        if name and flag not in object_hashes:
            fingerprints[flag] = file_fingerprint(name)
        elif name and script_in(name):
            # The file shows how the model computes, and the object which weights it has loaded.
            fingerprints[flag] = rows_fingerprint([file_fingerprint(name), object_hashes[flag]])
    return fingerprints


def input_details(config: Config, known: Mapping[str, str]) -> dict[str, str]:
    """The second hash of each input that has one. `known` has those of the rows and of the opened networks."""
    details = dict(known)
    for flag in _FILE_FLAGS:
        name = getattr(config, flag, None)
        # An object stands in the config as "<Class>".
        if not name or name.startswith("<"):
            continue
        on_hub = flag not in known and (name.startswith("hf:") or (flag in MODEL_FLAGS and name != LINEAR_TEACHER))
        if found := file_details(name, on_hub):
            details[flag] = rows_fingerprint([found, known.get(flag)])
    return {flag + DETAILS: detail for flag, detail in details.items()}


def job_settings(command: str, config: Config, inputs: Mapping[str, str]) -> dict[str, Any]:
    """The job's command, flags and input hashes, as JSON values."""
    flags = {name: value for name, value in dataclasses.asdict(config).items() if name not in _PATH_FLAGS}
    return json.loads(json.dumps({"command": command, **flags, **inputs}))


def settings_in(result: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """The settings of the job that wrote this result, as far as `config` has flags for them."""
    flags = {field.name for field in dataclasses.fields(config)} - set(_PATH_FLAGS)
    recorded = {name: value for name, value in result.get("config", {}).items() if name in flags}
    return {"command": result.get("command"), **recorded, **result.get("run", {}).get("inputs", {})}


def differences(
    earlier: Mapping[str, Any], now: Mapping[str, Any], config: Config, may_differ: Collection[str]
) -> list[str]:
    """The names of the settings that differ. A flag that did not exist for the earlier job counts as at its default."""
    defaults = {field.name: field.default for field in dataclasses.fields(config) if field.name not in _PATH_FLAGS}
    earlier = json.loads(json.dumps(defaults)) | dict(earlier)
    if not any(name.endswith(DETAILS) for name in earlier):
        earlier |= {name: None for name, old in _OLD_DEFAULTS.items() if earlier.get(name) == old != now.get(name)}
    compared = [name for name in earlier | dict(now) if not name.endswith(DETAILS) or name in earlier.keys() & now]
    changed = [name.removesuffix(DETAILS) for name in compared if earlier.get(name) != now.get(name)]
    return [name for name in dict.fromkeys(changed) if name not in may_differ]
