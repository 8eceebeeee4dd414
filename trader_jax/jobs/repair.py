"""`repair`: a given model, or an RNN that is trained first."""

import functools

from trader_jax.api import repair as pipeline
from trader_jax.api.preparation import trainable
from trader_jax.api.results import Finished
from trader_jax.config.repair import MethodOptions, RepairConfig
from trader_jax.errors import UserError
from trader_jax.jobs.inputs import classifying
from trader_jax.jobs.job import Job
from trader_jax.jobs.result import Result
from trader_jax.papers.overinterpretation.decoder_repair import repair_summarizer
from trader_jax.training.memory import Memory


def repair(job: Job[RepairConfig]) -> Result:
    config, options = job.config, job.options(MethodOptions)
    task, data, given, _ = job.load()
    model = given and trainable(given)
    teaching, unlabelled = job.teaching([config.method])

    def work(memory: Memory) -> Finished:
        split = functools.partial(job.splitter(task).split, data, model.record if model else None)
        if model and model.task_name == "codenn":
            if config.method not in ("auto", "trader") or config.ignore_words or teaching:
                raise UserError("CODE-NN is repaired with --method=trader, and without --ignore_words or a teacher.")
            return repair_summarizer(task, model, data, split(), options, job.progress, memory)
        labelling, start = classifying(task, "repair"), model or job.materials()
        return pipeline.repair(
            labelling, start, data, split(), config.method, options, config.ignore_words, job.progress, memory, teaching
        )

    return job.run(
        work, [data, *unlabelled], models={"model": model}, makes_model=True, makes_teacher=bool(teaching.encoder)
    )
