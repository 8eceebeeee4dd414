"""`diagnose`: trace divergence analysis of a model, on rows that it was not trained on."""

from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.commands import DiagnoseConfig
from trader_jax.config.repair import DiagnosisOptions
from trader_jax.diagnosis import pipeline
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.training.results import CommandOutput


def run_diagnose(job: Job[DiagnoseConfig]) -> Result:
    task, data, model, _ = job.load()
    assert model is not None, "--model is required."
    splitter = job.splitter(task)
    options = job.options(DiagnosisOptions)

    def work(checkpointer: Checkpointer) -> CommandOutput:
        if task.custom_diagnosis:
            return task.custom_diagnosis(model.require_network(), data, splitter, options)
        return pipeline.diagnose(classifying(task, "diagnose"), model, data, splitter, options, job.progress)

    return job.run(work, [data], models={"model": model})
