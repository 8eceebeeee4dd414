"""`diagnose`: trace divergence analysis of a model, on rows that it was not trained on."""

from trader_jax.api import diagnose as pipeline
from trader_jax.api.results import Finished
from trader_jax.config.repair import DiagnoseConfig, DiagnosisOptions
from trader_jax.jobs.inputs import classifying
from trader_jax.jobs.job import Job
from trader_jax.jobs.result import Result
from trader_jax.papers.overinterpretation.decoder_repair import diagnose_summarizer
from trader_jax.training.memory import Memory


def diagnose(job: Job[DiagnoseConfig]) -> Result:
    task, data, model, _ = job.load()
    splitter, options = job.splitter(task), job.options(DiagnosisOptions)

    def work(memory: Memory) -> Finished:
        if model.task_name == "codenn":
            return diagnose_summarizer(task, model, data, splitter, options)
        return pipeline.diagnose(classifying(task, "diagnose"), model, data, splitter, options, job.progress)

    return job.run(work, [data], models={"model": model})
