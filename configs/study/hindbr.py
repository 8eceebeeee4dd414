"""Duplicate bug reports with HINDBR. For Hadoop's, add --data=$TRADER_DATA/bugs_hadoop.

trader-jax study --config=configs/study/hindbr.py:quick --workdir=runs/hindbr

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
        system="hindbr",
        published=True,
        field="description",
        dim=100,
        hidden=100,
        max_length=500,
        batch_size=128,
    )
    quick = dataclasses.replace(
        paper,
        published=False,
        dim=64,
        hidden=24,
        vocabulary=3000,
        max_length=32,
        batch_size=32,
        steps=300,
        learning_rate=3e-3,
        max_train=5000,
        threshold=0.7,
        ensemble=2,
    )
    cpu = dataclasses.replace(
        paper,
        dim=128,
        hidden=96,
        max_length=24,
        batch_size=32,
        steps=500,
        learning_rate=1e-2,
        max_train=8000,
        threshold=0.7,
        by_word=False,
        ensemble=1,
    )
    return {"": paper, "cpu": cpu, "quick": quick}[variant]
