"""The reference model's accuracy and cost.

    python benchmarks/reference_model.py accuracy banking77 stackoverflow
    python benchmarks/reference_model.py cost --rows=5000 --encoder=none

`TRADER_DATA` names the folder of the data sets.
"""

import argparse
import contextlib
import gzip
import json
import os
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from trader_jax.checks.encoders import open_encoder
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.reference.encoder import DEFAULT_ENCODER, FrozenEncoder
from trader_jax.reference.features import text_features
from trader_jax.reference.learning_curve import learning_curve
from trader_jax.reference.model import fit_reference
from trader_jax.reference.neighbours import contributing_rows, novelty

# The most training and test rows of each set. A set without a test split is tested on the rows that are left.
SIZES = {
    "banking77": (6000, 3080),
    "stackoverflow": (1200, 300),
    "app_reviews": (273, 68),
    "noisy_ag_news": (2000, 1000),
    "snli_hypothesis": (2500, 1500),
}


def read(name: str, split: str) -> list[dict]:
    with gzip.open(Path(os.environ["TRADER_DATA"]) / name / f"{split}.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    return [rows[row] for row in np.random.default_rng(0).permutation(len(rows))]


def text_of(row: dict) -> str:
    return PAIR_MARK.join(row[column] for column in ("text", "text_pair") if column in row)


def accuracy(name: str, encoder: FrozenEncoder | None, train_size: int | None) -> None:
    """Scores the test rows of one set, beside TF-IDF with logistic regression."""
    train_size = train_size or SIZES[name][0]
    if name in ("stackoverflow", "app_reviews"):
        train = read(name, "all")[:train_size]
        test = read(name, "all")[train_size:]
    else:
        train = read(name, "train")[:train_size]
        test = read(name, "test")[: SIZES[name][1]]
    texts = [text_of(row) for row in train + test]
    classes, labels = np.unique([row["label"] for row in train + test], return_inverse=True)
    train_rows, test_rows = np.split(np.arange(len(texts)), [len(train)])
    # Pairs with the same first text form a group.
    groups = np.unique([row["text"] for row in train], return_inverse=True)[1]

    features = text_features(texts, encoder, fit_rows=train_rows)
    model = fit_reference(features, train_rows, labels[train_rows], len(classes), groups=groups)
    probabilities = model.probabilities(test_rows)

    def show(figure: str, share: float) -> None:
        print(f"{name}, {len(train)} training and {len(test)} test rows: {figure} {100 * share:.1f}", flush=True)

    show("reference", (probabilities.argmax(axis=1) == labels[test_rows]).mean())
    show("its mean confidence", probabilities.max(axis=1).mean())
    show("its leave-one-out accuracy", (model.leave_one_out().argmax(axis=1) == model.labels).mean())
    ngram_answers = model.refit(ngrams_only=True).probabilities(test_rows).argmax(axis=1)
    show("n-grams alone", (ngram_answers == labels[test_rows]).mean())
    tfidf = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LogisticRegression(C=10, max_iter=300)
    )
    tfidf.fit(texts[: len(train)], labels[train_rows])
    show("TF-IDF", tfidf.score(texts[len(train) :], labels[test_rows]))


@contextlib.contextmanager
def timed(step: str) -> Iterator[None]:
    start = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{step}: {time.process_time() - start:.1f} CPU-seconds, peak {peak:.2f} GB", flush=True)


def cost(name: str, encoder: FrozenEncoder | None, count: int) -> None:
    """Times each step. If a set has too few rows, more are made by joining halves of two texts of a class."""
    rows = read(name, "train")
    texts = [text_of(row) for row in rows]
    classes, labels = np.unique([row["label"] for row in rows], return_inverse=True)
    random = np.random.default_rng(0)
    members = [np.flatnonzero(labels == label) for label in range(len(classes))]
    added = random.choice(labels, max(count + 500 - len(rows), 0))
    for label in added:
        first, second = (texts[row].split() for row in random.choice(members[label], 2))
        texts.append(" ".join(first[: len(first) // 2] + second[len(second) // 2 :]))
    labels = np.concatenate([labels, added])
    train, new = np.split(np.arange(count + 500), [count])

    with timed("features"):
        features = text_features(texts[: count + 500], encoder, fit_rows=train)
    with timed("fit"):
        model = fit_reference(features, train, labels[train], len(classes))
    with timed("500 new rows"):
        answers = model.probabilities(new).argmax(axis=1)
    with timed("leave-one-out"):
        model.leave_one_out()
    with timed("refit on 90% of the rows"):
        model.refit(train[count // 10 :])
    with timed("novelty of 500 rows"):
        novelty(model, new)
    with timed("contributing rows of 100 rows"):
        contributing_rows(model, new[:100], answers[:100])
    with timed("more_data"):
        learning_curve(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "cost"])
    parser.add_argument("sets", nargs="*", default=["banking77"])
    parser.add_argument("--rows", type=int, help="How many training rows to use.")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    flags = parser.parse_args()
    encoder = open_encoder(flags.encoder).encoder
    for name in flags.sets:
        if flags.measure == "accuracy":
            accuracy(name, encoder, flags.rows)
        else:
            cost(name, encoder, flags.rows or 5000)


if __name__ == "__main__":
    main()
