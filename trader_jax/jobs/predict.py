"""`predict`: a CSV with one row for each input row."""

import csv

from trader_jax.config import PredictConfig, require
from trader_jax.data.labels import is_number
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.io.files import replacing
from trader_jax.io.opening import load_model
from trader_jax.io.workdir import Result, check_output
from trader_jax.systems.catalogue import is_classifier, task_of
from trader_jax.systems.task import Cell
from trader_jax.training.progress import Progress, silent


def as_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def predict(config: PredictConfig, progress: Progress = silent) -> Result:
    require(config)
    out = check_output(config.out, config.data, config.model)
    model = load_model(config.model)
    advance = progress("Predicting", 1)
    columns = task_of(model).predict(model, config)
    with replacing(out) as path, path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            writer.writerow(_shown(name, cell) for name, cell in zip(columns, row, strict=True))
    advance(1)
    texts = list(map(str, columns["text"]))
    if is_classifier(model) or model.is_regression:
        pairs = [
            PAIR_MARK.join(map(str, row)) for row in zip(texts, *filter(None, [columns.get("text_pair")]), strict=True)
        ]
        truncated = sum(map(model.tokenizer.is_truncated, pairs))
    else:
        truncated = None
    empty = sum(not text.strip() for text in texts)
    notes = [f"{empty} texts are empty. Their rows hold what the model says without input."] * bool(empty)
    notes += [f"{truncated} texts were cut to their first {model.tokenizer.max_length} tokens."] * bool(truncated)
    facts = {"rows": len(texts), "empty_texts": empty, "truncated": truncated, "out": config.out, "notes": notes}
    return {"command": "predict"} | facts


def _shown(column: str, cell: Cell) -> str:
    if not isinstance(cell, str):
        return f"{cell:.7g}"
    return cell if column == "prediction" and is_number(cell) else as_text(cell)
