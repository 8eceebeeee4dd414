"""Starting a job in its work folder, so that it never gets the result or the answers of another job."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from trader_jax.commands.inputs import Inputs
from trader_jax.config.base import is_object
from trader_jax.data.dataset import Dataset
from trader_jax.models.model import Ability, Model
from trader_jax.models.wrap.scripts import script_in
from trader_jax.runtime.files import read_object
from trader_jax.storage.checkpoints import read_settings
from trader_jax.storage.function_answers import AnswerFile, KeptAnswers
from trader_jax.storage.model_files import model_folder
from trader_jax.storage.older_formats import gives_recorded_answers, released_rows
from trader_jax.storage.provenance import data_details, model_fingerprint, network_details, rows_fingerprint
from trader_jax.storage.workdir import RESULT, Workdir


def start_or_resume(
    folder: Workdir,
    inputs: Inputs[Any],
    data: Sequence[Dataset],
    models: Mapping[str, Model],
    *,
    shows_rows: bool,
    may_differ: Collection[str],
    shard: int | None,
    more_details: Mapping[str, str],
    asks_again: bool,
) -> dict[str, Any] | None:
    """Gives the stored result if this very job has finished in the folder, and refuses the folder of another job.

    From here on, the answers of each function among the `models` are kept in the folder.
    """
    texts = [text for part in data for text in part.texts] if models else []
    functions = {}
    for flag, model in models.items():
        if model.black_box:
            file = AnswerFile(folder.folder, f"{flag}.answers")
            functions[flag] = folder.enter_context(KeptAnswers(model.black_box, texts, file, asks_again=asks_again))
    for flag, kept in functions.items():
        if not _can_resume(folder, flag, kept, data):
            _refuse_function(folder, flag)

    verifiable = [flag for flag, kept in functions.items() if kept.file and kept.file.fingerprint]
    object_hashes = {}
    if data and data[0].reviews:
        # The rows' hash shows the changed labels, but not which were confirmed.
        object_hashes["corrections"] = rows_fingerprint(review and review.shown for review in data[0].reviews)
    details = {"data": data_details(data, shows_rows), **more_details}
    for flag, model in models.items():
        is_in_memory = is_object(inputs.given(flag)) or script_in(inputs.given(flag))
        if is_in_memory and flag in functions and (flag in verifiable or _labels_suffice(folder, flag, model)):
            object_hashes[flag] = rows_fingerprint(model.labels)
        elif is_in_memory:
            object_hashes[flag] = model_fingerprint(model, data[0].texts)
        # A saved model's own files are hashed instead.
        if model.can(Ability.VECTORS) and (is_in_memory or not model_folder(inputs.given(flag))):
            details[flag] = network_details(model.require_network(Ability.VECTORS), texts)
    rows = (row for part in data for row in part.contents())
    stored = folder.start(
        rows,
        may_differ=may_differ,
        shard=shard,
        object_hashes=object_hashes,
        details=details,
        released_rows=lambda: released_rows(data),
    )
    for flag, kept in functions.items():
        if not stored:
            kept.start_writing(folder.owned_files)
        elif flag in verifiable and not kept.gives_its_rows_again():
            _refuse_function(folder, flag)
    return stored


def _can_resume(folder: Workdir, flag: str, kept: KeptAnswers, data: Sequence[Dataset]) -> bool:
    """False if the folder holds work that may rest on other answers than the function now gives."""
    result = read_object(folder.folder / RESULT)
    earlier = read_settings(folder.folder) or result
    # The folder of another command is refused for that.
    if earlier.get("command") != folder.command:
        return True
    if kept.file and kept.file.fingerprint:
        return not kept.has_changed
    return bool(result) and (flag != "model" or gives_recorded_answers(folder.folder, result, kept.model, data[-1]))


def _labels_suffice(folder: Workdir, flag: str, model: Model) -> bool:
    """Whether a function without kept answers goes by its labels, which costs no call. Older jobs hashed answers."""
    result = read_object(folder.folder / RESULT)
    earlier = result.get("run", {}).get("inputs", {}).get(flag)
    # `_can_resume` holds only the first model against a finished job's outputs.
    return not result or (flag == "model" and earlier == rows_fingerprint(model.labels))


def _refuse_function(folder: Workdir, flag: str) -> None:
    folder.refuse(f"other settings ({flag!r}): the function's code, state or answers are not the same")
