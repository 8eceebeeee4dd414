"""Repairs LSTMs whose data has real faults: wrong labels, words that only go with a class, and names of groups.

python benchmarks/real_faults.py --data_root=$TRADER_DATA --workdir=runs/real_faults

The true labels of the news and the revised reviews are only scored against, except in the rows named for them. The
tweets and HateCheck hold offensive texts. None is printed, but the work folder has some.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags, logging

import trader_jax as tj
from trader_jax.stats.resampling import Resampler

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
WORKDIR = flags.DEFINE_string("workdir", None, "The folder for the runs.", required=True)
SETS = flags.DEFINE_list("sets", ["ag_news", "yoruba", "counterfactual", "hatecheck"], "The data sets to run.")
TEACHER = flags.DEFINE_string("teacher", "linear", "The repairs' teacher.")
NEWS = 5000
TRUSTED = 500
TWEETS = 8000


def read(name: str) -> pd.DataFrame:
    return pd.read_json(Path(DATA_ROOT.value) / f"{name}.jsonl.gz", lines=True)


def glove() -> Path:
    return Path(DATA_ROOT.value) / "glove/glove.6B.50d.top100k.txt.gz"


def folder(name: str) -> Path:
    return Path(WORKDIR.value) / name


def splits(train: pd.DataFrame, validation: pd.DataFrame, test: pd.DataFrame) -> dict:
    """Only texts and labels, so that no check sees a column of true labels."""
    names = ("data", "validation_data", "test_data")
    return {name: rows[["text", "label"]] for name, rows in zip(names, (train, validation, test), strict=True)}


def trained(name: str, data: dict, **settings):
    result = tj.train(**data, **settings, workdir=folder(name))
    print(f"{name}\n{result}\n", flush=True)
    return result.model


def repaired(name: str, model, data: dict, **settings):
    result = tj.repair(
        model, **data, **settings, teacher=TEACHER.value, workdir=folder(f"{name}-{Path(TEACHER.value).name}")
    )
    print(f"{name}, repaired\n{result}\n", flush=True)
    return result.model


def answers(model, rows: pd.DataFrame) -> np.ndarray:
    return np.array(model.labels)[model.probabilities(list(rows.text)).argmax(axis=1)]


def compare(name: str, before: np.ndarray, after: np.ndarray) -> None:
    gain = "{:+.1%} ({:+.1%} to {:+.1%})".format(*Resampler(np.arange(len(before))).accuracy_gain(before, after))
    print(f"{name}, {len(before)} texts: {before.mean():.1%} to {after.mean():.1%}, {gain}", flush=True)


def ag_news() -> None:
    given = read("noisy_ag_news/train")
    test = read("noisy_ag_news/test")
    true = given.assign(label=given.true_label)
    noisy, clean = (splits(rows[:NEWS], rows[NEWS:][:TRUSTED], test) for rows in (given, true))
    trained("news-true", clean, vectors=glove())
    model = trained("news-given", noisy, vectors=glove())
    repaired("news-given", model, noisy)
    repaired("news-trusted", model, noisy | {"validation_data": clean["validation_data"]})


def yoruba() -> None:
    train, validation, test = (read(f"yoruba_topics/{name}") for name in ("train", "validation", "test"))
    trained("yoruba-true", splits(train.assign(label=train.true_label), validation, test))
    data = splits(train, validation, test)
    repaired("yoruba-given", trained("yoruba-given", data), data)


def counterfactual() -> None:
    parts = [read(f"imdb_counterfactual/{name}") for name in ("train", "validation", "test")]
    data = splits(*(rows[~rows.revised] for rows in parts))
    revised = parts[2][parts[2].revised]
    model = trained("reviews", data, vectors=glove())
    models = model, repaired("reviews", model, data)
    compare("Revised reviews", *(answers(each, revised) == revised.label.to_numpy() for each in models))


def hatecheck() -> None:
    train, validation, test = (read(f"davidson_hate/{name}") for name in ("train", "validation", "test"))
    data = splits(train[:TWEETS], validation, test)
    cases = read("hatecheck/test")
    model = trained("tweets", data, vectors=glove())
    models = model, repaired("tweets", model, data, remedies=("shortcut",))
    hateful = cases.label == "hateful"
    friendly = cases.functionality.isin(["ident_neutral_nh", "ident_pos_nh"])
    right = [(answers(each, cases) == "hate_speech") == hateful.to_numpy() for each in models]
    for name, rows in {"hateful": hateful, "not hateful": ~hateful, "neutral or friendly": friendly}.items():
        compare(f"HateCheck, {name}", *(hits[rows] for hits in right))


def main(_):
    for name in SETS.value:
        {"ag_news": ag_news, "yoruba": yoruba, "counterfactual": counterfactual, "hatecheck": hatecheck}[name]()


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
