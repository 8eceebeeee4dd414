"""GLUE's eight tasks with BERT. --model=openai-community/openai-gpt or xlnet/xlnet-base-cased gives the other two.

trader-jax study --config=configs/study/glue.py:quick --workdir=runs/glue

`quick` takes a few minutes on a CPU. `pretraining` pre-trains a two-layer BERT at each rate, for 3 tasks. `cpu` runs
the two tasks on single sentences with a six-layer encoder, `cpu_pairs` the other six, and `cpu_base` the first two with
BERT-base. Without a variant it is the paper's scale. All read TRADER_DATA unless --data is given. Scores are in
docs/papers.md.
"""

import dataclasses
import os

from trader_jax.config import GLUE, StudyConfig


def get_config(variant: str) -> StudyConfig:
    root = os.environ.get("TRADER_DATA")
    paper = StudyConfig(
        data=root or "",
        glue=GLUE,
        model="google-bert/bert-base-uncased",
        max_length=128,
        batch_size=32,
        pretraining_steps=10_000,
    )
    quick = dataclasses.replace(
        paper,
        glue=("sst2", "stsb"),
        model="google/bert_uncased_L-2_H-128_A-2",
        max_length=40,
        steps=100,
        learning_rate=5e-4,
        max_train=2000,
        max_test=400,
        threshold=0.7,
        ensemble=2,
        pretraining_steps=0,
    )
    pretraining = dataclasses.replace(
        quick,
        glue=("sst2", "stsb", "qqp"),
        max_length=64,
        steps=200,
        learning_rate=3e-4,
        max_train=5000,
        max_test=872,
        pretraining_steps=200,
        by_word=False,
        subsets=False,
        ensemble=1,
    )
    # Single sentences are short, so they can have more rows and steps. CoLA is not learned with fewer.
    cpu = dataclasses.replace(
        paper,
        glue=GLUE[:2],
        model="sentence-transformers/all-MiniLM-L6-v2",
        max_length=96,
        steps=250,
        learning_rate=2e-4,
        max_train=6000,
        threshold=0.7,
        pretraining_steps=0,
        by_word=False,
        ensemble=1,
    )
    # That encoder was trained on MNLI and on Quora's duplicates. This one has only seen MS MARCO.
    cpu_pairs = dataclasses.replace(
        cpu,
        glue=GLUE[2:],
        model="cross-encoder/ms-marco-MiniLM-L6-v2",
        batch_size=16,
        steps=100,
        learning_rate=1e-4,
        max_train=1600,
        max_test=400,
    )
    cpu_base = dataclasses.replace(
        cpu,
        model=paper.model,
        batch_size=16,
        steps=100,
        learning_rate=5e-5,
        max_train=1600,
        max_test=400,
        subsets=False,
    )
    on_a_cpu = {"quick": quick, "pretraining": pretraining, "cpu": cpu, "cpu_pairs": cpu_pairs, "cpu_base": cpu_base}
    return ({"": paper} | on_a_cpu)[variant]
