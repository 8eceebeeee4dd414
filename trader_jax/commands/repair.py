"""`repair`: a given model, or an RNN that is trained first."""

from collections.abc import Sequence

from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job, execute
from trader_jax.commands.keywords import DataLike, ModelLike, PathLike, suggests_keywords
from trader_jax.commands.result import Result
from trader_jax.config.base import from_keywords
from trader_jax.config.commands import RepairConfig
from trader_jax.config.repair import MethodOptions
from trader_jax.repairs import pipeline
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.training.results import CommandOutput


@suggests_keywords
def repair(
    model: ModelLike = None,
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
    theta: str | float | None = None,
    aggregation: str = "steps",
    ridge: float = 0.0,
    resamples: int = 20,
    steps: int | None = None,
    batch_size: int = 24,
    learning_rate: float | None = None,
    epsilon: float | None = None,
    candidates: int = 10,
    regulation_steps: int | None = None,
    search_steps: int = 1500,
    optimize: str = "accuracy",
    remedies: Sequence[str] | str = (),
    teacher: PathLike | None = None,
    teacher_epochs: float | None = None,
    unlabelled_data: DataLike = None,
    labels: Sequence[str] | str = (),
    method: str = "auto",
    ignore_words: Sequence[str] | str = (),
    workdir: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Makes a better model, and says on the test split whether it is better.

    Every other keyword is a flag of `trader-jax repair`, whose `--help` describes it.

    Args:
        model: The model to repair: a wrapped model, an earlier result, a folder or a hub name. It is not changed.
            Without one, an RNN is trained first.
        data: The labelled texts to train on.

    Returns:
        A `Result` with the `verdict`, the scores `before` and `after`, and the repaired model as `.model`.

    Example:
        >>> import trader_jax as tj
        >>> texts = [f"{word} film number {number}" for number in range(40) for word in ("good", "dull")]
        >>> data = {"text": texts, "label": ["pos", "neg"] * 40}
        >>> repaired = tj.repair(data=data, hidden=8, steps=200, learning_rate=0.01, method="original")
        >>> repaired["verdict"], repaired["gain"]["accuracy"]
        ('inconclusive', 0.0)
    """
    return execute("repair", run_repair, from_keywords(RepairConfig, locals(), "repair"))


def run_repair(job: Job[RepairConfig]) -> Result:
    config = job.config
    options = job.options(MethodOptions)
    task, data, given, _ = job.load()
    model = given.require_network() if given else None
    teaching, unlabelled = job.teaching([config.method])

    def work(checkpointer: Checkpointer) -> CommandOutput:
        splits = job.splitter(task).split(data, model.record if model else None)
        if model and task.custom_repair:
            return task.custom_repair(
                model,
                data,
                splits,
                options,
                job.progress,
                checkpointer,
                method=config.method,
                ignore_words=config.ignore_words,
                has_teacher=bool(teaching),
            )
        labelling = classifying(task, "repair")
        start = model or job.model_spec()
        return pipeline.repair(
            labelling,
            start,
            data,
            splits,
            config.method,
            options,
            config.ignore_words,
            job.progress,
            checkpointer,
            teaching,
        )

    return job.run(
        work, [data, *unlabelled], models={"model": model}, makes_model=True, makes_teacher=bool(teaching.encoder)
    )
