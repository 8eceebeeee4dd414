"""Code search with CodeBERT. In its place `cpu` takes MiniLM, and `quick` a two-layer BERT with query and code apart.

trader-jax study --config=configs/study/codebert.py:quick --workdir=runs/codebert

`quick` takes a few minutes on a CPU, and `cpu` up to half an hour. Without a variant it is the paper's scale. All read
TRADER_DATA unless --data is given. Scores are in docs/papers.md.
"""

import dataclasses
import os
from pathlib import Path

from trader_jax.config import StudyConfig


def get_config(variant: str) -> StudyConfig:
    root = os.environ.get("TRADER_DATA")
    paper = StudyConfig(
        data=str(Path(root) / "codesearchnet_python") if root else "",
        system="codebert_pair",
        field="query",
        model="microsoft/codebert-base",
        max_length=256,
        batch_size=32,
        learning_rate=2e-5,
        pretraining_steps=10_000,
    )
    quick = dataclasses.replace(
        paper,
        system="codebert",
        model="google/bert_uncased_L-2_H-128_A-2",
        max_length=48,
        steps=60,
        learning_rate=5e-4,
        max_train=1000,
        max_test=300,
        ensemble=2,
        pretraining_steps=0,
    )
    cpu = dataclasses.replace(
        paper,
        model="cross-encoder/ms-marco-MiniLM-L6-v2",
        max_length=40,
        batch_size=16,
        steps=100,
        learning_rate=5e-5,
        mask_rates=(0.8,),
        max_train=1600,
        max_test=200,
        pretraining_steps=0,
        by_word=False,
        ensemble=1,
    )
    return {"": paper, "cpu": cpu, "quick": quick}[variant]
