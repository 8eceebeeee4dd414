"""Finds the row of the data that a line of `labels.csv` stands for, after either file may have changed.

Only the text decides which rows come into question. Positions and other cells merely choose among its copies.
"""

import dataclasses
import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePath

from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.label_cells import EXCEL_ERRORS
from trader_jax.data.labels import label_key
from trader_jax.data.readers.formulas import unescape_formula
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError

# The letter keeps a spreadsheet from reading the hash as a number.
_HASH = re.compile(r"t[0-9a-f]{16}")
# A workbook cuts a cell after 32,767 characters.
_COMPARED_CHARACTERS = 10_000


@dataclasses.dataclass(frozen=True)
class RowDescription:
    """What one line says of its row. A cell that the file lacks is empty.

    Attributes:
        place: The file and line, for messages.
        text: The text, or the first of a pair.
        pair: The second text.
        text_hash: The `text_hash` of both, as they were written.
        label: The label that the row had in the data.
        split: The split that it was in.
        file: The data file that it came from.
        row: Its position there.
        own: The user's own cells, by the names of the data's columns.
    """

    place: str
    text: str
    pair: str
    text_hash: str
    label: str
    split: str
    file: str
    row: str
    own: Mapping[str, str]


def text_hash(text: str) -> str:
    """A name for a text or a pair that no spreadsheet changes. Spaces and line ends do not count.

    Example:
        >>> text_hash("a  fine\\r\\nfilm") == text_hash("a fine film") != text_hash("A fine film")
        True
    """
    first, _, second = text.partition(PAIR_MARK)
    content = f"{_spaced(first)}\n{_spaced(second)}".encode(errors="replace")
    return "t" + hashlib.blake2b(content, digest_size=8).hexdigest()


class RowFinder:
    """An index of the rows by their texts."""

    def __init__(self, data: Dataset):
        self._data = data
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, text in enumerate(data.texts):
            self._rows[text_hash(text)].append(row)
        self._by_position: dict[tuple[str, str], list[int]] = defaultdict(list)
        for key, rows in self._rows.items():
            for row in rows if len(rows) > 1 else ():
                self._by_position[key, str(data.row_ids[row])].append(row)

    def copies(self, line: RowDescription) -> list[int]:
        """All rows with the line's text."""
        return self._rows.get(self._key(line), [])

    def find(self, line: RowDescription) -> list[int]:
        """The line's row. There are several if nothing tells copies of its text apart, and none if the text is gone."""
        key = self._key(line)
        rows = self._rows.get(key, [])
        if rows and key not in _hashes_of_cells(line):
            self._require_retyped(line, self._data.texts[rows[0]])
        if len(rows) <= 1:
            return rows
        # The usual case, in which a text with thousands of copies need not be compared with each.
        in_place = [row for row in self._by_position.get((key, label_key(line.row)), []) if self._is_same(line, row)]
        agreements = {row: self._agreement(line, row) for row in in_place or rows}
        best = max(agreements.values())
        return [row for row, agreement in agreements.items() if agreement == best]

    def _key(self, line: RowDescription) -> str:
        if _HASH.fullmatch(line.text_hash):
            return line.text_hash
        return next((key for key in _hashes_of_cells(line) if key in self._rows), "")

    def _require_retyped(self, line: RowDescription, text: str) -> None:
        """Refuses a line whose cells are not what a spreadsheet could have made of the text with its hash."""
        first, _, second = text.partition(PAIR_MARK)
        is_other_row = any(key in self._rows for key in _hashes_of_cells(line))
        if _may_be_retyped(line.text, first, is_other_row) and _may_be_retyped(line.pair, second, is_other_row):
            return
        raise UserError(
            f"{line.place}: the text is not the one that its text_hash stands for, which is {first[:60]!r}. If only "
            "some columns were sorted, the corrections may be beside the wrong texts: undo that. If the text was "
            "edited, put it back. To match by the text alone, empty the text_hash."
        )

    def _is_same(self, line: RowDescription, row: int) -> bool:
        own_cells, has_label, *_ = self._agreement(line, row)
        return has_label and own_cells == len(line.own)

    def _agreement(self, line: RowDescription, row: int) -> tuple[int, bool, bool, bool, bool]:
        """The strongest evidence comes first. A position is weak, since the data may have been reordered."""
        data = self._data
        file = data.location(row).file or ""
        return (
            sum(_cell_key(cell) == _cell_key(data.columns[name][row]) for name, cell in line.own.items()),
            _cell_key(line.label) == _cell_key("|".join(names_in(data.labels[row]))),
            PurePath(line.file).name == PurePath(file).name,
            (line.split == "train") == (data.splits[row] in ("train", "all")) if line.split else False,
            label_key(line.row) == str(data.row_ids[row]),
        )


def _hashes_of_cells(line: RowDescription) -> list[str]:
    """As the cells stand, and without the apostrophes that guard against formulas."""
    readings = [(line.text, line.pair), (unescape_formula(line.text), unescape_formula(line.pair))]
    return [text_hash(PAIR_MARK.join(reading)) for reading in dict.fromkeys(readings)]


def _may_be_retyped(cell: str, text: str, is_other_row: bool) -> bool:
    """Whether a spreadsheet, or pandas, could have turned the text into this cell."""
    if _spaced(cell).lstrip("'").casefold() == _spaced(text).lstrip("'").casefold():
        return True
    # Numbers, dates and formulas are shown as their values, and `NA` as nothing.
    has_no_words = not re.search(r"[^\W\d_]{3}", text) or (len(text) < 20 and bool(re.search(r"\d", text)))
    is_value = len(cell) < 30 and bool(re.search(r"\d", cell))
    if (is_value and (has_no_words or text.startswith("="))) or cell.strip() in ("", *EXCEL_ERRORS):
        return True
    # Another encoding spoils only the other characters.
    return not is_other_row and _ascii_letters(cell) == _ascii_letters(text)


def _ascii_letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())[:_COMPARED_CHARACTERS]


def _spaced(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _cell_key(cell: str) -> str:
    """Equal for a cell and what a spreadsheet makes of it, such as `007` and `7`."""
    return label_key(unescape_formula(cell))
