"""Code search with DeepCS, at the size of its released code.

trader-jax study --config=configs/study/deepcs.py:quick --workdir=runs/deepcs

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
        system="deepcs",
        published=True,
        language="python",
        field="query",
        dim=512,
        hidden=256,
        batch_size=64,
        learning_rate=5e-4,
    )
    quick = dataclasses.replace(
        paper,
        published=False,
        dim=64,
        hidden=32,
        vocabulary=4000,
        max_length=24,
        steps=400,
        learning_rate=5e-3,
        ensemble=2,
    )
    cpu = dataclasses.replace(
        paper,
        published=False,
        dim=256,
        hidden=128,
        max_length=30,
        batch_size=128,
        steps=300,
        learning_rate=3e-3,
        mask_rates=(0.8,),
        by_word=False,
        ensemble=1,
    )
    return {"": paper, "cpu": cpu, "quick": quick}[variant]
