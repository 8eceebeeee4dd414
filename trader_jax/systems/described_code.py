"""Snippets with a line of prose each: the data of code search and of summarization."""

from collections.abc import Sequence

from trader_jax.config import DataOptions
from trader_jax.data.columns import named_column
from trader_jax.data.examples import read_tables
from trader_jax.data.linked import Item, Parts
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.papers.overinterpretation.code import without_docstring
from trader_jax.systems.building import cells

CODE = ("code", "snippet", "function", "source")
PROSE = ("query", "summary", "docstring", "description", "comment")


def read_described_code(config: DataOptions) -> tuple[Parts, list[str]]:
    """Rows are tied by equal code, equal prose, or the same `question_id`. Other columns are never read."""
    parts: Parts = {}
    empty = documented = 0
    for split, tables in read_tables(config, (*CODE, *PROSE)).items():
        for table in tables:
            codes, lines = (
                cells(table, config.text_column, CODE, "text"),
                cells(table, config.label_column, PROSE, "label"),
            )
            threads = table.columns[name] if (name := named_column(table, None, "question_id")) else [""] * len(codes)
            for whole, line, thread in zip(codes, lines, threads, strict=True):
                code = without_docstring(whole)
                documented += code != whole
                if not (code.strip() and line.strip()):
                    empty += 1
                    continue
                keys = map(fingerprint, [line, code, *[f"question {thread}"] * bool(thread)])
                parts.setdefault(split, []).append(Item(line + PAIR_MARK + code, "", tuple(keys)))
    notes = [f"{empty} rows with an empty cell are left out."] * bool(empty)
    return parts, notes + [f"Docstrings were cut out of {documented} snippets."] * bool(documented)


def halves(rows: Sequence[Item]) -> tuple[list[str], list[str]]:
    """The prose and the code."""
    split = [row.text.split(PAIR_MARK) for row in rows]
    return [line for line, _ in split], [code for _, code in split]
