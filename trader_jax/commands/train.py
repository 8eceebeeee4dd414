"""`train`: an RNN, a fine-tuned transformer, or one of the study's systems."""

import functools

from trader_jax.commands.job import Job, execute
from trader_jax.commands.keywords import DataLike, ModelLike, PathLike, suggests_keywords
from trader_jax.commands.result import Result
from trader_jax.config.base import from_keywords
from trader_jax.config.commands import TrainConfig
from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.errors import UserError
from trader_jax.training import pipeline


@suggests_keywords
def train(
    data: DataLike = None,
    *,
    validation_data: DataLike = None,
    test_data: DataLike = None,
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
    allow_seen: bool = False,
    vectors: PathLike | None = None,
    cell: str = "lstm",
    hidden: int = 64,
    layers: int = 1,
    bidirectional: bool = False,
    pooling: str = "last",
    max_length: int = 256,
    steps: int | None = None,
    batch_size: int = 24,
    learning_rate: float | None = None,
    ensemble: int = 1,
    mask_rate: float = 0.0,
    whole_words: bool = False,
    system: str | None = None,
    dim: int = 128,
    vocabulary: int = 10000,
    summary_length: int | None = None,
    min_summary: int = 0,
    published: bool = False,
    language: str | None = None,
    beam: int = 1,
    field: str | None = None,
    max_train: int | None = None,
    max_test: int | None = None,
    model: ModelLike = None,
    corrections: DataLike = None,
    workdir: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Trains a classifier: an RNN, or with `model` a fine-tuned transformer.

    Every other keyword is a flag of `trader-jax train`, whose `--help` describes it.

    Args:
        data: Labelled texts, as a DataFrame, a `datasets` object, a dict of columns or a path.

    Returns:
        A `Result` with the scores on the test split, and the new model as `.model`.

    Example:
        >>> import trader_jax as tj
        >>> texts = [f"{word} film number {number}" for number in range(40) for word in ("good", "dull")]
        >>> trained = tj.train({"text": texts, "label": ["pos", "neg"] * 40}, hidden=8, steps=200, learning_rate=0.01)
        >>> trained["test"]["accuracy"], trained.model.probabilities("good film").shape
        (1.0, (1, 2))
    """
    return execute("train", run_train, from_keywords(TrainConfig, locals(), "train"))


def run_train(job: Job[TrainConfig]) -> Result:
    config = job.config
    if job.names_encoder():
        model = None
        task, data = job.task_and_data(config.system)
    else:
        task, data, model, _ = job.load(config.system)
    if task.classifies_texts and (config.field or config.max_train or config.max_test):
        raise UserError("--field, --max_train and --max_test go with --system.")
    start = model.require_network() if model else config.model or task.recipe.default_encoder
    work = functools.partial(
        pipeline.train,
        task,
        data,
        job.splitter(task).split(data, model.record if model else None),
        job.fine_tuning(start) if start else job.model_spec(),
        job.options(TrainingOptions),
        job.options(RobustnessOptions),
        job.options(SampleOptions),
        job.progress,
    )
    return job.run(work, [data], models={"model": model}, makes_model=True)
