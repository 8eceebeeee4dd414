"""Repairs an LSTM of 3,000 short texts with and without a teacher, and times both.

python benchmarks/teacher.py --data_root=$TRADER_DATA --workdir=runs/teacher --sets=sms_spam,banking77

Neither set played a part in choosing the teacher's settings.
"""

import time
from pathlib import Path

import pandas as pd
from absl import app, flags, logging

import trader_jax as tj
from trader_jax.config.check import ENGLISH_TEACHER

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
WORKDIR = flags.DEFINE_string("workdir", None, "The folder for the runs.", required=True)
SETS = flags.DEFINE_list("sets", ["sms_spam", "banking77"], "The data sets to run.")
TEACHERS = flags.DEFINE_list("teachers", [ENGLISH_TEACHER, "linear"], "The teachers to try.")
TRAIN = 3000
VALIDATION = 500


def main(_):
    root = Path(DATA_ROOT.value)
    for name in SETS.value:
        files = sorted((root / name).glob("*.jsonl.gz"))
        rows = pd.concat(pd.read_json(file, lines=True) for file in files)[["text", "label"]]
        rows = rows.drop_duplicates("text").sample(frac=1, random_state=0)
        data = {"data": rows[:TRAIN], "validation_data": rows[TRAIN:][:VALIDATION]}
        data |= {"test_data": rows[TRAIN + VALIDATION :][:3000], "vectors": root / "glove/glove.6B.50d.top100k.txt.gz"}
        for teacher in TEACHERS.value:
            start = time.process_time()
            folder = Path(WORKDIR.value) / name / Path(teacher).name
            repaired = tj.repair(**data, teacher=teacher, workdir=folder)
            print(f"{name}, {teacher}, {time.process_time() - start:.0f} CPU-seconds\n{repaired}\n", flush=True)


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
