"""The data, weights and settings that both sides of run.py are given, as plain arrays."""

import itertools
from pathlib import Path

import numpy as np

HIDDEN, BATCH, LONGEST, THRESHOLD = 128, 24, 250, 0.9
RATE, STATE_NOISE, AVERAGING = 1e-3, 1e-4, 0.99
# Training is timed over so many steps, after as many to warm up.
TRAINING_STEPS = 50
# Rounding differences grow as an LSTM trains, so the two sides are compared after few steps.
COMPARED_STEPS = 20
# Regulated tables are compared on their first rows, the commonest words.
COMPARED_WORDS = 2000
DIAGNOSED, VALIDATED, SENTENCES, REVIEWS = 2500, 128, 872, 12


def texts(arrays, name):
    """A corpus as a list of id arrays, and its labels."""
    return np.split(arrays[f"{name}.tokens"], arrays[f"{name}.offsets"][1:-1]), arrays[f"{name}.labels"]


def prepare(root: Path, out: Path) -> None:
    """Trains the LSTMs that are diagnosed, repaired and searched, and fixes every batch and candidate."""
    import jax

    from trader_jax import Architecture, Cell, init_network
    from trader_jax.api import preparation
    from trader_jax.config import MethodOptions, TrainConfig
    from trader_jax.jobs.inputs import Inputs
    from trader_jax.probes.masking import masked_probabilities
    from trader_jax.remedies.problem import Problem
    from trader_jax.remedies.recipes import RECIPES, train_recipe
    from trader_jax.remedies.trader import sample_candidates
    from trader_jax.training.batching import training_rows

    arrays, vectors = {}, str(root / "glove" / "glove.6B.50d.top100k.txt.gz")

    def keep(name, corpus):
        arrays.update({f"{name}.{part}": getattr(corpus, part) for part in ("tokens", "offsets", "labels")})

    def keep_network(name, network):
        own = network.directions[0]
        weights = {"input_kernel": own.input_kernel, "bias": own.bias, "kernel": own.kernel}
        weights |= {"head": network.head, "head_bias": network.head_bias}
        arrays.update({f"{name}.{part}": np.asarray(value[...]) for part, value in weights.items()})

    def trained(name, folder):
        config = TrainConfig(data=str(root / folder), vectors=vectors, hidden=HIDDEN, max_length=LONGEST)
        inputs = Inputs(config)
        task, data = inputs.task_and_data(None)
        splits = inputs.splitter(task).split(data)
        prepared = preparation.prepare(task, inputs.materials(), splits.train, splits.validation, MethodOptions())
        # This recipe gives an accurate model in far fewer steps than plain training does.
        model = train_recipe(prepared.problem, RECIPES["regularized"], prepared.problem.train, 400, "")
        arrays[f"{name}.table"] = np.asarray(model.table[...])
        keep_network(name, model.network)
        return model, prepared.problem, task.corpus(prepared.reader, splits.test)

    def searchable(model, corpus):
        """Each token stands alone, and every text has a subset."""
        corpus = type(corpus)(corpus.tokens, corpus.offsets, corpus.labels)
        score = model.scorer(model.table[...].mean(axis=0))
        whole, blank = (masked_probabilities(score, corpus, jax.random.key(0), rate) for rate in (0, 1))
        own = np.take_along_axis(blank, whole.argmax(axis=1)[:, None], axis=1)[:, 0]
        return corpus.take(np.flatnonzero((whole.max(axis=1) > THRESHOLD + 0.01) & (own < THRESHOLD - 0.01)))

    model, _, test = trained("sst2", "glue_sst2")
    keep("sentences", searchable(model, test.take(np.arange(SENTENCES))))
    model, problem, test = trained("imdb", "imdb")
    train, held_out = problem.train, test.take(np.arange(DIAGNOSED))
    validation = problem.validation.take(np.arange(VALIDATED))
    long = searchable(model, held_out.take(np.flatnonzero(held_out.lengths >= LONGEST - 10)[:100]))
    for name, corpus in {"train": train, "diagnosed": held_out, "validation": validation}.items():
        keep(name, corpus)
    keep("reviews", long.take(np.arange(REVIEWS)))

    problem = Problem(model.architecture, model.table[...], train, validation, MethodOptions(resamples=0), model)
    candidates = sample_candidates(problem)
    arrays["faulty"], arrays["epsilons"] = np.stack([c.faulty for c in candidates]), [c.epsilon for c in candidates]
    for cell in ("lstm", "gru"):
        keep_network(cell, init_network(Architecture(Cell(cell), 50, HIDDEN, 2), problem.key("weights")))
    for purpose in ("training", "regulation"):
        random = np.random.default_rng(np.asarray(jax.random.key_data(problem.key(purpose))))
        arrays[f"rows.{purpose}"] = np.stack(list(itertools.islice(training_rows(train.lengths, BATCH, random), 5000)))
    np.savez(out, **arrays)
