"""The data, weights and settings that both sides of run.py are given, as plain arrays."""

import itertools
from pathlib import Path

import numpy as np

from trader_jax.training.tasks.task import encode_rows

HIDDEN, BATCH, LONGEST, THRESHOLD = 128, 24, 250, 0.9
RATE, STATE_NOISE, AVERAGING = 1e-3, 1e-4, 0.99
# Training is timed over so many steps, after as many to warm up.
TRAINING_STEPS = 50
# Rounding differences grow as an LSTM trains, so the two sides are compared after few steps.
COMPARED_STEPS = 20
# Regulated tables are compared on their first rows, the commonest words.
COMPARED_WORDS = 2000
DIAGNOSED, VALIDATED, SENTENCES, REVIEWS = 2500, 128, 872, 12
CLASSIFIER, ENCODER = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-transformers/all-MiniLM-L6-v2",
)
TUNING_STEPS, TUNING_BATCH, TUNING_RATE = 45, 32, 1e-4
# LIME takes half a minute to explain one sentence, so a turn has only two.
PREDICTED, EXPLAINED = 400, 2


def texts(arrays, name):
    """A corpus as a list of id arrays, and its labels."""
    return np.split(arrays[f"{name}.tokens"], arrays[f"{name}.offsets"][1:-1]), arrays[f"{name}.labels"]


def fall(probabilities, sentences, weights):
    """The mean fall in the predicted class's probability, as the top one to five words are deleted."""
    falls = []
    for text, own in zip(sentences, weights, strict=True):
        order = np.argsort(-own, kind="stable")
        answers = probabilities([" ".join(np.delete(text.split(), order[:count])) for count in range(6)])
        falls.append((answers[0] - answers[1:])[:, answers[0].argmax()].mean())
    return float(np.mean(falls))


def sentences(root):
    """SST-2 as text. The large model's search was developed on training sentences, and is timed on others."""
    import pandas as pd

    train, held_out = (
        pd.read_json(root / "glue_sst2" / f"{split}.jsonl.gz", lines=True).sample(frac=1, random_state=0)
        for split in ("train", "validation")
    )
    train, held_out = train[: TUNING_STEPS * TUNING_BATCH], held_out[:PREDICTED]
    # Spaces alone part these into the words that `explain` weighs.
    plain = held_out.sentence[held_out.sentence.str.fullmatch(r"([a-z]+ |[,.] ){15,25}\.? ?")]
    columns = {"train_texts": train.sentence, "texts": held_out.sentence, "explained": plain}
    found = {name: np.array(texts.str.strip().tolist()) for name, texts in columns.items()}
    found |= {"train_labels": train.label.to_numpy(), "labels": held_out.label.to_numpy()}
    return {f"sst2.{name}": array for name, array in found.items()}


def prepare(root: Path, out: Path) -> None:
    """Trains the LSTMs that are diagnosed, repaired and searched, and fixes every batch and candidate."""
    import jax
    from trader_jax.repairs.recipes import RECIPES, train_recipe

    from trader_jax import Architecture, Cell, init_network
    from trader_jax.commands.inputs import Inputs
    from trader_jax.config import TrainConfig
    from trader_jax.config.repair import MethodOptions
    from trader_jax.data.batching import training_rows
    from trader_jax.probes.masking import masked_probabilities
    from trader_jax.repairs import preparation
    from trader_jax.repairs.methods.trader import sample_candidates
    from trader_jax.repairs.problem import Problem

    arrays, vectors = sentences(root), str(root / "glove" / "glove.6B.50d.top100k.txt.gz")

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
        task, data = inputs.task_and_data()
        splits = inputs.splitter(task).split(data)
        prepared = preparation.prepare(task, inputs.model_spec(), splits.train, splits.validation, MethodOptions())
        # This recipe gives an accurate model in far fewer steps than plain training does.
        model = train_recipe(prepared.problem, RECIPES["regularized"], prepared.problem.train, 400, "")
        arrays[f"{name}.table"] = np.asarray(model.table[...])
        keep_network(name, model.network)
        return model, prepared.problem, encode_rows(task, prepared.reader, splits.test)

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
    # The fast search was tuned on some of the first test reviews, so these are the last.
    long = searchable(model, test.take(np.flatnonzero(test.lengths >= LONGEST - 10)[-100:]))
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
