"""`audit`: whether a model is right for the wrong reasons."""

import functools

from trader_jax.api import audit as pipeline
from trader_jax.config.audit import AuditConfig, ProbeOptions
from trader_jax.jobs.job import Job
from trader_jax.jobs.result import Result


def audit(job: Job[AuditConfig]) -> Result:
    task, data, model, other = job.load()
    options = job.options(ProbeOptions)
    work = functools.partial(pipeline.audit, task, model, data, job.splitter(task), options, other, job.progress)
    return job.run(work, [data], models={"model": model, "other_model": other}, tables=[pipeline.SUBSETS_FILE])
