"""`study`: the overinterpretation paper's experiment, on one data set or on GLUE's tasks."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.audit import TaskOptions
from trader_jax.config.base import select
from trader_jax.config.training import SampleOptions, TrainingOptions
from trader_jax.data.dataset import Dataset
from trader_jax.errors import UserError
from trader_jax.models.convert.transformer import load_transformer
from trader_jax.papers.config import StudyConfig, VariantOptions
from trader_jax.papers.overinterpretation.findings import StudiedSet, from_json, study_findings
from trader_jax.papers.overinterpretation.study import study_set
from trader_jax.papers.overinterpretation.tasks.glue import GLUE_TASKS, GlueTask, glue_task
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.progress import within
from trader_jax.training.pipeline import examples_of
from trader_jax.training.results import CommandOutput
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.task import TASKS, Task, focus_on_field


def run_study(job: Job[StudyConfig]) -> Result:
    config = job.config
    system = job.config.system or "classifier"
    encoder = config.model or TASKS[system]().recipe.default_encoder
    if config.pretraining_steps and not encoder:
        raise UserError("--pretraining_steps continues a language model's pre-training, and needs --model.")
    tasks = {name: glue_task(name) for name in config.glue}
    tasks = tasks or {system: GlueTask() if system == "classifier" else TASKS[system]()}
    data = {name: (_glue_job(job, name) if config.glue else job).dataset(task) for name, task in tasks.items()}

    def work(checkpointer: Checkpointer) -> CommandOutput:
        sets = {}
        for name, task in tasks.items():
            is_new = checkpointer.get(f"studied-{name}") is None
            run = functools.partial(_study_set, job, name, task, data[name], encoder, checkpointer)
            sets[name] = from_json(StudiedSet, checkpointer.once(f"studied-{name}", run))
            if is_new:
                checkpointer.drop_arrays()
        return CommandOutput(study_findings(sets))

    return job.run(work, list(data.values()))


def _glue_job(job: Job[StudyConfig], name: str) -> Job[StudyConfig]:
    """`--data` is GLUE's name on the hub, or a folder that holds `glue_NAME` for each task."""
    root = job.config.data
    (text, pair, _) = GLUE_TASKS[name]
    data = f"{root}:{name}" if root.startswith("hf:") else str(Path(root) / f"glue_{name}")
    return dataclasses.replace(
        job, config=select(job.config, StudyConfig, data=data, text_column=text, pair_column=pair)
    )


def _study_set(
    job: Job[StudyConfig], name: str, task: Task, data: Dataset, encoder: str | None, checkpointer: Checkpointer
) -> dict[str, Any]:
    if data.multi_label:
        raise UserError("study takes one class for a text. For multi-label data, use train --mask_rate and audit.")
    splits = job.splitter(task).split(data)
    model = task.recipe.new_model(job.fine_tuning(encoder) if encoder else job.model_spec(), splits.train).model
    rows = examples_of(task, splits, job.options(SampleOptions))
    start = focus_on_field(task, model, job.config.field)
    training = job.options(TrainingOptions)
    progress = within(job.progress, name)
    trainer = TaskTraining(task.for_model(model), start, rows.train, rows.validation, training, progress, checkpointer)
    language_model = functools.partial(load_transformer, str(encoder).removeprefix("hf:"), language=True)
    variants = job.options(VariantOptions)
    options = job.options(TaskOptions)
    return dataclasses.asdict(study_set(name, data, rows, trainer, variants, options, language_model))
