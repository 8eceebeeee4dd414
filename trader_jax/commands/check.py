"""`check`: why a model is wrong. Without a model, one is trained first."""

from collections.abc import Sequence

from trader_jax.checks import pipeline
from trader_jax.checks.live_texts import TO_LABEL_FILE
from trader_jax.checks.missing_labels import declared_label, learnable_rows, refuse_misnamed_labels
from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job, execute
from trader_jax.commands.keywords import DataLike, ModelLike, PathLike, suggests_keywords
from trader_jax.commands.live_texts import read_live_texts
from trader_jax.commands.progress import announce
from trader_jax.commands.result import Result
from trader_jax.commands.teacher import encoder_fingerprint, open_reference_encoder
from trader_jax.config.base import from_keywords
from trader_jax.config.check import GateOptions, LabelOptions
from trader_jax.config.commands import CheckConfig
from trader_jax.config.training import RobustnessOptions, SampleOptions, TrainingOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.logged_columns import prediction_columns
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.storage.workdir import ENCODINGS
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
    ordinal: bool = False,
    out_of_scope: str | int | None = None,
    prediction_column: str | int | None = None,
    confidence_column: str | int | None = None,
    labels: Sequence[str] | str = (),
    other_model: ModelLike = None,
    other_prediction_column: str | int | None = None,
    budget: int | None = None,
    corrections: DataLike = None,
    unlabelled_data: DataLike = None,
    teacher: PathLike | None = None,
    encoder: PathLike | None = None,
    workdir: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Finds the causes of a model's errors, and says what to do about each.

    Every other keyword is a flag of `trader-jax check`, whose `--help` describes it.

    Args:
        model: A wrapped model, an earlier result, a folder or a hub name. Without one, or the logged answers that
            `prediction_column` names, an RNN is trained first.
        data: Labelled texts.

    Returns:
        A `Result` with the `causes`, the largest forecast gain first, and the tables `errors` and `labels`.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.1 for text in texts], ["neg", "pos"])
        >>> texts = [f"{word} film number {number}" for number in range(20) for word in ("good", "fine", "dull")]
        >>> checked = tj.check(model, {"text": texts, "label": ["pos", "pos", "neg"] * 20}, encoder="none")
        >>> checked["errors"], checked["texts"]
        (20, 60)
    """
    out_of_scope = None if out_of_scope is None else str(out_of_scope)
    return execute("check", run_check, from_keywords(CheckConfig, locals(), "check"))


def run_check(job: Job[CheckConfig]) -> Result:
    config = job.config
    task, data, given, other = job.load()
    classification = classifying(task, "check")
    splitter = job.splitter(task)
    labelling = job.options(LabelOptions)
    out_of_scope_label = declared_label(labelling.out_of_scope, data)
    learnable = data
    splits = None
    if given:
        # This is refused before any download.
        refuse_misnamed_labels(given, data, out_of_scope_label)
    else:
        learnable = learnable_rows(data, out_of_scope_label)
        splits = splitter.split(learnable)
    live = read_live_texts(job, data)
    opened = open_reference_encoder(config.encoder, config.teacher)

    def work(checkpointer: Checkpointer) -> CommandOutput:
        model = given
        if splits:
            options = job.options(TrainingOptions), job.options(RobustnessOptions), job.options(SampleOptions)
            model = train(task, learnable, splits, job.model_spec(), *options, job.progress, checkpointer).model
        assert model is not None
        return pipeline.check(
            classification,
            model,
            data,
            splitter,
            job.options(GateOptions),
            other=other,
            labelling=labelling,
            encoder=opened.encoder,
            budget=config.budget,
            live=live,
            notes=[*opened.notes, *([] if given else _unused_log_notes(data))],
            progress=job.progress,
            announce=announce,
        )

    return job.run(
        work,
        [data, live.data] if live else [data],
        models={"model": given, "other_model": other},
        makes_model=not given,
        tables=[pipeline.ERRORS_FILE, pipeline.LABELS_FILE, *([TO_LABEL_FILE] if live else [])],
        other_outputs=[ENCODINGS],
        # With a larger budget, the answers that the folder holds are used again.
        free=["budget"],
        details={"encoder": encoder_fingerprint(opened.encoder)},
        asks_again=config.budget is None,
    )


def _unused_log_notes(data: Dataset) -> list[str]:
    return [
        f"A new model was trained. To check the answers in column {name!r} instead, pass --prediction_column={name}."
        for name in prediction_columns(data.columns)[:1]
    ]
