"""Our side of each job, through the product's own functions. Each returns its seconds and what it found."""

import dataclasses
import time

import jax
import numpy as np
from workload import BATCH, COMPARED_STEPS, COMPARED_WORDS, HIDDEN, THRESHOLD, TRAINING_STEPS

import trader_jax as tj
from trader_jax.config import RepairConfig
from trader_jax.config.base import select
from trader_jax.config.repair import MethodOptions
from trader_jax.models.inference import log_probabilities
from trader_jax.models.networks.rnn import Direction, Network
from trader_jax.repairs.methods.trader import NoiseSetting, search_noise
from trader_jax.repairs.problem import Problem, StartingPoint
from trader_jax.repairs.retraining import retraining_run
from trader_jax.training.plain import TrainingData


def corpus(arrays, name):
    return tj.Corpus(*(arrays[f"{name}.{part}"] for part in ("tokens", "offsets", "labels")), limit=256)


def trained(arrays, name):
    parts = [arrays[f"{name}.{part}"] for part in ("input_kernel", "bias", "kernel", "head", "head_bias")]
    network = Network(tj.Architecture(tj.Cell("lstm"), 50, HIDDEN, 2), [Direction(*parts[:3])], *parts[3:])
    return tj.RNNClassifier(arrays[f"{name}.table"], network)


def problem_of(arrays, cell, **options):
    start = StartingPoint(tj.Architecture(tj.Cell(cell), 50, HIDDEN, 2), arrays["imdb.table"], trained(arrays, "imdb"))
    data = TrainingData(corpus(arrays, "train"), corpus(arrays, "validation"))
    return Problem(start, data, select(RepairConfig(batch_size=BATCH, **options), MethodOptions))


def loss(model, texts):
    return float(-log_probabilities(model, texts)[np.arange(len(texts)), texts.labels].mean())


def timed(work):
    start = time.perf_counter()
    found = jax.block_until_ready(work())
    return time.perf_counter() - start, found


_COLD_SECONDS = {}


def warm(name, work):
    """The seconds and result of a run with nothing left to compile, and the seconds of the process's first run."""
    if name not in _COLD_SECONDS:
        _COLD_SECONDS[name] = timed(work)[0]
    return (*timed(work), _COLD_SECONDS[name])


def repair(arrays, steps):
    problem = problem_of(arrays, "lstm", steps=steps, regulation_steps=steps)
    candidates = [
        NoiseSetting(None, float(each), own) for each, own in zip(arrays["epsilons"], arrays["faulty"], strict=True)
    ]

    def work():
        repaired = search_noise(problem, candidates)
        return repaired.model, repaired.details.chosen

    seconds, (model, chosen) = timed(work)
    moved = np.asarray(model.table[...] - problem.start.table)
    found = {"chosen": chosen, "loss": loss(model, problem.data.validation)}
    return seconds, found | {"moved": float(np.linalg.norm(moved)), "direction": moved[:COMPARED_WORDS]}


def train(arrays, cell):
    """The steps between the first and the second dispatch's end."""
    marks = []
    problem = dataclasses.replace(
        problem_of(arrays, cell), progress=lambda *_: lambda done: marks.append(time.perf_counter())
    )
    for steps in (2 * TRAINING_STEPS + 1, COMPARED_STEPS):
        model = problem.trainer.fit([retraining_run(problem, problem.start.table, steps)])[0].params
    tokens = problem.data.train.lengths[arrays["rows.training"][TRAINING_STEPS : 2 * TRAINING_STEPS]].sum()
    # Forward, and backward to the state and to both kernels. The table is frozen.
    products = 2 * {"lstm": 4, "gru": 3}[cell] * HIDDEN * (2 * 50 + 3 * HIDDEN)
    return marks[1] - marks[0], {"loss": loss(model, problem.data.validation), "flops": float(tokens * products)}


def diagnose(arrays):
    model = trained(arrays, "imdb")
    texts = corpus(arrays, "diagnosed")
    seconds, found = timed(lambda: tj.diagnose(model, texts, jax.random.key(0), resamples=0))
    return seconds, {"r2": found.machines.oracle.r2, "faulty": np.flatnonzero(found.faulty).tolist()}


def subsets(arrays, name, texts, exact):
    model = trained(arrays, name)
    score = model.scorer(model.table[...].mean(axis=0))

    def work():
        return tj.search_subsets(score, corpus(arrays, texts), THRESHOLD, exact=exact)

    # On long texts, compiling is a small part of the exact search, and a second run is not worth its minutes.
    seconds, found, cold = (*timed(work), None) if exact and texts == "reviews" else warm(texts, work)
    return seconds, {
        "subsets": [list(text.subsets[0].positions) if text.subsets else [] for text in found],
        "cold": cold,
    }


def product_rate():
    """The best of several large products."""
    size = 1536 if jax.default_backend() == "cpu" else 8192
    square = jax.numpy.ones((size, size))
    product = jax.jit(lambda matrix: matrix @ matrix)
    seconds = min(timed(lambda: product(square))[0] for _ in range(6))
    return seconds, {"flops": 2 * size**3, "device": jax.devices()[0].device_kind, "jax": jax.__version__}


JOBS = {
    "repair": lambda arrays, turn: repair(arrays, turn.repair_steps),
    "train_lstm": lambda arrays, turn: train(arrays, "lstm"),
    "train_gru": lambda arrays, turn: train(arrays, "gru"),
    "diagnose": lambda arrays, turn: diagnose(arrays),
    "sis_exact": lambda arrays, turn: subsets(arrays, "sst2", "sentences", exact=True),
    "sis_fast": lambda arrays, turn: subsets(arrays, "imdb", "reviews", exact=False),
    "sis_exact_on_reviews": lambda arrays, turn: subsets(arrays, "imdb", "reviews", exact=True),
    "product_rate": lambda arrays, turn: product_rate(),
}
