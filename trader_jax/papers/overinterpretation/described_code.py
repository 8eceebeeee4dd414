"""Snippets with a line of prose each: the data of code search and of summarization."""

import numpy as np

from trader_jax.config.data import ColumnOptions
from trader_jax.data.columns import named_column
from trader_jax.data.dataset import Dataset, Reading
from trader_jax.data.table import Source
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.errors import UserError
from trader_jax.papers.overinterpretation.building import cells, shuffled
from trader_jax.papers.overinterpretation.code import without_docstring
from trader_jax.training.tasks.task import Task

CODE = ("code", "snippet", "function", "source")
PROSE = ("query", "summary", "docstring", "description", "comment")


class DescribedCode(Task):
    """A row is a line of prose and a snippet. Its links are those two, in this order, and its `question_id`."""

    usual_columns = (*CODE, *PROSE)
    benchmark = True
    epochs = 30

    def __init__(self, system: str):
        self.system = system

    def dataset(self, source: Source, columns: ColumnOptions) -> Dataset:
        rows, empty, documented = [], 0, 0
        for split, table in ((split, table) for split, tables in source.tables.items() for table in tables):
            codes = cells(table, columns.text_column, CODE, "text")
            lines = cells(table, columns.label_column, PROSE, "label")
            thread_column = named_column(table, columns.group_column, "question_id")
            threads = table.columns[thread_column] if thread_column else [""] * len(codes)
            for row, (whole, line, thread) in enumerate(zip(codes, lines, threads, strict=True)):
                code = without_docstring(whole)
                documented += code != whole
                if not (code.strip() and line.strip()):
                    empty += 1
                    continue
                links = list(map(fingerprint, [line, code, *[f"question {thread}"] * bool(thread)]))
                rows.append((line + PAIR_MARK + code, split, row, links))
        if not rows:
            raise UserError("No row has both code and a line of prose.")
        notes = [*source.notes, *[f"{empty} rows with an empty cell are left out."] * bool(empty)]
        notes += [f"Docstrings were cut out of {documented} snippets."] * bool(documented)
        texts, splits, row_ids, all_links = zip(*rows, strict=True)
        reading = Reading(columns.text_column or "code", columns.label_column or "", empty, notes=tuple(notes))
        return Dataset.of(texts, splits=splits, links=all_links, row_ids=np.array(row_ids), reading=reading)

    def examples(self, rows: Dataset, seed: int, training: bool = False) -> Dataset:
        return shuffled(rows, seed)


def prose_and_code(rows: Dataset) -> tuple[list[str], list[str]]:
    halves = [text.split(PAIR_MARK) for text in rows.texts]
    return [line for line, _ in halves], [code for _, code in halves]
