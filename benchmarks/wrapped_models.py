"""Models of four frameworks: wrapped, audited, repaired, unwrapped, and scored again by their own framework.

python benchmarks/wrapped_models.py --data=$TRADER_DATA --out=runs/wrapped

A model that has its result in --out is not run again. The Keras model needs TensorFlow.
"""

import functools
import gzip
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import user_models
from absl import app, flags, logging

import trader_jax as tj
from trader_jax.models.model import Ability

MODELS = {
    "lstm": functools.partial(user_models.pytorch, "lstm"),
    "attention": functools.partial(user_models.pytorch, "attention"),
    "keras": user_models.keras_gru,
    "flax": user_models.flax_lstm,
    "cnn": functools.partial(user_models.pytorch, "cnn"),
    "sklearn": user_models.scikit_learn,
}
RNNS = ("lstm", "attention", "keras", "flax")
DATA = flags.DEFINE_string("data", None, "The folder of data sets.", required=True)
OUT = flags.DEFINE_string("out", "runs/wrapped", "The folder for the results.")
SETS = flags.DEFINE_list("sets", ["sst2"], "Also stackoverflow, jira, and development, which is other rows of SST-2.")
GLOVE = flags.DEFINE_bool("glove", False, "Start the networks' tables from GloVe, and not at random.")
CHOSEN = flags.DEFINE_list("models", list(MODELS), "The models to run.")
AUDITED_TEXTS = 20


def read_splits(name, folder):
    """Training, validation and test rows, with no text in two of them."""

    def read(path):
        rows = pd.read_json(folder / path, lines=True).rename(columns={"sentence": "text"})
        return rows[["text", "label"]].astype(str).drop_duplicates("text").sample(frac=1, random_state=0)

    if name in ("sst2", "development"):
        # Its training rows are overlapping phrases. Of those that end alike, the longest is a whole sentence.
        rows = read("glue_sst2/train.jsonl.gz")
        rows = rows[rows.text.str.strip().str.endswith(" .") & (rows.text.str.count(" ") >= 8)]
        rows = rows.loc[rows.text.str.len().groupby(rows.text.str[-20:]).idxmax()].sample(frac=1, random_state=0)
        if name == "development":
            return rows[2300:4300], rows[4300:4600], rows[4600:]
        return rows[:2000], rows[2000:2300], read("glue_sst2/validation.jsonl.gz")
    rows = read(f"{name}/all.jsonl.gz")
    tenth = len(rows) // 10
    return rows[: 6 * tenth], rows[6 * tenth : 7 * tenth], rows[7 * tenth :]


@functools.cache
def read_glove(folder):
    with gzip.open(folder / "glove/glove.6B.50d.top100k.txt.gz", "rt", encoding="utf-8") as lines:
        return {word: np.array(numbers, np.float32) for word, *numbers in (line.split(" ") for line in lines)}


def measure(kind, name, folder):
    train, validation, test = read_splits(name, folder)
    labels = sorted(set(train.label))
    numbered = [part.assign(number=part.label.map(labels.index)) for part in (train, validation, test)]
    mine, encode, predict = MODELS[kind](*numbered[:2], len(labels), read_glove(folder) if GLOVE.value else {})

    def own_accuracy(model):
        return float((predict(model, test.text.tolist()) == numbered[2].number).mean())

    model = tj.wrap(mine, labels, encode)
    held_out = {"validation_data": validation, "test_data": test}
    audited = tj.audit(model, train, **held_out, limit=AUDITED_TEXTS)
    row = {"set": name, "model": kind, "own_before": own_accuracy(mine), "before": audited["accuracy"]}
    row |= {"audit": audited["verdict"], "notes": model.origin["notes"]}
    if not model.lacks(Ability.TRAINING):
        start = time.process_time()
        repaired = tj.repair(model, train, **held_out)
        row |= {"cpu_seconds": round(time.process_time() - start), "method": repaired["repair"]["chosen_method"]}
        row |= {"after": repaired["after"]["accuracy"], "own_after": own_accuracy(repaired.model.unwrap())}
        row |= {"low": repaired["gain"]["low"], "high": repaired["gain"]["high"], "verdict": repaired["verdict"]}
        row |= {"tfidf": repaired["tfidf"]["accuracy"], "untouched": own_accuracy(mine) == row["own_before"]}
    return row


def main(_):
    logging.set_verbosity(logging.WARNING)
    out = Path(OUT.value)
    rows = []
    out.mkdir(parents=True, exist_ok=True)
    for name in SETS.value:
        for kind in CHOSEN.value:
            path = out / f"{name}-{kind}{'-glove' * GLOVE.value}.json"
            if not path.exists():
                path.write_text(json.dumps(measure(kind, name, Path(DATA.value))))
            rows.append(json.loads(path.read_text()))
    table = pd.DataFrame(rows).reindex(columns=list(dict.fromkeys([*rows[0], "after", "own_after"])))
    print(table.drop(columns=["audit", "notes"]).round(4).to_string(index=False))
    rnns = table[table.model.isin(RNNS)]
    print(f"The RNNs gain {100 * (rnns.after - rnns.before).mean():.1f} points on average.")
    if (table[["before", "after"]] - table[["own_before", "own_after"]].to_numpy()).abs().max().max() > 1e-9:
        raise SystemExit("A framework's own accuracy differs from the reported one.")


if __name__ == "__main__":
    app.run(main)
