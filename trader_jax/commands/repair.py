"""`repair`: a given model, or an RNN that is trained first."""

import functools

from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.commands import RepairConfig
from trader_jax.config.repair import MethodOptions
from trader_jax.errors import UserError
from trader_jax.papers.overinterpretation.decoder_repair import repair_summarizer
from trader_jax.repairs import pipeline
from trader_jax.repairs.preparation import trainable
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.training.results import CommandOutput


def repair(job: Job[RepairConfig]) -> Result:
    config, options = job.config, job.options(MethodOptions)
    task, data, given, _ = job.load()
    model = given and trainable(given)
    teaching, unlabelled = job.teaching([config.method])

    def work(checkpointer: Checkpointer) -> CommandOutput:
        split = functools.partial(job.splitter(task).split, data, model.record if model else None)
        if model and model.task_name == "codenn":
            if config.method not in ("auto", "trader") or config.ignore_words or teaching:
                raise UserError("CODE-NN is repaired with --method=trader, and without --ignore_words or a teacher.")
            return repair_summarizer(task, model, data, split(), options, job.progress, checkpointer)
        labelling, start = classifying(task, "repair"), model or job.model_spec()
        return pipeline.repair(
            labelling,
            start,
            data,
            split(),
            config.method,
            options,
            config.ignore_words,
            job.progress,
            checkpointer,
            teaching,
        )

    return job.run(
        work, [data, *unlabelled], models={"model": model}, makes_model=True, makes_teacher=bool(teaching.encoder)
    )
