"""`audit`: whether a model is right for the wrong reasons."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from trader_jax.api import audit as pipeline
from trader_jax.config.audit import AuditConfig, ProbeOptions
from trader_jax.errors import UserError, quoted
from trader_jax.jobs.job import Job
from trader_jax.jobs.result import Result
from trader_jax.models.model import Model


def audit(job: Job[AuditConfig]) -> Result:
    model, other = renamed(job.model(), job.config.labels), job.optional_model("other_model")
    task, data = job.task_and_data(model)
    options = job.options(ProbeOptions)
    work = functools.partial(pipeline.audit, task, model, data, job.splitter(task), options, other, job.progress)
    return job.run(work, [data], models={"model": model, "other_model": other}, tables=[pipeline.SUBSETS_FILE])


def renamed(model: Any, labels: Sequence[str]) -> Model:
    """The model under the user's names for its classes, if there are any."""
    if labels and len(set(labels)) != len(model.labels):
        raise UserError(f"--labels needs {len(model.labels)} different names, for {quoted(model.labels)}.")
    return dataclasses.replace(model, labels=tuple(labels)) if labels else model
