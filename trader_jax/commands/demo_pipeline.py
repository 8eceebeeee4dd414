"""`demo`: a shortcut is planted in real reviews, and then found, repaired and audited as a user's would be."""

import dataclasses

import numpy as np

from trader_jax.audits.pipeline import Audit, audit
from trader_jax.audits.subsets import SubsetSummary
from trader_jax.checks.pipeline import Checked, check
from trader_jax.config.audit import ProbeOptions
from trader_jax.config.base import select
from trader_jax.config.check import GateOptions
from trader_jax.config.repair import MethodOptions
from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splitter
from trader_jax.models.building import ModelSpec
from trader_jax.repairs.pipeline import Repaired, repair
from trader_jax.repairs.teaching import Teaching
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.progress import Progress, within
from trader_jax.serial import FLAT
from trader_jax.training.pipeline import train
from trader_jax.training.results import CommandOutput
from trader_jax.training.tasks.classes import Classes

STEPS, AUDITED = 1000, 300


@dataclasses.dataclass(frozen=True)
class Planted:
    """A `word` ends this share of the training texts of one class, and that share of all the held-out texts."""

    word: str = "sponsored"
    label: str = "negative"
    training_share: float = 0.9
    held_out_share: float = 0.5

    def share_of_subsets(self, summary: SubsetSummary) -> float:
        return sum(entry.count for entry in summary.words if entry.word == self.word) / max(summary.count, 1)


@dataclasses.dataclass(frozen=True)
class Demo:
    """The check of the faulty model, its repair, and an audit of the repaired one with the faulty one as `other`."""

    repair: Repaired = dataclasses.field(metadata=FLAT)
    audit: Audit
    check: Checked
    planted: Planted


def with_shortcut(data: Dataset, splitter: Splitter, planted: Planted) -> Dataset:
    splits, random = splitter.split(data), np.random.default_rng(splitter.seed)
    rows = []
    for split in ("train", "validation", "test"):
        part = getattr(splits, split)
        for text, label in zip(part.texts, part.labels, strict=True):
            share = planted.training_share * (label == planted.label) if split == "train" else planted.held_out_share
            rows.append((f"{text} {planted.word}" if random.random() < share else text, label, split))
    texts, labels, names = zip(*rows, strict=True)
    return Dataset.of(texts, labels, splits=names, reading=data.reading)


def demo(
    reviews: Dataset,
    model_spec: ModelSpec,
    options: MethodOptions,
    teaching: Teaching,
    progress: Progress,
    checkpointer: Checkpointer,
) -> CommandOutput[Demo]:
    """No step is told what was planted."""
    task, splitter, planted = Classes(), Splitter(options.seed), Planted()
    data, options = (
        with_shortcut(reviews, splitter, planted),
        dataclasses.replace(options, steps=options.steps or STEPS),
    )
    training = select(options, TrainingOptions), select(options, RobustnessOptions), select(options, SampleOptions)
    faulty = train(task, data, splitter.split(data), model_spec, *training, within(progress, "1/4"), checkpointer).model
    assert faulty
    task, splits = task.of(faulty), splitter.split(data, faulty.record)
    checked = check(task, faulty, data, splitter, GateOptions(), progress=within(progress, "2/4"))
    repaired = repair(task, faulty, data, splits, "auto", options, (), within(progress, "3/4"), checkpointer, teaching)
    assert repaired.model
    probing = select(options, ProbeOptions, limit=AUDITED, threshold=0.8)
    audited = audit(task, repaired.model, data, splitter, probing, faulty, within(progress, "4/4"), checkpointer)
    findings = Demo(repaired.findings, audited.findings, checked.findings, planted)
    return CommandOutput(findings, repaired.model, {**checked.tables, **audited.tables}, repaired.teacher)
