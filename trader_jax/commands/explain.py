"""`explain`: why a model gave its answer, for one text or a table."""

from trader_jax.audits import explain as pipeline
from trader_jax.commands.inputs import applied_to, classifying
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.commands.tasks import task_of
from trader_jax.config.audit import ExplainOptions
from trader_jax.config.commands import ExplainConfig
from trader_jax.config.data import ColumnOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.labelling import unlabelled_dataset
from trader_jax.data.table import Source
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError


def explain(job: Job[ExplainConfig]) -> Result:
    config = job.config
    if config.text is None and (job.given("data") is None or config.text_pair is not None):
        raise UserError("Give the text to explain as --text, or a table of texts as --data.")
    model = job.model()
    task = classifying(task_of(model), "explain")
    splits = []
    if job.given("data") is not None:
        source = job.source(task)
        splits = _splits(source, job.options(ColumnOptions))
        model = applied_to(model, source, splits[-1])
    if config.text is not None:
        text = config.text if config.text_pair is None else config.text + PAIR_MARK + config.text_pair
        splits.append(Dataset.of([text]))
        model = model.confirmed([text])
    # The last split is the one to explain, and the first of several holds the training rows.
    data, training = splits[-1], splits[0] if len(splits) > 1 else None
    options = job.options(ExplainOptions)
    return job.run(
        lambda _: pipeline.explain(model, data, options, training, job.progress), splits, models={"model": model}
    )


def _splits(source: Source, columns: ColumnOptions) -> list[Dataset]:
    """The training rows, if they came as a split of their own or without one, and the last of the other splits."""
    names = list(source.tables)
    notes = (*source.notes, *[f"Of the data's splits, the {names[-1]} split is explained."] * (len(names) > 1))
    wanted = [name for name in names if name not in ("validation", "test") or name == names[-1]]
    return [unlabelled_dataset(Source({name: source.tables[name]}, notes), columns) for name in wanted]
