"""`diagnose` and `repair` for CODE-NN. A decoder step is correct if it predicts the reference's next word."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from trader_jax.config.repair import DiagnosisOptions, MethodOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import resampler_of
from trader_jax.data.splits import Splits, Splitter
from trader_jax.diagnosis.pipeline import StateFindings, state_findings
from trader_jax.errors import UserError
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.decoder_diagnosis import correct_steps, decoder_blocks, diagnose_decoder
from trader_jax.papers.overinterpretation.decoder_regulation import DecoderDivergence
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN
from trader_jax.repairs.methods.trader import ARTIFACT_EPSILON, ARTIFACT_STEPS
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.stats.intervals import verdict
from trader_jax.training.pipeline import TUNING_ROWS
from trader_jax.training.results import CommandOutput, Gain, RunInfo, describe_run
from trader_jax.training.step import Optimizer
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.scoring import score_model
from trader_jax.training.tasks.task import Scores, Task, encode_rows


@dataclasses.dataclass(frozen=True)
class DecoderDiagnosed:
    """The result of `diagnose` on CODE-NN."""

    diagnosis: StateFindings
    context: RunInfo = dataclasses.field(metadata=FLAT)


@dataclasses.dataclass(frozen=True)
class DecoderScores:
    """A summarizer's scores, the `accuracy` of its next words, and how that compares with the original's."""

    scores: Scores = dataclasses.field(metadata=FLAT)
    accuracy: float
    gain: Gain
    verdict: str


@dataclasses.dataclass(frozen=True)
class DecoderRepaired:
    """The result of `repair` on CODE-NN. `methods` has the original, the repair and its two controls."""

    method: str
    metric: str
    verdict: str
    gain: Gain
    before: DecoderScores
    after: DecoderScores
    methods: Mapping[str, DecoderScores]
    diagnosis: StateFindings
    diagnosis_after: StateFindings
    steps: int
    context: RunInfo = dataclasses.field(metadata=FLAT)


def _diagnosis(task: Task, model: TextModel, rows: Dataset, options: DiagnosisOptions) -> StateFindings:
    network = cast(CodeNN, model.classifier)
    theta = options.theta or "10%"
    diagnosis = diagnose_decoder(
        network, encode_rows(task, model, rows), theta=theta, aggregation=options.aggregation, ridge=options.ridge
    )
    return state_findings(diagnosis, model, rows, decoder_blocks(network), "steps")


def diagnose_summarizer(
    task: Task, model: TextModel, data: Dataset, splitter: Splitter, options: DiagnosisOptions
) -> CommandOutput[DecoderDiagnosed]:
    """Finds the faulty dimensions of the decoder's state, on rows that the model was not trained on."""
    rows, notes = splitter.held_out(data, model.record, "validation")
    return CommandOutput(
        DecoderDiagnosed(_diagnosis(task, model, rows, options), describe_run(model, data, notes)), model
    )


def repair_summarizer(
    task: Task,
    model: TextModel,
    data: Dataset,
    splits: Splits,
    options: MethodOptions,
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
    *,
    method: str = "trader",
    ignore_words: Sequence[str] = (),
    has_teacher: bool = False,
) -> CommandOutput[DecoderRepaired]:
    """Regulates both embedding tables, and retrains the network on them. The two controls train as long."""
    if method not in ("auto", "trader") or ignore_words or has_teacher:
        raise UserError("CODE-NN is repaired with --method=trader, and without --ignore_words or a teacher.")
    validation = splits.validation.sample(TUNING_ROWS, options.training.seed)
    steps = options.training.steps or ARTIFACT_STEPS
    trainer = TaskTraining(
        task,
        model,
        splits.train,
        validation,
        dataclasses.replace(options.training, steps=steps),
        progress,
        checkpointer,
    )
    diagnosis = _diagnosis(task, model, splits.validation, options.diagnosis)
    networks = {"original": model.classifier} | _regulated(trainer, diagnosis, options)

    test = encode_rows(task, model, splits.test)
    correct_before, row_of_step = correct_steps(cast(CodeNN, model.classifier), test)
    methods = {}
    for name, network in networks.items():
        correct, _ = correct_steps(cast(CodeNN, network), test)
        gain = resampler_of(splits.test).take(row_of_step).accuracy_gain(correct_before, correct)
        scores = score_model(task, model.retrained(network), splits.test)
        methods[name] = DecoderScores(scores, float(correct.mean()), Gain(*gain), verdict(gain))
    repaired = dataclasses.replace(model.retrained(networks["trader"]), record=splits.record(model.record))
    truncated = trainer.train_corpus.truncated + test.truncated
    findings = DecoderRepaired(
        method="trader",
        metric=task.metric,
        verdict=methods["trader"].verdict,
        gain=methods["trader"].gain,
        before=methods["original"],
        after=methods["trader"],
        methods=methods,
        diagnosis=diagnosis,
        diagnosis_after=_diagnosis(task, repaired, splits.validation, options.diagnosis),
        steps=steps,
        context=describe_run(repaired, data, splits.notes, truncated=truncated, splits=splits.sizes()),
    )
    return CommandOutput(findings, repaired)


def _regulated(trainer: TaskTraining, diagnosis: StateFindings, options: MethodOptions) -> dict[str, Any]:
    """The repaired network, and two controls: with noise in no dimensions, and in as many random ones."""
    faulty = np.isin(np.arange(len(diagnosis.scores)), diagnosis.faulty)
    shuffled = np.random.default_rng(options.training.seed).permutation(faulty)
    noisy_dimensions = {"trader": faulty, "finetune": np.zeros_like(faulty), "random_dims": shuffled}
    epsilon = ARTIFACT_EPSILON if options.regulation.epsilon is None else options.regulation.epsilon
    regulation = {
        "optimizer": Optimizer(None, trainer.rate),
        "steps": options.regulation.regulation_steps or ARTIFACT_STEPS,
    }
    trials = [
        trainer.trial(objective=DecoderDivergence(dimensions, epsilon), judge=None, **regulation)  # type: ignore[arg-type]
        for dimensions in noisy_dimensions.values()
    ]
    network_only = Optimizer(trainer.rate, None, decay_steps=trainer.steps)
    trials = [
        trainer.trial(params=result.params, optimizer=network_only) for result in trainer.fit(trials, "Regulating")
    ]
    return dict(zip(noisy_dimensions, (result.params for result in trainer.fit(trials, "Retraining")), strict=True))
