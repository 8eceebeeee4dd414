"""`check`: why a model is wrong. Without a model, one is trained first."""

from collections.abc import Sequence

from trader_jax.checks import pipeline
from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job, execute
from trader_jax.commands.keywords import DataLike, ModelLike, PathLike, suggests_keywords
from trader_jax.commands.result import Result
from trader_jax.config.base import from_keywords
from trader_jax.config.check import GateOptions
from trader_jax.config.commands import CheckConfig
from trader_jax.config.repair import LINEAR_TEACHER
from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.models.convert.transformer import load_encoder
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.devices import has_fast_bfloat16
from trader_jax.storage.opening import check_reachable
from trader_jax.training.pipeline import train
from trader_jax.training.results import CommandOutput


@suggests_keywords
def check(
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
    steps: int | None = None,
    batch_size: int = 24,
    learning_rate: float | None = None,
    ensemble: int = 1,
    mask_rate: float = 0.0,
    whole_words: bool = False,
    fail_on: Sequence[str] | str = (),
    fail_under: Sequence[str] | str = (),
    labels: Sequence[str] | str = (),
    other_model: ModelLike = None,
    teacher: PathLike | None = None,
    workdir: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Finds the causes of a model's errors, and says what to do about each.

    Every other keyword is a flag of `trader-jax check`, whose `--help` describes it.

    Args:
        model: A wrapped model, an earlier result, a folder or a hub name. Without one, an RNN is trained first.
        data: Labelled texts.

    Returns:
        A `Result` with the `causes`, worst first, and the tables `errors` and `labels`.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.1 for text in texts], ["neg", "pos"])
        >>> texts = [f"{word} film number {number}" for number in range(20) for word in ("good", "fine", "dull")]
        >>> checked = tj.check(model, {"text": texts, "label": ["pos", "pos", "neg"] * 20})
        >>> checked["errors"], checked["texts"]
        (20, 60)
    """
    return execute("check", run_check, from_keywords(CheckConfig, locals(), "check"))


def run_check(job: Job[CheckConfig]) -> Result:
    config = job.config
    task, data, given, other = job.load()
    labelling = classifying(task, "check")
    splitter = job.splitter(task)
    splits = None if given else splitter.split(data)

    def work(checkpointer: Checkpointer) -> CommandOutput:
        model = given
        teacher = None if config.teacher == LINEAR_TEACHER else config.teacher
        if teacher:
            check_reachable(teacher)
        encoder = load_encoder(teacher, has_fast_bfloat16()) if teacher else None
        if splits:
            options = job.options(TrainingOptions), job.options(RobustnessOptions), job.options(SampleOptions)
            model = train(task, data, splits, job.model_spec(), *options, job.progress, checkpointer).model
        assert model is not None
        gates = job.options(GateOptions)
        return pipeline.check(
            labelling, model, data, splitter, gates, other=other, teacher=encoder, progress=job.progress
        )

    tables = [pipeline.ERRORS_FILE, pipeline.LABELS_FILE]
    return job.run(work, [data], models={"model": given, "other_model": other}, makes_model=not given, tables=tables)
