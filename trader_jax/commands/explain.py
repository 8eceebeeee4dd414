"""`explain`: why a model gave its answer, for one text or a table."""

import os
import re
from collections.abc import Sequence

from trader_jax.audits import explain as pipeline
from trader_jax.audits.replies import require_new_texts
from trader_jax.commands.inputs import applied_to, classifying
from trader_jax.commands.job import Job, execute
from trader_jax.commands.keywords import DataLike, ModelLike, PathLike, suggests_keywords
from trader_jax.commands.result import Result
from trader_jax.config.audit import ExplainOptions
from trader_jax.config.base import from_keywords
from trader_jax.config.commands import ExplainConfig
from trader_jax.config.data import ColumnOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.labelling import unlabelled_dataset
from trader_jax.data.table import SplitTables
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.training.results import CommandOutput
from trader_jax.training.tasks.task import task_of

_TABLE_NAME = re.compile(r"hf:\S+|\S+\.(csv|tsv|txt|jsonl?|parquet|xlsx|gz|zip)")


@suggests_keywords
def explain(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    encoding: str = "utf-8",
    data_format: str | None = None,
    column_separator: str | None = None,
    header_row: int | None = None,
    parts: str | None = None,
    text_column: str | int | None = None,
    pair_column: str | int | None = None,
    label_column: str | int | None = None,
    label_separator: str | None = None,
    group_column: str | int | None = None,
    limit: int = 100,
    budget: int | None = None,
    label: str | None = None,
    neighbours: int = 3,
    text: str | None = None,
    text_pair: str | None = None,
    validation_data: DataLike = None,
    test_data: DataLike = None,
    labels: Sequence[str] | str = (),
    workdir: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Shows why a model gave its answers: each word's weight, the words that suffice, and those that flip an answer.

    Every other keyword is a flag of `trader-jax explain`, whose `--help` describes it.

    Args:
        model: A wrapped model, an earlier result, a folder or a hub name.
        data: A list of texts, or a table with or without labels. A lone string is one text, unless it names a file.

    Returns:
        A `Result` whose `explanations` each have the `text`, the `prediction`, the `words`, a `subset` and a `flip`.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], ["neg", "pos"])
        >>> (explanation,) = tj.explain(model, "a good film")["explanations"]
        >>> explanation["prediction"], explanation["flip"], round(explanation["words"][1]["weight"], 2)
        ('pos', ['good'], 3.58)
    """
    keywords = dict(locals())
    if text is None and _is_a_text(data):
        keywords |= {"text": data, "data": None}
    return execute("explain", run_explain, from_keywords(ExplainConfig, keywords, "explain"))


def run_explain(job: Job[ExplainConfig]) -> Result:
    config = job.config
    if config.text is None and (job.given("data") is None or config.text_pair is not None):
        raise UserError("Give the text to explain as --text, or a table of texts as --data.")
    model = job.model()
    require_new_texts(model, "explain")
    task = classifying(task_of(model), "explain")
    splits = []
    if job.given("data") is not None:
        source = job.source(task)
        splits = _training_and_last_split(source, job.options(ColumnOptions))
        model = applied_to(model, source, splits[-1])
    if config.text is not None:
        text = config.text if config.text_pair is None else config.text + PAIR_MARK + config.text_pair
        splits.append(Dataset.of([text]))
        model = model.confirmed([text])
    # The last split is the one to explain, and the first of several holds the training rows.
    training = splits[0] if len(splits) > 1 else None

    def work(checkpointer: Checkpointer) -> CommandOutput:
        return pipeline.explain(model, splits[-1], job.options(ExplainOptions), training, job.progress)

    return job.run(work, splits, models={"model": model}, asks_again=config.budget is None)


def _is_a_text(data: DataLike) -> bool:
    """Whether `data` is one text, rather than the name of a table."""
    # Unlike `Path.exists`, this takes a text that is too long for a file's name.
    return isinstance(data, str) and not (_TABLE_NAME.fullmatch(data) or os.path.exists(data))  # noqa: PTH110


def _training_and_last_split(source: SplitTables, columns: ColumnOptions) -> list[Dataset]:
    """The training rows, if they came as a split of their own or without one, and the last of the other splits."""
    names = list(source.tables)
    notes = source.notes
    if len(names) > 1:
        notes += (f"Of the data's splits, the {names[-1]} split is explained.",)
    wanted = [name for name in names if name not in ("validation", "test") or name == names[-1]]
    return [unlabelled_dataset(SplitTables({name: source.tables[name]}, notes), columns) for name in wanted]
