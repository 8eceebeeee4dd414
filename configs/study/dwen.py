"""Duplicate bug reports with DWEN. For Hadoop's, add --data=$TRADER_DATA/bugs_hadoop.

trader-jax study --config=configs/study/dwen.py:quick --workdir=runs/dwen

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
        data=str(Path(root) / "bugs_openoffice") if root else "",
        system="dwen",
        published=True,
        field="description",
        dim=300,
        hidden=300,
        max_length=500,
        batch_size=128,
    )
    quick = dataclasses.replace(
        paper,
        published=False,
        dim=64,
        hidden=64,
        vocabulary=4000,
        max_length=96,
        batch_size=32,
        steps=600,
        learning_rate=3e-3,
        max_train=10_000,
    )
    cpu = dataclasses.replace(
        paper,
        published=False,
        hidden=64,
        max_length=96,
        batch_size=64,
        steps=200,
        learning_rate=3e-3,
        max_train=12_000,
        by_word=False,
        ensemble=1,
    )
    return {"": paper, "cpu": cpu, "quick": quick}[variant]
