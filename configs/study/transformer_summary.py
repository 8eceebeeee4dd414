"""Summarizing Java with Ahmad et al.'s Transformer.

trader-jax study --config=configs/study/transformer_summary.py:quick --workdir=runs/transformer_summary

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
        data=str(Path(root) / "tlcodesum_java") if root else "",
        system="transformer_summary",
        published=True,
        dim=512,
        hidden=2048,
        layers=6,
        vocabulary=50_000,
        max_length=150,
        batch_size=32,
        learning_rate=2e-4,
        beam=4,
        threshold=0.8,
    )
    quick = dataclasses.replace(
        paper,
        published=False,
        dim=64,
        hidden=128,
        layers=1,
        vocabulary=2000,
        max_length=40,
        steps=400,
        learning_rate=5e-3,
        beam=1,
        max_train=4000,
        max_test=400,
        ensemble=2,
    )
    cpu = dataclasses.replace(
        paper,
        published=False,
        dim=96,
        hidden=192,
        layers=1,
        vocabulary=3000,
        max_length=24,
        summary_length=24,
        min_summary=8,
        steps=2400,
        learning_rate=4e-3,
        mask_rates=(0.8,),
        by_word=False,
        ensemble=1,
    )
    return {"": paper, "cpu": cpu, "quick": quick}[variant]
