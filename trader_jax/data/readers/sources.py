"""What the data flags can name: a file, a folder, a data set on the Hugging Face hub, or an object in memory."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trader_jax.config.data import ReadOptions
from trader_jax.data.dataset import UNSPLIT
from trader_jax.data.readers.folders import read_folder
from trader_jax.data.readers.formats import ReadRequest, read_file
from trader_jax.data.readers.in_memory import read_object
from trader_jax.data.table import SplitTables
from trader_jax.errors import UserError, brief, quoted


def read_data(
    data: Any, validation_data: Any, test_data: Any, options: ReadOptions, expected: Iterable[str] = ()
) -> SplitTables:
    """Reads the tables of each split, from files or from objects, which are left unchanged.

    Args:
        data: A path, `hf:NAME[:CONFIG]`, a DataFrame, a `datasets` object, a dict of columns or of splits, or a list
            of texts or of records.
        validation_data: The same, or None. It replaces a validation split of `data`.
        test_data: Likewise for the test split.
        options: The reading flags.
        expected: Names of columns, which help to find a header under a title.

    Returns:
        The tables, and notes on what was left out. Rows that came without a split are under `all`.

    Example:
        >>> source = read_data({"text": ["fine", None], "label": [1.0, 0]}, None, None, ReadOptions())
        >>> source.tables["all"][0].columns
        {'text': ['fine', ''], 'label': ['1', '0']}
    """
    given = {"validation": validation_data, "test": test_data}
    given = {split: part for split, part in given.items() if not (part is None or (isinstance(part, str) and not part))}
    request = ReadRequest(options, expected)
    request.replaced = set(given)
    source = _read(request, data, "the data")
    request.replaced = set()
    tables = dict(source.tables)
    notes = list(source.notes)
    for split, part in given.items():
        source = _read(request, part, f"the {split} data")
        if split not in source.tables and len(source.tables) > 1:
            raise UserError(f"--{split}_data has several splits, and none is named {split}. Name one with --parts.")
        notes += source.notes
        if len(source.tables) > 1:
            notes.append(f"Of the splits in --{split}_data, only the {split} split is used.")
        if split in tables:
            notes.append(f"--{split}_data replaces {', '.join(table.name for table in tables[split])}.")
        tables[split] = source.tables.get(split) or next(iter(source.tables.values()))
    if unread := [part for part in request.parts if part not in request.parts_read]:
        raise UserError(f"--parts names {quoted(unread)}, and the data has no such sheet, file or split to choose.")
    if list(tables) == ["train"]:
        tables = {UNSPLIT: tables["train"]}
    order = [split for split in (UNSPLIT, "train", "validation", "test") if split in tables]
    return SplitTables({split: tables[split] for split in order}, tuple(dict.fromkeys(notes)))


def _read(request: ReadRequest, data: Any, name: str) -> SplitTables:
    """Reads one path, hub name or object. `name` stands for an object in messages."""
    if isinstance(data, str | os.PathLike):
        name = os.fspath(data)
        path = Path(name).expanduser()
        if name.startswith("hf:"):
            data = _load_dataset(name)
        elif not path.is_dir():
            return read_file(path, request)
        elif (path / "dataset_dict.json").exists() or ((path / "state.json").exists() and any(path.glob("*.arrow"))):
            data = _load_dataset(name, saved=path)
        else:
            return read_folder(path, request)
    return read_object(data, name, request, functools.partial(_read, request))


def _load_dataset(source: str, saved: Path | None = None) -> Any:
    import datasets

    name, _, configuration = source.removeprefix("hf:").partition(":")
    try:
        return datasets.load_from_disk(str(saved)) if saved else datasets.load_dataset(name, configuration or None)
    except Exception as error:  # The hub's client has errors of many unrelated classes.
        raise UserError(f"{source} could not be loaded: {brief(error)}") from None
