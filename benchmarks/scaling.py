"""How time and memory grow with ten times the rows, and a step's cost with ten times the unused words.

python benchmarks/scaling.py --data=$TRADER_DATA/yelp --rows=5000
"""

import itertools
import time
import tracemalloc

import jax
import numpy as np
from absl import app, flags

import trader_jax as tj
from trader_jax.commands.inputs import Inputs
from trader_jax.config import InspectConfig
from trader_jax.data.embedding import build_embedding
from trader_jax.training.loop import TrainingRun
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.losses import CrossEntropy
from trader_jax.training.trainer import Trainer

DATA = flags.DEFINE_string("data", None, "Labelled texts. They are repeated as needed.", required=True)
ROWS = flags.DEFINE_integer("rows", 5000, "The smaller number of rows.")
KEY = jax.random.key(0)
BATCH = 24


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def main(_):
    _, data = Inputs(InspectConfig(data=DATA.value)).task_and_data()
    rows = np.random.default_rng(0).permutation(len(data))[: ROWS.value].tolist()
    tokenizer, table, *_ = build_embedding(None, [data.texts[row] for row in rows], 256, 0)
    model = tj.RNNClassifier(table, tj.init_network(tj.Architecture(tj.Cell(), 64, 64, len(data.classes)), KEY))
    classes = data.classes
    class_of = {row: classes.index(data.labels[row]) for row in rows}

    def tokenize(count):
        some = list(itertools.islice(itertools.cycle(rows), count))
        return tokenizer.corpus((data.texts[row] for row in some), map(class_of.get, some))

    def epoch(corpus):
        run = TrainingRun(model, CrossEntropy(), Optimizer(), corpus, KEY, len(corpus) // BATCH)
        return Trainer(BATCH).fit([run])[0].params

    def diagnose(corpus):
        tracemalloc.start()
        tj.diagnose(trained, corpus, KEY)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    # The first round compiles.
    trained = epoch(tokenize(ROWS.value))
    found = []
    diagnose(tokenize(ROWS.value))
    for count in (ROWS.value, 10 * ROWS.value):
        corpus, tokenizing = timed(tokenize, count)
        peak, diagnosing = timed(diagnose, corpus)
        found.append([tokenizing, timed(epoch, corpus)[1], diagnosing, peak / 1e6])
    names = ("tokenising, s", "one epoch, s", "diagnosis, s", "diagnosis, peak MB allocated on the host")
    for name, small, large in zip(names, *found, strict=True):
        print(f"{name}: {small:.1f} at {ROWS.value} rows, {large:.1f} at ten times, ratio {large / small:.2f}")

    corpus = tokenize(ROWS.value)

    def fit(unused, steps):
        wide = model.with_table(np.concatenate([table, np.ones((unused, 64), np.float32)]))
        run = TrainingRun(wide, CrossEntropy(), Optimizer(1e-3, 1e-3), corpus, KEY, steps)
        return timed(lambda: jax.block_until_ready(Trainer(BATCH).fit([run])[0].params))[1]

    # A fit copies the whole table once. The difference between two lengths leaves that out.
    fit(100_000, 200)
    short, long = (np.array([fit(unused, steps) for unused in (100_000, 1_000_000)]) for steps in (200, 1200))
    for name, (small, large) in {"a fit of 200 steps": short, "1,000 more steps": long - short}.items():
        print(f"{name}, s: {small:.1f} with 100,000 unused words, {large:.1f} at ten times, ratio {large / small:.2f}")


if __name__ == "__main__":
    app.run(main)
