"""`predict`: a table with one row for each input row."""

from trader_jax.commands.inputs import applied_to
from trader_jax.commands.job import Job
from trader_jax.commands.predict_pipeline import describe_predictions, prediction_table
from trader_jax.commands.result import Result
from trader_jax.commands.tasks import task_of
from trader_jax.config.commands import PredictConfig
from trader_jax.config.data import ColumnOptions
from trader_jax.data.labelling import unlabelled_dataset
from trader_jax.storage.tables import check_format, write_table
from trader_jax.storage.workdir import check_output
from trader_jax.training.results import CommandOutput


def predict(job: Job[PredictConfig]) -> Result:
    config = job.config
    out = check_output(config.out, config.data, config.model) if config.out else None
    if out:
        check_format(out)
    model = job.model()
    task = task_of(model)
    source, advance = job.source(task), job.progress("Predicting", 1)
    columns = job.options(ColumnOptions)
    if not task.benchmark:
        model = applied_to(model, source, unlabelled_dataset(source, columns))
    predictions = task.predict(model, source, columns, config.beam)
    table = prediction_table(predictions, config.keep_columns.split(",") if config.keep_columns else ())
    if out:
        write_table(out, table.columns)
    advance(1)
    content = job.content(CommandOutput(describe_predictions(model, predictions, config.out)))
    return Result(content, model, {"predictions.csv": table})
