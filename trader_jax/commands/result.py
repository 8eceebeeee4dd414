"""What a command returns to a program."""

import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trader_jax.commands.catalogue import COMMANDS
from trader_jax.config.base import nearest
from trader_jax.data.row_table import RowTable
from trader_jax.errors import UserError, printable, quoted
from trader_jax.models.model import Model
from trader_jax.reference.encoding_cache import Encodings
from trader_jax.report.explanations import terminal_lines
from trader_jax.report.page import render
from trader_jax.storage.model_files import model_folder
from trader_jax.storage.older_formats import released_summary
from trader_jax.storage.opening import open_model
from trader_jax.storage.owned_files import BEST, MODEL, TEACHER
from trader_jax.storage.tables import Rows, read_rows, table_text
from trader_jax.storage.workdir import ENCODINGS, REPORT, save_result

if TYPE_CHECKING:
    import pandas

# All but tabs and line ends. HTML allows none of them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class Result(dict[str, Any]):
    """What a command found. It reads like `result.json`, prints as a summary, and shows its report in a notebook.

    Commands make it; a program only reads it.

    Args:
        content: The keys of `result.json`.
        model: The model that was made or examined.
        tables: The rows of the command's other files, by file name.
        makes_model: Whether the model is a new one, which `save` then writes.
        teacher: The fine-tuned teacher of a repair.
        reference: The reference model of a check or a repair.
        best: The best model that a repair found.
        encodings: The vectors of a check's texts, which a repair reuses.
        folder: The work folder of a job that had finished earlier. Its model and tables are read from there.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.1 for text in texts], labels=["neg", "pos"])
        >>> result = tj.run("predict", model=model, data=["good film", "dull film"])
        >>> result["rows"], list(result.table("predictions")["prediction"])
        (2, ['pos', 'neg'])
    """

    def __init__(
        self,
        content: Mapping[str, Any] = {},
        model: Model | None = None,
        tables: Mapping[str, Rows] | None = None,
        *,
        makes_model: bool = False,
        teacher: Model | None = None,
        reference: Model | None = None,
        best: Model | None = None,
        encodings: Encodings | None = None,
        folder: Path | None = None,
    ):
        super().__init__(content)
        self._model = model
        self._tables = dict(tables or {})
        self._makes_model = makes_model
        self._saved_model = model_folder(folder) if folder and not model else None
        self._teacher = teacher
        self._reference = reference
        self._best = best
        self._encodings = encodings
        self._folder = folder
        self._page = (folder / REPORT).read_text("utf-8") if folder and (folder / REPORT).exists() else None
        self._files = (
            {name: folder / name for name in self.get("tables", ["subsets.jsonl"]) if (folder / name).exists()}
            if folder
            else {}
        )

    @property
    def model(self) -> Model | None:
        """The model that was trained or repaired, or else the one that was examined."""
        if self._model is None and self._saved_model:
            self._model = open_model(self._saved_model)
            self._makes_model = True
        return self._model

    @property
    def best(self) -> Model | None:
        """The best model that a repair found: the repaired one, the reference model, the teacher or a mixture."""
        if self._best is None and self._folder and model_folder(self._folder / BEST):
            self._best = open_model(self._folder / BEST)
        return self._best

    @property
    def teacher(self) -> Model | None:
        """The encoder that a repair fine-tuned as its teacher. It is larger than `model`, and often better."""
        if self._teacher is None and self._folder and self.get("teacher", {}).get("test"):
            self._teacher = open_model(self._folder / TEACHER)
        return self._teacher

    @property
    def reference(self) -> Model | None:
        """The reference model of a check or a repair. A result that was read from a work folder has none."""
        return self._reference

    @property
    def _encoded_texts(self) -> Encodings | None:
        if self._encodings is None and self._folder and (self._folder / ENCODINGS).is_file():
            self._encodings = Encodings.read(self._folder / ENCODINGS)
        return self._encodings

    @property
    def summary(self) -> list[str]:
        """The findings in a few plain sentences, which are safe to print."""
        sentences = self.get("summary") or (released_summary(self._page) if self.get("resumed") else [])
        return list(map(printable, sentences))

    def table(self, name: str) -> "pandas.DataFrame":
        """Gives one of the result's tables as a DataFrame.

        Args:
            name: A file's name without its ending, such as `errors` or `subsets`, or a key that holds a list of rows,
                such as `causes` or `masking`.
        """
        import pandas

        tables = {key: rows for key, rows in self.items() if _is_rows(rows)}
        tables |= {Path(file).stem: rows for file, rows in self._all_tables().items()}
        if "methods" in self:
            tables["methods"] = [{"method": method, **scores} for method, scores in self["methods"].items()]
        if name not in tables:
            raise UserError(f"The result has no table {name!r}, only {quoted(tables, 20)}.{nearest(name, tables)}")
        rows = tables[name]
        if isinstance(rows, RowTable):
            return pandas.DataFrame({column: list(cells) for column, cells in rows.columns.items()})
        return pandas.json_normalize(list(rows))

    def save(self, folder: str | Path) -> Path:
        """Writes `result.json`, the report, the tables and any new model, as a work folder would hold them.

        Args:
            folder: Where to write. No file there is replaced, unless the same result wrote it.
        """
        files: dict[str, str | bytes] = {name: table_text(name, rows) for name, rows in self._all_tables().items()}
        files[REPORT] = self.report()
        if self._encoded_texts:
            files[ENCODINGS] = self._encoded_texts.as_bytes()
        model = self.model
        save_result(folder, dict(self), files, by_folder(model if self._makes_model else None, self.teacher, self.best))
        return Path(folder)

    def report(self) -> str:
        """Gives the report as one HTML page."""
        # It is made once, since its next step names a folder that is free at the time.
        if self._page:
            return self._page
        config = COMMANDS[self["command"]].config
        page = render({"page": "base", "summary": self.summary} | self, self._all_tables(), config)
        self._page = _CONTROL_CHARACTER.sub(lambda found: printable(found[0]), page)
        return self._page

    def __str__(self) -> str:
        notes = [f"Note: {printable(note)}" for note in self.get("notes", ())]
        if "explanations" in self:
            return "\n".join([*terminal_lines(self, colour=False), *notes])
        return "\n".join([*self.summary, *notes]) if self.summary else repr(self)

    def _repr_html_(self) -> str | None:
        if "run" not in self:
            return None
        page = html.escape(self.report())
        frame = 'sandbox="allow-scripts allow-downloads" style="width:100%;height:700px;border:0"'
        return f'<iframe {frame} srcdoc="{page}"></iframe>'

    def _all_tables(self) -> Mapping[str, Rows]:
        self._tables |= {name: read_rows(path) for name, path in self._files.items() if name not in self._tables}
        return self._tables


def by_folder(model: Model | None, teacher: Model | None, best: Model | None) -> dict[str, Model]:
    """Those of a job's models that exist, by the names of their folders."""
    return {name: each for name, each in {MODEL: model, TEACHER: teacher, BEST: best}.items() if each}


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)
