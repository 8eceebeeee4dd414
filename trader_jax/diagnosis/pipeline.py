"""`diagnose`: runs TRADER's trace divergence analysis, and reports it with words in place of token ids.

The oracle and buggy machines are linear maps from the network's state to its logits, fitted on the correctly classified
and on the misclassified texts. A step (token) diverges where they disagree, and the faulty dimensions of the state are
those that contribute most to that.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config.repair import DiagnosisOptions
from trader_jax.data.corpus import Corpus
from trader_jax.data.dataset import Dataset, names_in
from trader_jax.data.row_table import row_identities
from trader_jax.data.splits import Splitter
from trader_jax.diagnosis import analysis
from trader_jax.diagnosis.analysis import Diagnosis, Stability
from trader_jax.diagnosis.machines import Machine
from trader_jax.errors import UserError
from trader_jax.models.model import Ability, Model
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import CommandOutput, RunInfo, describe_run, label_order_warning, unknown_word_warnings
from trader_jax.training.tasks.scoring import score_floor, score_model
from trader_jax.training.tasks.task import Scores, encode_rows
from trader_jax.training.tasks.text_classification import ClassificationTask

_OUTCOMES = {
    "no_misclassified_text": "The model got every text right, so there is no wrong run to compare with.",
    "no_correct_text": "The model got every text wrong, so there is no right run to compare with. Check the labels.",
    "no_diverged_step": "The two machines agree at every step of the misclassified texts, so no dimension stands out.",
}
_NO_CAUSE = (
    "Standing out does not make a dimension a cause: where this was measured, such dimensions repaired a model no "
    "better than random ones."
)
FEW_MISCLASSIFIED = 20
MAX_WORDS = 25


@dataclasses.dataclass(frozen=True)
class MachineFit:
    """The size of one machine's least-squares problem."""

    steps: int
    unknowns: int
    rank: int
    underdetermined: bool


@dataclasses.dataclass(frozen=True)
class DivergedWord:
    """The word occurs `of` times in misclassified texts, and `count` of those steps diverged."""

    word: str
    count: int
    of: int


@dataclasses.dataclass(frozen=True)
class DivergedText:
    """A misclassified text. `identity` has its text, location and own columns."""

    words: Sequence[str]
    label: str
    prediction: str
    positions: Sequence[int]
    identity: Mapping[str, Any] = dataclasses.field(default_factory=dict, metadata=FLAT)


@dataclasses.dataclass(frozen=True)
class StateFindings:
    """A diagnosis in words. A `stable` one survives resampling, which is no reason to `trust` it as a cause."""

    outcome: str
    message: str
    texts: int
    misclassified: int
    diverged_steps: int
    r2_oracle: float | None
    r2_buggy: float | None
    machines: Mapping[str, MachineFit]
    faulty: list[int]
    faulty_names: list[str]
    blocks: Mapping[str, int]
    scores: list[float]
    stability: Stability | None
    stable: bool
    trust: str
    trust_reasons: list[str]
    diverged_words: list[DivergedWord]
    diverged_texts: list[DivergedText]


@dataclasses.dataclass(frozen=True)
class Diagnosed:
    """The findings of `diagnose`, with the model's scores on the same rows."""

    metric: str
    diagnosis: StateFindings
    held_out: Scores
    majority: Scores
    context: RunInfo = dataclasses.field(metadata=FLAT)


def diagnose(
    task: ClassificationTask,
    given: Model,
    data: Dataset,
    splitter: Splitter,
    options: DiagnosisOptions,
    progress: Progress = silent,
) -> CommandOutput[Diagnosed]:
    """Diagnoses the model on validation rows, or on others that it was not trained on."""
    if reason := given.lacks(Ability.STATES):
        raise UserError(f"{reason} A single RNN or a transformer can. For any model, check names the causes of errors.")
    model = given.require_network(Ability.STATES)
    rows, notes = splitter.held_out(data, model.record, "validation")
    corpus = encode_rows(task, model, rows)
    scores = score_model(task, model, rows)
    notes += label_order_warning(model, scores) + unknown_word_warnings(model, diagnosed=rows)
    findings = Diagnosed(
        task.metric,
        state_findings(diagnose_network(options, model.classifier, corpus, progress), model, rows),
        scores,
        score_floor(task, model, rows, rows),
        describe_run(model, data, notes, truncated=corpus.truncated),
    )
    return CommandOutput(findings, model)


def diagnose_network(options: DiagnosisOptions, network: TableModel, corpus: Corpus, progress: Progress) -> Diagnosis:
    """Runs the trace divergence analysis with a command's options."""
    return analysis.diagnose(
        network,
        corpus,
        jax.random.key(options.seed),
        theta=options.theta or "10%",
        aggregation=options.aggregation,
        ridge=options.ridge,
        resamples=options.resamples,
        progress=progress,
    )


