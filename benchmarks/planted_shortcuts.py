"""Plants a neutral word in one class, and asks whether `audit` finds it and `--ignore_words` removes its effect.

python benchmarks/planted_shortcuts.py --data_root=$TRADER_DATA --workdir=runs/planted

Finished runs are kept, so it resumes. None of these words was used to design the evidence.
"""

import csv
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import trader_jax as tj
from trader_jax.config import DataOptions
from trader_jax.data.splits import Splitter
from trader_jax.jobs.demo import demo_rows
from trader_jax.jobs.inputs import Inputs

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
WORKDIR = flags.DEFINE_string("workdir", None, "The folder for the runs.", required=True)
REPAIRED = flags.DEFINE_list("repaired", ["garden", "yellow", "bridge", "winter"], "The words to repair as well.")

PLANTED_SHARE = 0.75
CASES = [
    ("jira", "garden", "positive"),
    ("jira", "kitchen", "negative"),
    ("jira", "april", "positive"),
    ("stackoverflow", "yellow", "negative"),
    ("stackoverflow", "pencil", "positive"),
    ("stackoverflow", "morning", "neutral"),
    ("app_reviews", "bridge", "positive"),
    ("app_reviews", "eleven", "negative"),
    ("rotten_tomatoes", "winter", "negative"),
    ("rotten_tomatoes", "bottle", "positive"),
]


def planted(rows, word, shares, random):
    """`shares` gives, for a label, the share of its texts that get the word at a random place."""
    for text, label in zip(rows.texts, rows.labels, strict=True):
        words = text.split()
        if random.random() < shares(label):
            words.insert(random.integers(len(words) + 1), word)
        yield " ".join(words), label


def read(path):
    return Inputs(DataOptions(data=str(path))).task_and_data(None)[1]


def build(name, word, label):
    """Writes the splits, trains and audits. The test texts hold the word evenly, in half of every class."""
    root, folder = Path(DATA_ROOT.value), Path(WORKDIR.value) / f"{name}-{word or 'clean'}"
    data = demo_rows() if name == "rotten_tomatoes" else read(root / name)
    splits, random = Splitter(0).split(data), np.random.default_rng(0)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for split in ("train", "validation", "test"):
        shares = (lambda _: 0.5) if split == "test" else (lambda own: PLANTED_SHARE * (own == label))
        rows = list(planted(getattr(splits, split), word, shares if word else lambda _: 0, random))
        with (folder / "data" / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    common = {"data": str(folder / "data"), "allow_seen": True}
    vectors = str(root / "glove" / "glove.6B.50d.top100k.txt.gz")
    tj.run("train", **common, vectors=vectors, workdir=str(folder / "train"))
    found = tj.run("audit", **common, model=str(folder / "train"), limit=100, workdir=str(folder / "audit"))
    return folder, [entry["word"] for entry in found["suspects"]]


def accuracy(model, folder):
    data, loaded = read(folder / "data"), tj.load_model(model)
    rows = data.take(data.splits == "test")
    return f"{np.mean(loaded.probabilities(rows.texts).argmax(axis=1) == loaded.classes(rows.labels)):.1%}"


def main(_):
    for name, word, label in CASES:
        (clean, innocent), (folder, suspects) = build(name, None, None), build(name, word, label)
        print(f"{name}, {word} in {label}: suspects {suspects}; without the plant {innocent}", flush=True)
    for name, word, label in (case for case in CASES if case[1] in REPAIRED.value):
        clean, folder = build(name, None, None)[0], build(name, word, label)[0]
        settings = {"data": str(folder / "data"), "model": str(folder / "train"), "allow_seen": True}
        tj.run("repair", **settings, ignore_words=(word,), workdir=str(folder / "repair"))
        print(
            f"{name}, {word} spread evenly: clean model {accuracy(clean / 'train', folder)}, "
            f"planted {accuracy(folder / 'train', folder)}, repaired {accuracy(folder / 'repair', folder)}",
            flush=True,
        )


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
