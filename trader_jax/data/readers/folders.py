"""Reads a data folder. It has a file or subfolder for each split, or a subfolder of text files for each class."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trader_jax.data.cells import mapped
from trader_jax.data.readers.formats import ReadRequest, file_format, formats_by_suffix, read_file
from trader_jax.data.readers.parts import read_parts, split_of
from trader_jax.data.readers.streams import MAX_BYTES_AT_ONCE, TextFile
from trader_jax.data.readers.table_builder import TableBuilder, batches
from trader_jax.data.table import SplitTables, one_table
from trader_jax.errors import UserError, quoted

_NEVER_DATA = re.compile(r"\.|~\$|__MACOSX|__pycache__|readme|licen[sc]e|dataset_infos?\.json", re.IGNORECASE)
# Folders of unlabelled texts, such as IMDB's `unsup`.
_NO_CLASS = frozenset({"unsup", "unsupervised", "unlabeled", "unlabelled"})


def read_folder(folder: Path, request: ReadRequest, is_split: bool = False) -> SplitTables:
    """Reads a folder of tables, of split folders, or of class folders with one text in each file.

    `is_split` means that the folder's name is that of a split, so all its files are read as one.
    """
    entries = _entries(folder)
    tables = [path for path in entries if path.is_file() and _is_table(path, request)]
    folders = [path for path in entries if path.is_dir()]
    if not is_split and folder / "data" in folders:
        inner_splits = any(split_of(path.name) for path in _entries(folder / "data"))
        if (inner_splits or not tables) and not any(split_of(path.name) for path in tables):
            return _with_left_out(read_folder(folder / "data", request), folder, set(entries) - {folder / "data"})

    texts_by_folder = {path: list(filter(_is_text, _entries(path))) for path in folders}
    classes = {path: texts for path, texts in texts_by_folder.items() if texts}
    other_tables = [path for path in tables if split_of(path.name) or file_format(path) != ".txt"]
    if len(classes) > 1 and not other_tables and not all(split_of(path.name) or _no_class(path) for path in classes):
        read = {file for files in classes.values() for file in files}
        others = {path for parent in (folder, *classes) for path in _entries(parent)} - read - set(classes)
        return _with_left_out(_read_texts(classes, folder, request), folder, others)
    if is_split and len(tables) > 1 and all(map(_is_text, tables)):
        return _with_left_out(_read_texts({folder: tables}, folder, request), folder, set(entries) - set(tables))

    readers: dict[str, Callable[[], SplitTables]] = {
        path.name: functools.partial(read_file, path, request) for path in tables
    }
    readers |= {path.name: functools.partial(read_folder, path, request, True) for path in folders}
    # Beside train.csv, a folder named train holds images or checkpoints.
    split_folders = [] if any(split_of(path.name) for path in tables) else [p for p in folders if split_of(p.name)]
    if not tables and not split_folders and not request.parts:
        raise UserError(
            f"{folder} holds no table, no folder named train or test, and no folders of .txt files, one for each class."
        )
    likely = [path.name for path in (*tables, *split_folders)]
    unreadable = [path.name for path in entries if path.name not in readers]
    return read_parts(readers, str(folder), request, likely=likely, unreadable=unreadable, together=is_split)


def _entries(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not _is_never_data(path)]


def _is_never_data(path: Path) -> bool:
    return bool(_NEVER_DATA.match(path.name)) and not (path.is_dir() and path.name[0].isalpha())


def _is_table(path: Path, request: ReadRequest) -> bool:
    return bool(request.options.data_format) or file_format(path) in formats_by_suffix()


def _is_text(path: Path) -> bool:
    return (file_format(path) == ".txt" or path.name.isdigit()) and path.is_file()


def _no_class(folder: Path) -> bool:
    return folder.name.lower() in _NO_CLASS


def _read_texts(classes: Mapping[Path, Sequence[Path]], folder: Path, request: ReadRequest) -> SplitTables:
    """Each file is one text. Its class is its folder's name, unless it lies in `folder` itself."""
    builder = TableBuilder(str(folder))
    for parent, files in classes.items():
        label = "" if parent == folder or _no_class(parent) else parent.name
        for batch in batches(files):
            texts = [TextFile(file, request.options.encoding).start(MAX_BYTES_AT_ONCE).rstrip("\r\n") for file in batch]
            names = [file.relative_to(folder).as_posix() for file in batch]
            builder.add_values({"text": texts, "label": [label] * len(batch), "file": names})
    table = builder.table([f"{folder} is read as one text a file, with any folder in it as a class."])
    return one_table(table.located(file=mapped(lambda name: str(folder / name), table.columns["file"])))


def _with_left_out(source: SplitTables, folder: Path, left_out: set[Path]) -> SplitTables:
    """Adds a note that names the files which were not read."""
    names = sorted(path.relative_to(folder).as_posix() for path in left_out)
    if not names:
        return source
    return SplitTables(source.tables, (*source.notes, f"Left out of {folder}: {quoted(names)}."))
