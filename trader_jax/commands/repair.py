"""`repair`: a given model, or an RNN that is trained first."""

from collections.abc import Sequence
from pathlib import Path

from trader_jax.checks.encoders import NO_ENCODER
from trader_jax.checks.missing_labels import declared_label, refuse_misnamed_labels
from trader_jax.commands.inputs import classifying
from trader_jax.commands.job import Job, execute
from trader_jax.commands.keywords import DataLike, ModelLike, PathLike, suggests_keywords
from trader_jax.commands.progress import announce
from trader_jax.commands.result import Result
from trader_jax.commands.teacher import encoder_fingerprint
from trader_jax.config.base import from_keywords
from trader_jax.config.commands import RepairConfig
from trader_jax.config.repair import MethodOptions
from trader_jax.errors import UserError
from trader_jax.repairs import pipeline
from trader_jax.repairs.causes import EarlierCheck
from trader_jax.repairs.changes import CHANGED_FILE
from trader_jax.repairs.judging import AUTO
from trader_jax.repairs.out_of_scope import with_classes_to_learn
from trader_jax.repairs.training_table import TRAINING_FILE
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.files import read_object
from trader_jax.storage.code_fingerprint import code_fingerprint
from trader_jax.storage.owned_files import BEST, TEACHER
from trader_jax.storage.provenance import rows_fingerprint
from trader_jax.storage.workdir import RESULT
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
    encoder: PathLike | None = None,
    teacher_epochs: float | None = None,
    unlabelled_data: DataLike = None,
    prediction_column: str | int | None = None,
    confidence_column: str | int | None = None,
    labels: Sequence[str] | str = (),
    method: str = "auto",
    ignore_words: Sequence[str] | str = (),
    out_of_scope: str | int | None = None,
    decline_rate: float | None = None,
    corrections: DataLike = None,
    checked: Result | PathLike | None = None,
    workdir: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Finds the best model that the data allows, and says on the test split how much better it is.

    Every other keyword is a flag of `trader-jax repair`, whose `--help` describes it.

    Args:
        model: The model to repair: a wrapped model, an earlier result, a folder or a hub name. It is not changed.
            Without one, an RNN is trained first.
        data: The labelled texts to train on.

    Returns:
        A `Result` with the `verdict`, the scores `before` and `after`, the repaired model of the same
        architecture as `.model`, and the best model of any kind as `.best`.

    Example:
        >>> import trader_jax as tj
        >>> texts = [f"{word} film number {number}" for number in range(40) for word in ("good", "dull")]
        >>> data = {"text": texts, "label": ["pos", "neg"] * 40}
        >>> repaired = tj.repair(data=data, hidden=8, steps=200, learning_rate=0.01, method="original")
        >>> repaired["verdict"], repaired["gain"]["accuracy"]
        ('inconclusive', 0.0)
    """
    out_of_scope = None if out_of_scope is None else str(out_of_scope)
    return execute("repair", run_repair, from_keywords(RepairConfig, locals(), "repair"))


def run_repair(job: Job[RepairConfig]) -> Result:
    config = job.config
    options = job.options(MethodOptions)
    task, data, given, _ = job.load()
    is_auto = config.method == AUTO and not task.custom_repair
    if config.prediction_column and (config.ignore_words or not is_auto):
        raise UserError("Logged answers cannot be trained, so --method and --ignore_words need the model itself.")
    if given and not is_auto:
        given = given.require_network()
    teaching, unlabelled = job.teaching([config.method], default_encoder=None if is_auto else NO_ENCODER)
    earlier = _earlier_check(job)
    out_of_scope = declared_label(config.out_of_scope, data)
    if given and out_of_scope:
        refuse_misnamed_labels(given, data, out_of_scope)
    if config.decline_rate and not out_of_scope:
        raise UserError("--decline_rate needs --out_of_scope, the label to answer for a declined text.")
    if out_of_scope and not is_auto:
        raise UserError("--out_of_scope is for the method auto.")

    def work(checkpointer: Checkpointer) -> CommandOutput:
        splits = job.splitter(task).split(
            with_classes_to_learn(data, out_of_scope, given), given.record if given else None
        )
        if given and task.custom_repair:
            return task.custom_repair(
                given.require_network(),
                data,
                splits,
                options,
                job.progress,
                checkpointer,
                method=config.method,
                ignore_words=config.ignore_words,
                has_teacher=teaching.was_requested,
            )
        labelling = classifying(task, "repair")
        start = given or job.model_spec()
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
            earlier,
            announce,
            out_of_scope,
            config.decline_rate,
        )

    details = {"encoder": encoder_fingerprint(teaching.encoder)}
    if given and given.retrain:
        details["retrain"] = rows_fingerprint([code_fingerprint(given.retrain).tree])
    return job.run(
        work,
        [data, *unlabelled],
        models={"model": given},
        makes_model=not config.prediction_column,
        other_outputs=[BEST, TEACHER] if teaching.teacher else [BEST],
        tables=[CHANGED_FILE, TRAINING_FILE] if is_auto else [CHANGED_FILE],
        details=details,
    )


def _earlier_check(job: Job[RepairConfig]) -> EarlierCheck | None:
    """What `--checked` names, or else `--model` if that is the result of a check."""
    named = job.given("checked")
    result = job.given("model") if named is None else named
    if isinstance(result, str):
        folder = Path(result).expanduser()
        result = Result(read_object(folder / RESULT), folder=folder)
    if isinstance(result, Result) and result.get("command") == "check":
        return EarlierCheck(result.get("fingerprint", ""), result["causes"], result._encoded_texts)
    if named is not None:
        raise UserError("--checked takes the result of a check, or its work folder.")
    return None
