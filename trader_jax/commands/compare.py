"""`compare`: methods by folds by seeds. Run again with more methods or seeds, it does only what is missing."""

from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.commands.teacher import encoder_fingerprint
from trader_jax.config.commands import CompareConfig
from trader_jax.config.repair import MethodOptions
from trader_jax.repairs import compare as pipeline
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.training.results import CommandOutput


def run_compare(job: Job[CompareConfig]) -> Result:
    config = job.config
    task, data, model, _ = job.load()
    teaching, unlabelled = job.teaching(config.methods)
    fixed = bool(model or config.test_data or config.validation_data)
    if fixed and config.folds > 1:
        data = data.with_notes("A given model or held-out file fixes the splits, so there is one fold.")

    def work(checkpointer: Checkpointer) -> CommandOutput:
        return pipeline.compare(
            classifying(task, "compare"),
            model or job.model_spec(),
            data,
            job.splitter(task),
            config.methods,
            job.options(MethodOptions),
            folds=1 if fixed else config.folds,
            seeds=config.seeds,
            teaching=teaching,
            progress=job.progress,
            checkpointer=checkpointer,
        )

    # Methods may be added later, and only `auto` opens the encoder.
    details = {"encoder": encoder_fingerprint(teaching.encoder)} if "auto" in config.methods else {}
    return job.run(work, [data, *unlabelled], models={"model": model}, free=("methods", "seeds"), details=details)