def state_findings(
    diagnosis: Diagnosis, model: TextModel, rows: Dataset, blocks: Mapping[str, int] | None = None, unit: str = "texts"
) -> StateFindings:
    """Puts a diagnosis of these rows in words. A decoder has `blocks` of its own, and its `unit` is steps."""
    blocks = blocks or model.classifier.state_blocks
    names = [f"{block}[{index}]" for block, width in blocks.items() for index in range(width)]
    faulty = np.flatnonzero(diagnosis.faulty).tolist()
    machines = diagnosis.machines
    diagnosed = diagnosis.outcome == "diagnosed"
    stable, reasons = _stability(diagnosis) if diagnosed else (False, [])
    standing_out = (
        f"{len(faulty)} of {len(names)} state dimensions stand out in the {diagnosis.misclassified} "
        f"misclassified {unit} of {diagnosis.texts}."
    )
    fits = {}
    for name, machine in _named_machines(diagnosis).items():
        fits[name] = MachineFit(machine.steps, len(names) + 1, machine.rank, machine.underdetermined)
    return StateFindings(
        outcome=diagnosis.outcome,
        message=standing_out if diagnosed else _OUTCOMES[diagnosis.outcome],
        texts=diagnosis.texts,
        misclassified=diagnosis.misclassified,
        diverged_steps=diagnosis.diverged_words.total(),
        r2_oracle=machines.oracle.r2 if machines else None,
        r2_buggy=machines.buggy.r2 if machines else None,
        machines=fits,
        faulty=faulty,
        faulty_names=[names[index] for index in faulty],
        blocks=blocks,
        scores=diagnosis.scores.tolist(),
        stability=diagnosis.stability,
        stable=stable,
        trust="low" if diagnosed else "none",
        trust_reasons=[*reasons, _NO_CAUSE] if diagnosed else [],
        diverged_words=_diverged_words(diagnosis, model),
        diverged_texts=_diverged_texts(diagnosis, model, rows),
    )


def _named_machines(diagnosis: Diagnosis) -> dict[str, Machine]:
    return diagnosis.machines._asdict() if diagnosis.machines else {}


def _diverged_texts(diagnosis: Diagnosis, model: TextModel, rows: Dataset) -> list[DivergedText]:
    identities = row_identities(rows.take([text.row for text in diagnosis.diverged_texts]), DivergedText)
    texts = []
    for text, identity in zip(diagnosis.diverged_texts, identities, strict=True):
        tokens = model.tokenizer.encode(rows.texts[text.row]).tokens
        label = "|".join(names_in(rows.labels[text.row]))
        texts.append(DivergedText(tokens, label, model.labels[text.prediction], text.positions, identity))
    return texts


def _diverged_words(diagnosis: Diagnosis, model: TextModel) -> list[DivergedWord]:
    """Ranked by how far a word's diverged steps exceed the usual rate, as a z-score, so that `the` does not lead."""
    diverged = diagnosis.diverged_words
    occurrences = diagnosis.buggy_words
    rate = diverged.total() / max(occurrences.total(), 1)

    def excess(word: int) -> float:
        return (diverged[word] - rate * occurrences[word]) / np.sqrt(rate * occurrences[word] + 1)

    ranked = sorted(diverged, key=lambda word: (-excess(word), word))[:MAX_WORDS]
    return [DivergedWord(model.tokenizer.vocabulary[word], diverged[word], occurrences[word]) for word in ranked]


def _stability(diagnosis: Diagnosis) -> tuple[bool, list[str]]:
    """Whether other texts would give the same dimensions, and why or why not."""
    doubts = [
        f"The {name} machine has {machine.steps} steps for {len(diagnosis.scores) + 1} unknowns: its R² means nothing."
        for name, machine in _named_machines(diagnosis).items()
        if machine.underdetermined
    ]
    if diagnosis.misclassified < FEW_MISCLASSIFIED:
        doubts.append(f"The buggy machine rests on few misclassified texts ({diagnosis.misclassified}).")
    stability = diagnosis.stability
    if stability is None:
        return False, [*doubts, "The stability of the faulty set was not measured."]
    if stability.r2_buggy is not None and stability.r2_buggy < 0.5:
        doubts.append(f"On texts that it was not fitted to, the buggy machine's R² is {stability.r2_buggy:.2f}.")
    overlap = stability.overlap
    chance = stability.chance
    resampled = f"Resampling the texts finds {overlap:.0%} of the faulty set again; chance is {chance:.0%}."
    return not doubts and overlap >= (1 + chance) / 2, [*doubts, resampled]
