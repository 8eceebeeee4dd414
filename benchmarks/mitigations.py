"""The overinterpretation paper's two mitigations, whole-word masking and ensembles, on SST-2.

python benchmarks/mitigations.py --data=$TRADER_DATA/glue_sst2 --out=mitigations.jsonl

A mitigation should make the sufficient subsets larger. Each seed is saved when it is done, so a stopped run goes on.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from absl import app, flags

import trader_jax as tj
from trader_jax.commands.inputs import Inputs
from trader_jax.config import TrainConfig
from trader_jax.config.training import TrainingOptions
from trader_jax.data.batching import slices
from trader_jax.probes.masking import masked_probabilities
from trader_jax.probes.replacement import replacement_vector
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.task import encode_rows

DATA = flags.DEFINE_string("data", None, "SST-2, or another table of texts and classes.", required=True)
OUT = flags.DEFINE_string("out", None, "The file that keeps each seed's results.", required=True)
MODEL = flags.DEFINE_string(
    "model", "sentence-transformers/all-MiniLM-L6-v2", "An encoder that splits words into pieces."
)
SEEDS = flags.DEFINE_integer("seeds", 1, "Seeds.")
STEPS = flags.DEFINE_integer("steps", 150, "Steps for each model.")
TEXTS = flags.DEFINE_integer("texts", 150, "Search until so many test texts have a subset under every model.")
RATE = 0.4
MEMBERS = 3
THRESHOLD = 0.8
TEXTS_AT_ONCE = 32


def together(scorers, ids, lengths, keep):
    return jnp.log(sum(jax.nn.softmax(score(ids, lengths, keep)) for score in scorers) / len(scorers))


def neutral_scorer(model):
    """As in an audit. With the mask token itself, hardly any text has a subset under all four models."""
    return model.classifier.scorer(replacement_vector(model, "auto", 40, pairs=False))


def measure(inputs, task, splits, seed):
    start = task.recipe.new_model(inputs.fine_tuning(MODEL.value), splits.train).model
    options = TrainingOptions(steps=STEPS.value, batch_size=32, learning_rate=2e-4, seed=seed)
    trainer = TaskTraining(task.for_model(start), start, splits.train, splits.validation.sample(200, 0), options)
    keys = jax.random.split(jax.random.key(seed), MEMBERS - 1)
    trials = [
        trainer.trial(RATE),
        trainer.trial(RATE, True),
        trainer.trial(),
        *(trainer.trial(key=key) for key in keys),
    ]
    tokens, words, *plain = (neutral_scorer(start.retrained(each.params)) for each in trainer.fit(trials, ""))
    scorers = {"plain": plain[0], "tokens masked": tokens, "whole words masked": words}
    test = encode_rows(task, start, splits.test)
    scorers["ensemble"] = jax.tree_util.Partial(together, plain)
    sizes = subset_sizes(scorers, test)
    for name, score in scorers.items():
        answers = masked_probabilities(score, test, jax.random.key(0), 0).argmax(axis=1)
        accuracy = 100 * float((answers == test.labels).mean())
        yield {"seed": seed, "model": name, "accuracy": accuracy, "sizes": sizes[name]}


def subset_sizes(scorers, test):
    """The words in each model's first subset, for the texts that have one under all models."""
    sizes = {name: [] for name in scorers}
    for rows in slices(np.random.default_rng(0).permutation(len(test)), TEXTS_AT_ONCE):
        found = {}
        for name, score in scorers.items():
            searched = tj.search_subsets(score, test.take(rows), THRESHOLD) if len(rows) else []
            found[name] = {row: text.subsets for row, text in zip(rows, searched, strict=True)}
            rows = np.array([row for row in rows if found[name][row]], int)
        for name in scorers:
            sizes[name] += [len(found[name][row][0].positions) for row in rows]
        print(f"{len(sizes['plain'])} texts have a subset under every model.", flush=True)
        if len(sizes["plain"]) >= TEXTS.value:
            break
    return sizes


def main(_):
    out = Path(OUT.value)
    inputs = Inputs(TrainConfig(data=DATA.value, max_length=48))
    rows = list(map(json.loads, out.read_text().splitlines())) if out.exists() else []
    task, data = inputs.task_and_data()
    splits = inputs.splitter(task).split(data)
    for seed in sorted(set(range(SEEDS.value)) - {row["seed"] for row in rows}):
        rows += list(measure(inputs, task, splits, seed))
        out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    plain = {row["seed"]: np.array(row["sizes"]) for row in rows if row["model"] == "plain"}
    for row in rows:
        sizes = np.array(row.pop("sizes"))
        more = sizes - plain[row["seed"]]
        margin = 1.96 * more.std(ddof=1) / len(more) ** 0.5
        row |= {"texts": len(sizes), "words": sizes.mean(), "more_than_plain": more.mean(), "margin": margin}
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    app.run(main)
