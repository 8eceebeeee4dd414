"""What a reader is told beside the file: the reading flags, and the column names to look for."""

from collections.abc import Iterable

from trader_jax.config.data import ReadOptions
from trader_jax.data.table import LABEL_NAMES, TEXT_NAMES, column_key


class Request:
    """One reading of the data flags.

    Attributes:
        options: The reading flags.
        expected: The keys of the columns that the user or the task has named.
        parts: The names in `--parts`.
        parts_read: Those that were met so far, so that a misspelt one can be refused at the end.
        replaced: The splits that `--validation_data` and `--test_data` will replace.
    """

    def __init__(self, options: ReadOptions, expected: Iterable[str] = ()):
        self.options = options
        # A file without a header has columns named 1, 2 and so on, and such a name is not in the file.
        self.expected = frozenset(column_key(name) for name in expected if name and not name.isdigit())
        self.parts = [name.strip() for name in (options.parts or "").split(",") if name.strip()]
        self.parts_read: set[str] = set()
        self.replaced: set[str] = set()

    def is_name(self, cell: str) -> bool:
        """Whether a cell is a usual or an expected name of a column."""
        key = column_key(cell[:200])
        return key in TEXT_NAMES or key in LABEL_NAMES or key in self.expected
