"""Summarizing C# with CODE-NN. For SQL, add --data=$TRADER_DATA/codenn_sql.

trader-jax study --config=configs/study/codenn.py:quick --workdir=runs/codenn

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
        data=str(Path(root) / "codenn_csharp") if root else "",
        system="codenn",
        published=True,
        dim=400,
        vocabulary=20_000,
        max_length=100,
        batch_size=100,
        beam=10,
        threshold=0.8,
    )
    quick = dataclasses.replace(
        paper,
        published=False,
        dim=64,
        vocabulary=2000,
        max_length=48,
        batch_size=32,
        steps=900,
        learning_rate=1e-2,
        beam=1,
        max_train=8000,
        max_test=800,
        ensemble=2,
    )
    cpu = dataclasses.replace(
        paper,
        published=False,
        dim=64,
        vocabulary=3000,
        max_length=40,
        summary_length=18,
        batch_size=32,
        steps=1500,
        learning_rate=7e-3,
        beam=4,
        by_word=False,
        ensemble=1,
    )
    return {"": paper, "cpu": cpu, "quick": quick}[variant]
