"""`train`: an RNN, a fine-tuned transformer, or one of the study's systems."""

import functools

from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.commands import TrainConfig
from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.errors import UserError
from trader_jax.papers.overinterpretation.search import USUAL_ENCODERS
from trader_jax.repairs.preparation import trainable
from trader_jax.training import pipeline


def train(job: Job[TrainConfig]) -> Result:
    config = job.config
    if job.names_encoder():
        model = None
        task, data = job.task_and_data(config.system)
    else:
        task, data, model, _ = job.load(config.system)
    if not task.benchmark and (config.field or config.max_train or config.max_test):
        raise UserError("--field, --max_train and --max_test go with --system.")
    start = trainable(model) if model else config.model or USUAL_ENCODERS.get(config.system or "")
    work = functools.partial(
        pipeline.train,
        task,
        data,
        job.splitter(task).split(data, model.record if model else None),
        job.fine_tuning(start) if start else job.model_spec(),
        job.options(TrainingOptions),
        job.options(RobustnessOptions),
        job.options(SampleOptions),
        job.progress,
    )
    return job.run(work, [data], models={"model": model}, makes_model=True)
