"""Reads code snippets that have one line of prose each, for code search and summarization."""

import numpy as np

from trader_jax.config.data import ColumnOptions
from trader_jax.data.columns import named_column
from trader_jax.data.dataset import Dataset, ReadSummary
from trader_jax.data.table import SplitTables
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.errors import UserError, counted
from trader_jax.papers.overinterpretation.code import without_docstring
from trader_jax.papers.overinterpretation.tables import column_cells, shuffled
from trader_jax.training.tasks.task import TaskIO

CODE = ("code", "snippet", "function", "source")
PROSE = ("query", "summary", "docstring", "description", "comment")


class DescribedCodeIO(TaskIO):
    """A row's text is its line of prose and its snippet, joined by `PAIR_MARK`.

    A row's links are the hashes of the prose, of the snippet and of any `question_id`, in this order. Rows that share
    a link stay in one split.
    """

    usual_columns = (*CODE, *PROSE)

    def dataset(self, source: SplitTables, columns: ColumnOptions) -> Dataset:
        rows = []
        empty_rows = 0
        docstrings = 0
        for split, tables in source.tables.items():
            for table in tables:
                snippets = column_cells(table, columns.text_column, CODE, "text")
                lines = column_cells(table, columns.label_column, PROSE, "label")
                question_column = named_column(table, columns.group_column, "question_id")
                questions = table.columns[question_column] if question_column else [""] * len(snippets)
                for row, (snippet, line, question) in enumerate(zip(snippets, lines, questions, strict=True)):
                    code = without_docstring(snippet)
                    if code != snippet:
                        docstrings += 1
                    if not (code.strip() and line.strip()):
                        empty_rows += 1
                        continue
                    links = [fingerprint(line), fingerprint(code)]
                    if question:
                        links.append(fingerprint(f"question {question}"))
                    rows.append((line + PAIR_MARK + code, split, row, links))
        if not rows:
            raise UserError("No row has both code and a line of prose.")
        notes = list(source.notes)
        if empty_rows:
            notes.append(f"{counted(empty_rows, 'row with an empty cell is', 'rows with an empty cell are')} left out.")
        if docstrings:
            notes.append(f"Docstrings were cut out of {counted(docstrings, 'snippet')}.")
        texts, splits, row_ids, all_links = zip(*rows, strict=True)
        reading = ReadSummary(columns.text_column or "code", columns.label_column or "", empty_rows, notes=tuple(notes))
        return Dataset.of(texts, splits=splits, links=all_links, row_ids=np.array(row_ids), reading=reading)

    def examples(self, rows: Dataset, seed: int, training: bool = False) -> Dataset:
        return shuffled(rows, seed)


def prose_and_code(rows: Dataset) -> tuple[list[str], list[str]]:
    """Each row's line of prose, and each row's snippet."""
    pairs = [text.split(PAIR_MARK) for text in rows.texts]
    return [line for line, _ in pairs], [code for _, code in pairs]
