"""`audit`: whether a model is right for the wrong reasons."""

import functools

from trader_jax.audits import pipeline
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.audit import ProbeOptions
from trader_jax.config.commands import AuditConfig


def audit(job: Job[AuditConfig]) -> Result:
    task, data, model, other = job.load()
    options = job.options(ProbeOptions)
    work = functools.partial(pipeline.audit, task, model, data, job.splitter(task), options, other, job.progress)
    return job.run(work, [data], models={"model": model, "other_model": other}, tables=[pipeline.SUBSETS_FILE])
