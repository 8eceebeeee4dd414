"""Files with one text a line: plain, or with fastText's labels."""

import re
from collections.abc import Iterator

import numpy as np

from trader_jax.data.readers.formats import ReadRequest, file_reader
from trader_jax.data.readers.streams import TextFile
from trader_jax.data.readers.table_builder import TableBuilder, batches
from trader_jax.data.table import Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# A label that a tab or a comma sets off is a cell of a table.
_LABEL_IN_TEXT = re.compile(r"^__label__[^\s,;|]+ | __label__\S+\s*$")


@file_reader("lines")
def read_lines(file: TextFile, request: ReadRequest) -> Table:
    """Every line is a text, whole. An empty line is an empty text, so that row numbers are line numbers."""
    builder = TableBuilder(str(file.path))
    for batch in batches(_lines(file)):
        builder.add({"text": batch})
    return builder.table().located(lines=np.arange(builder.rows) + 1)


def _lines(file: TextFile) -> Iterator[str]:
    """The file's lines, without line ends and without the empty lines at the end."""
    file.check_length(quotes=False, header=False)
    empty = 0
    for line in file.lines():
        if text := line.rstrip("\r\n"):
            yield from [""] * empty
            yield text
        empty = 0 if text else empty + 1


def is_fasttext(sample: str) -> bool:
    lines = [line for line in re.split(r"[\r\n]+", sample)[:200] if line.strip()]
    return sum(bool(_LABEL_IN_TEXT.search(line)) for line in lines) > len(lines) / 2


@file_reader("fasttext")
def read_fasttext(file: TextFile, request: ReadRequest) -> Table:
    """Every word that starts with `__label__` is a label, and the rest of the line is the text."""
    builder = TableBuilder(str(file.path))
    for batch in batches(filter(str.strip, _lines(file))):
        labels = [_LABEL.findall(line) for line in batch]
        texts = [_LABEL.sub("", line).strip() for line in batch]
        builder.add_values({"text": texts, "label": [names if len(names) > 1 else "".join(names) for names in labels]})
    has_words = np.fromiter((bool(line.strip()) for line in _lines(file)), bool)
    return builder.table().located(lines=np.flatnonzero(has_words) + 1)
