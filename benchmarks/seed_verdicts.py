"""How often a "repair" that is only another seed gets the verdict `improved`.

python benchmarks/seed_verdicts.py --data_root=$TRADER_DATA

Each set's LSTM is trained under many seeds. Every ordered pair of them is a run, and further ones stand for the
seeds that `repair` would train. Runs share models, so the rate is unbiased but less certain than their number suggests.
"""

import itertools
from pathlib import Path

import numpy as np
import planted_data as plant
from absl import app, flags

from trader_jax.config.repair import MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.models.building import ModelSpec
from trader_jax.models.convert.vectors import open_vectors
from trader_jax.models.inference import predictions
from trader_jax.repairs.preparation import prepare
from trader_jax.repairs.verdict import ROUNDS_OF_SEEDS, train_other_seeds
from trader_jax.stats.intervals import verdict, with_seed_noise
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.single_label import SingleLabelTask
from trader_jax.training.tasks.task import encode_rows

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
SEEDS = flags.DEFINE_integer("seeds", 9, "Models for each data set.", lower_bound=9)
SETS = ("rotten_tomatoes", "ag_news", "yelp")
TRAIN = 2000
VALIDATION = 250
TEST_SIZES = (250, 1000, 5000)


def hits_of(name: str) -> np.ndarray:
    """For each seed, which test rows its model gets right."""
    root = Path(DATA_ROOT.value)
    task = SingleLabelTask()
    rows = plant.read_rows(name, root)
    data = Dataset.of([row.text for row in rows], [row.label for row in rows])
    train, validation, test, _ = map(data.take, np.split(np.arange(len(data)), np.cumsum([TRAIN, VALIDATION, 5000])))
    vectors = open_vectors(str(root / "glove/glove.6B.50d.top100k.txt.gz"))
    text_problem = prepare(task, ModelSpec(vectors=vectors), train, validation, MethodOptions())
    corpus = encode_rows(task, text_problem.template, test)
    return np.array(
        [
            predictions(each, corpus) == corpus.labels
            for each in train_other_seeds(text_problem.problem, range(SEEDS.value))
        ]
    )


def is_improved(gain, seeds: np.ndarray) -> bool:
    pairs = [Resampler(np.arange(len(pair[0]))).accuracy_gain(*pair) for pair in itertools.combinations(seeds, 2)]
    return verdict(with_seed_noise(gain, seeds.mean(axis=1), pairs)) == "improved"


def main(_):
    random = np.random.default_rng(0)
    hits = [hits_of(name) for name in SETS]
    print("| Test texts | Runs | `improved` by the interval over texts | Allowing for the seed |")
    for size in TEST_SIZES:
        plain = []
        allowing = []
        for own, (first, second) in itertools.product(hits, itertools.permutations(range(SEEDS.value), 2)):
            own = own[:, random.permutation(own.shape[1])[:size]]
            others = random.permutation(np.setdiff1d(range(len(own)), [first, second]))
            gain = Resampler(np.arange(len(own[first]))).accuracy_gain(own[first], own[second])
            plain.append(verdict(gain) == "improved")
            rounds = (own[[first, *others[: numbers.stop]]] for numbers in ROUNDS_OF_SEEDS)
            allowing.append(any(is_improved(gain, seeds) for seeds in rounds))
        print(f"| {size:,} | {len(plain)} | {np.mean(plain):.1%} | {np.mean(allowing):.1%} |")


if __name__ == "__main__":
    app.run(main)
