"""What `--data` can name: a file, a folder of split files, or a data set on the Hugging Face hub."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trader_jax.config.data import ReadOptions
from trader_jax.data.table import Source
from trader_jax.errors import UserError, brief, quoted
from trader_jax.io.tables.formats import SUFFIXES, Table, _cell, file_format, from_dataset, read_table

# Rows that come without a split.
UNSPLIT = "all"
_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}


def read_data(
    data: Any, validation_data: Any, test_data: Any, options: ReadOptions, expected: Iterable[str] = ()
) -> Source:
    """Reads files or objects. `expected` column names help to find a header under a title."""
    tables = _read_any(data, options, list(expected))
    for split, source in (("validation", validation_data), ("test", test_data)):
        if source is not None and not (isinstance(source, str) and not source):
            found = _read_any(source, options, list(expected))
            if split not in found and len(found) > 1:
                raise UserError(f"--{split}_data has several splits, and none is named {split}.")
            tables[split] = found.get(split) or next(iter(found.values()))
    if list(tables) == ["train"]:
        tables = {UNSPLIT: tables["train"]}
    return Source({split: tables[split] for split in (UNSPLIT, "train", "validation", "test") if split in tables})


def _read_any(source: Any, options: ReadOptions, expected: list[str]) -> dict[str, list[Table]]:
    if isinstance(source, str | Path):
        return read_source(str(source), options.encoding, expected)
    if hasattr(source, "column_names"):
        return _from_datasets(source, "The data")
    if isinstance(source, list):
        source = {"text": source}
    return {UNSPLIT: [Table("The data", {str(name): list(map(_cell, cells)) for name, cells in source.items()})]}


def read_source(source: str, encoding: str, expected: Iterable[str] = ()) -> dict[str, list[Table]]:
    """The tables of `train`, `validation` and `test`, or else those of `all`."""
    if source.startswith("hf:"):
        return _from_datasets(_load_from_hub(source), source)
    path = Path(source).expanduser()
    if not path.is_dir():
        return {UNSPLIT: [read_table(path, encoding, expected)]}
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        import datasets

        return _from_datasets(datasets.load_from_disk(str(path)), source)

    folder = path / "data" if (path / "data").is_dir() and not _tables_in(path) else path
    files = _tables_in(folder)
    by_split = _by_split({file.name: file for file in files}, source)
    return {split: [read_table(file, encoding, expected) for file in found] for split, found in by_split.items()}


def _tables_in(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.iterdir())
        if file_format(file) in SUFFIXES and not file.name.lower().startswith((".", "~$", "readme", "licen"))
    ]


def _by_split(named: Mapping[str, Any], source: str) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for name, item in named.items():
        splits = {_SPLIT_WORDS[word] for word in re.findall(r"[a-z]+", name.lower()) if word in _SPLIT_WORDS}
        if len(splits) > 1:
            raise UserError(f"{source}: {name!r} could belong to the splits {quoted(sorted(splits))}. Rename it.")
        for split in splits:
            found.setdefault(split, []).append(item)
    if found:
        return found
    if len(named) != 1:
        listing = f"It holds {quoted(named)}: name one of them" if named else "It holds no table"
        raise UserError(f"{source} has no file named train, validation or test. {listing}.")
    return {UNSPLIT: list(named.values())}


def _load_from_hub(source: str) -> Any:
    import datasets

    name, _, configuration = source.removeprefix("hf:").partition(":")
    try:
        return datasets.load_dataset(name, configuration or None)
    except Exception as error:  # The hub's client has errors of many unrelated classes.
        raise UserError(f"{source} could not be loaded: {brief(error)}") from None


def _from_datasets(loaded: Any, source: str) -> dict[str, list[Table]]:
    if not isinstance(loaded, Mapping):
        return {UNSPLIT: [from_dataset(loaded, source)]}
    by_split = _by_split({str(name): name for name in loaded}, source)
    return {
        split: [from_dataset(loaded[name], f"{source} ({name})") for name in names] for split, names in by_split.items()
    }
