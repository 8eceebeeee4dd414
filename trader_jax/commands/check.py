"""`check`: why a model is wrong. Without a model, one is trained first."""

from trader_jax.checks import pipeline
from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.check import GateOptions
from trader_jax.config.commands import CheckConfig
from trader_jax.config.repair import LINEAR_TEACHER
from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.models.convert.transformer import load_encoder
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.devices import has_fast_bfloat16
from trader_jax.storage.opening import check_reachable
from trader_jax.training.pipeline import train
from trader_jax.training.results import CommandOutput


def check(job: Job[CheckConfig]) -> Result:
    config = job.config
    task, data, given, other = job.load()
    labelling, splitter = classifying(task, "check"), job.splitter(task)
    splits = None if given else splitter.split(data)

    def work(checkpointer: Checkpointer) -> CommandOutput:
        model, teacher = given, None if config.teacher == LINEAR_TEACHER else config.teacher
        if teacher:
            check_reachable(teacher)
        encoder = load_encoder(teacher, has_fast_bfloat16()) if teacher else None
        if splits:
            options = job.options(TrainingOptions), job.options(RobustnessOptions), job.options(SampleOptions)
            model = train(task, data, splits, job.model_spec(), *options, job.progress, checkpointer).model
        assert model is not None
        gates = job.options(GateOptions)
        return pipeline.check(
            labelling, model, data, splitter, gates, other=other, teacher=encoder, progress=job.progress
        )

    tables = [pipeline.ERRORS_FILE, pipeline.LABELS_FILE]
    return job.run(work, [data], models={"model": given, "other_model": other}, makes_model=not given, tables=tables)
