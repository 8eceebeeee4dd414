"""Follows docs/how-to/llm.md on SST-2: checks a prompted model under a budget, and replaces it by a cheap one.

python benchmarks/prompted_model.py --data_root=$TRADER_DATA
"""

import os
import re
import tempfile
from pathlib import Path

import pandas as pd
from absl import app, flags, logging

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
LIVE_ROWS = flags.DEFINE_integer("live_rows", 2000, "How many unlabelled texts the prompted model labels.")
PAGE = Path(__file__).resolve().parents[1] / "docs" / "how-to" / "llm.md"
DEV_ROWS = 300


def read(file):
    rows = pd.read_json(file, lines=True)
    return pd.DataFrame({"text": rows.sentence, "label": rows.label.map({0: "negative", 1: "positive"})})


def main(_):
    folder = Path(DATA_ROOT.value).resolve() / "glue_sst2"
    train, test = (read(folder / f"{split}.jsonl.gz") for split in ("train", "validation"))
    # The training rows are phrases of any length, and the test rows whole sentences.
    drawn = train[train.text.str.split().str.len() >= 10].sample(DEV_ROWS + LIVE_ROWS.value, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        drawn[:DEV_ROWS].to_csv("dev.csv", index=False)
        drawn[DEV_ROWS:][["text"]].to_csv("live.csv", index=False)
        test.to_csv("test.csv", index=False)
        names = {}
        for code in re.findall(r"```py\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
            exec(code, names)


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
