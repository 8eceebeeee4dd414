"""How often two equally good models get a clear verdict, for each metric and each way in which rows belong together.

python benchmarks/false_verdicts.py --runs=500
"""

import itertools

import numpy as np
from absl import app, flags

from trader_jax.data.dataset import Dataset
from trader_jax.stats.intervals import verdict
from trader_jax.training.tasks.multi_label import MultiLabelTask
from trader_jax.training.tasks.scoring import paired_gain, stack_outcomes
from trader_jax.training.tasks.single_label import SingleLabelTask

METRICS = ("accuracy", "macro_f1", "min_recall", "micro_f1")
STRUCTURES = ("plain", "grouped", "uneven_groups", "copied")
ROWS = 300
CLASS_SHARES = (0.6, 0.3, 0.1)


def simulated_groups(structure, random):
    """Each row's group, and the chance that a row shares the luck of its group."""
    if structure == "plain":
        return np.arange(ROWS), 0.0
    if structure == "grouped":
        return np.arange(ROWS) // 10, 0.7
    weights = 1 / np.arange(1, 61)
    return random.choice(60, ROWS, p=weights / weights.sum()), 1.0 if structure == "copied" else 0.7


def clear_share(metric, structure, runs, seed=0):
    """The share of runs whose verdict is `improved` or `worse`. Each model is right three times in four."""
    random = np.random.default_rng(seed)
    task = MultiLabelTask() if metric == "micro_f1" else SingleLabelTask().with_metric(metric)
    clear = 0
    for _ in range(runs):
        groups, sharing = simulated_groups(structure, random)
        shape = (ROWS, 3) if metric == "micro_f1" else (ROWS,)

        def draw(groups=groups, sharing=sharing, shape=shape):
            shared = (random.random(ROWS) < sharing).reshape(-1, *[1] * (len(shape) - 1))
            return np.where(shared, random.random(shape)[groups], random.random(shape))

        if metric == "micro_f1":
            labels = (draw() < CLASS_SHARES).astype(int)
            answers = [np.where(draw() < 0.75, labels, 1 - labels) for _ in range(2)]
        else:
            labels = np.searchsorted(np.cumsum(CLASS_SHARES), draw())
            answers = [np.where(draw() < 0.75, labels, (labels + 1 + (draw() < 0.5)) % 3) for _ in range(2)]
        if structure == "copied":
            rows = Dataset.of([f"text{group}" for group in groups])
        else:
            rows = Dataset.of([f"text{row}" for row in range(ROWS)], links=[[group + 1] for group in groups])
        gain = paired_gain(task, stack_outcomes(labels, answers[0]), stack_outcomes(labels, answers[1]), rows)
        clear += verdict(gain) != "inconclusive"
    return clear / runs


def main(_):
    for metric, structure in itertools.product(METRICS, STRUCTURES):
        print(f"{metric:12}{structure:15}{clear_share(metric, structure, flags.FLAGS.runs):.1%}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_integer("runs", 500, "Simulated comparisons for each metric and structure.")
    app.run(main)
