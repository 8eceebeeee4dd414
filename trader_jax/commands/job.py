"""Running a command as a job: in memory, or in a work folder from which it can go on after an interruption."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from trader_jax.commands.identity import start_or_resume
from trader_jax.commands.inputs import Inputs
from trader_jax.commands.progress import progress_bars
from trader_jax.commands.result import Result, by_folder, table_text
from trader_jax.config.base import Settings, is_object, require
from trader_jax.config.commands import OBJECT_FLAGS
from trader_jax.data.dataset import Dataset
from trader_jax.models.function_model import FunctionFailed, FunctionModel
from trader_jax.models.model import Ability, Model
from trader_jax.probes.noise import random_answers_note
from trader_jax.report.summaries import page_name, summary
from trader_jax.report.summaries.corrections import corrections_in_words
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import to_json
from trader_jax.storage.function_answers import KeptAnswers
from trader_jax.storage.provenance import environment, rows_fingerprint
from trader_jax.storage.workdir import ENCODINGS, REPORT, Workdir
from trader_jax.training.results import CommandOutput


@dataclasses.dataclass(frozen=True)
class Job(Inputs[Settings]):
    """One call of a command."""

    command: str = ""
    progress: Progress = silent

    def run(
        self,
        work: Callable[[Checkpointer], CommandOutput],
        data: Sequence[Dataset] = (),
        *,
        models: Mapping[str, Model | None] | None = None,
        makes_model: bool = False,
        other_outputs: Collection[str] = (),
        tables: Collection[str] = (),
        free: Collection[str] = (),
        shard: int | None = None,
        details: Mapping[str, str] | None = None,
        asks_again: bool = True,
    ) -> Result:
        """Does the work, unless the work folder shows that it has been done.

        Args:
            work: Calls the pipeline, with the memory in which it may keep what it needs to go on.
            data: The rows that the result depends on.
            models: The given models that it depends on, by flag.
            makes_model: Whether the work's model is a new one, to be saved.
            other_outputs: The names of further models' folders, and of the encodings' file, if the work gives them.
            tables: The names of the files for the work's tables.
            free: Flags that may differ from those of the folder's earlier job, whose parts are then reused.
            shard: Jobs with different shards can share the folder.
            details: By flag, a hash of anything else that the result depends on.
            asks_again: Whether a function is sent some texts again, to confirm that its earlier answers still hold.
        """
        # Logged answers are part of the data.
        given = {flag: model for flag, model in (models or {}).items() if model and model.can(Ability.NEW_TEXTS)}
        if not self.given("workdir"):
            with contextlib.ExitStack() as stack:
                for model in _functions(given):
                    texts = [text for part in data for text in part.texts]
                    stack.enter_context(KeptAnswers(model, texts, asks_again=asks_again))
                return self._in_memory(work(NO_CHECKPOINTS), data, given, makes_model)
        outputs = [REPORT, *tables, *other_outputs]
        with Workdir(self.command, self.recorded_config(), makes_model=makes_model, outputs=outputs) as folder:
            shows_rows = bool(tables) or not makes_model
            stored = start_or_resume(
                folder,
                self,
                data,
                given,
                shows_rows=shows_rows,
                may_differ=free,
                shard=shard,
                more_details=details or {},
                asks_again=asks_again,
            )
            if stored:
                result = Result(stored, None if makes_model else given.get("model"), folder=folder.folder)
            else:
                try:
                    output = work(folder.checkpoints)
                except FunctionFailed as error:
                    advice = f"Its answers so far are kept in {folder.folder}, and the same command goes on from there."
                    raise FunctionFailed(f"{error} {advice}") from error.__cause__
                rows_by_file = to_json(output.tables)
                for name, table in rows_by_file.items():
                    folder.write(name, table_text(name, table))
                if output.encodings:
                    folder.write(ENCODINGS, output.encodings.as_bytes())
                to_save = by_folder(output.model if makes_model else None, output.teacher, output.best)
                content = folder.finish(self.content(output, given, data), to_save)
                result = _result(content, output, rows_by_file, makes_model)
            if not (stored and (folder.folder / REPORT).exists()):
                folder.write(REPORT, result.report())
        return result

    def recorded_config(self) -> Settings:
        """The flags as `result.json` holds them, where an object can only be named by its class."""
        objects = {flag: self.given(flag) for flag in OBJECT_FLAGS if is_object(self.given(flag))}
        class_names: dict[str, Any] = {flag: f"<{type(value).__name__}>" for flag, value in objects.items()}
        return dataclasses.replace(self.config, **class_names)

    def content(
        self, output: CommandOutput, models: Mapping[str, Model] | None = None, data: Sequence[Dataset] = ()
    ) -> dict[str, Any]:
        """The findings as JSON, with the flags, the summary in words, and the names of their page and their tables."""
        findings = output.findings
        tables = list(output.tables)
        heading = {"command": self.command, "summary": summary(findings), "page": page_name(findings), "tables": tables}
        content = json.loads(
            json.dumps(heading | to_json(findings) | {"config": dataclasses.asdict(self.recorded_config())})
        )
        if data and (corrections := data[0].reading.corrections):
            content["corrections"] = to_json(corrections)
            content["summary"].insert(0, corrections_in_words(corrections))
        if notes := [random_answers_note(model) for model in _functions(models or {}) if model.cache.is_random]:
            content["notes"] = [*notes, *content.get("notes", ())]
        return content

    def _in_memory(
        self, output: CommandOutput, data: Sequence[Dataset], models: Mapping[str, Model], makes_model: bool
    ) -> Result:
        rows = (row for part in data for row in part.contents())
        run = {"seed": self.config.seed, "inputs": {"data": rows_fingerprint(rows)}, **environment()}
        content = self.content(output, models, data) | {"resumed": False, "run": run}
        return _result(content, output, to_json(output.tables), makes_model)


def _result(content: Mapping[str, Any], output: CommandOutput, tables: Mapping[str, Any], makes_model: bool) -> Result:
    return Result(
        content,
        output.model,
        tables,
        makes_model=makes_model,
        teacher=output.teacher,
        reference=output.reference,
        best=output.best,
        encodings=output.encodings,
    )


def execute(command: str, function: Callable[[Job[Settings]], Result], config: Settings) -> Result:
    """Calls a command's function, with progress shown on standard error. A program need not name a folder or file."""
    require(config, optional=("workdir", "out") if command == "predict" else ("workdir",))
    with progress_bars() as progress:
        return function(Job(config, command, progress))


def _functions(models: Mapping[str, Model]) -> list[FunctionModel]:
    return [model.black_box for model in models.values() if model.black_box]
