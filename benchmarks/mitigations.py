"""The overinterpretation paper's two mitigations, whole-word masking and ensembles, on SST-2 under several seeds.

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
from trader_jax.probes.masking import masked_probabilities
from trader_jax.probes.replacement import replacement_vector
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.task import encode_rows

DATA = flags.DEFINE_string("data", None, "SST-2, or another table of texts and classes.", required=True)
OUT = flags.DEFINE_string("out", None, "The file that keeps each seed's results.", required=True)
MODEL = flags.DEFINE_string("model", "google/bert_uncased_L-2_H-128_A-2", "An encoder that splits words into pieces.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Seeds.")
STEPS = flags.DEFINE_integer("steps", 300, "Steps for each model.")
TEXTS = flags.DEFINE_integer("texts", 80, "Test texts to search for subsets.")
RATE = 0.4
MEMBERS = 3
THRESHOLD = 0.8


def together(scorers, ids, lengths, keep):
    return jnp.log(sum(jax.nn.softmax(score(ids, lengths, keep)) for score in scorers) / len(scorers))


def neutral_scorer(model):
    """As in an audit. With the mask token itself, hardly any text has a subset under all four models."""
    return model.classifier.scorer(replacement_vector(model, "auto", 40, pairs=False))


def measure(inputs, task, splits, seed):
    start = task.recipe.new_model(inputs.fine_tuning(MODEL.value), splits.train).model
    options = TrainingOptions(steps=STEPS.value, batch_size=32, learning_rate=3e-4, seed=seed)
    trainer = TaskTraining(task.for_model(start), start, splits.train, splits.validation.sample(500, 0), options)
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
    for name, score in (scorers | {"ensemble": jax.tree_util.Partial(together, plain)}).items():
        answers = masked_probabilities(score, test, jax.random.key(0), 0).argmax(axis=1)
        searched = tj.search_subsets(score, test.at_most(TEXTS.value), THRESHOLD)
        sizes = [len(text.subsets[0].positions) if text.subsets else None for text in searched]
        yield {"seed": seed, "model": name, "accuracy": 100 * float((answers == test.labels).mean()), "sizes": sizes}


def main(_):
    out = Path(OUT.value)
    inputs = Inputs(TrainConfig(data=DATA.value, max_length=48))
    rows = list(map(json.loads, out.read_text().splitlines())) if out.exists() else []
    task, data = inputs.task_and_data()
    splits = inputs.splitter(task).split(data)
    for seed in sorted(set(range(SEEDS.value)) - {row["seed"] for row in rows}):
        rows += list(measure(inputs, task, splits, seed))
        out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    table = pd.DataFrame(rows)
    for _, own in table.groupby("seed"):
        sizes = np.array(own.sizes.tolist(), float)
        shared = ~np.isnan(sizes).any(axis=0)
        table.loc[own.index, "size"] = sizes[:, shared].mean(axis=1)
        table.loc[own.index, "texts"] = shared.sum()
    print("Sizes are in words, on the texts for which all four models of a seed have a subset.")
    print(table.pivot(index="model", columns="seed", values=["accuracy", "size", "texts"]).round(2).to_string())


if __name__ == "__main__":
    app.run(main)
