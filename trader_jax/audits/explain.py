"""`explain`: why a model gave its answer for each of some texts."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.audits.replies import ReplyCounts
from trader_jax.config.audit import ExplainOptions
from trader_jax.data.dataset import Dataset, Label
from trader_jax.data.location import RowLocation
from trader_jax.data.spans import word_spans
from trader_jax.data.tokenizer import PAIR_MARK, split_words
from trader_jax.errors import UserError
from trader_jax.models.model import Ability, Classified, Model
from trader_jax.probes.driver import Budget, run_searches
from trader_jax.probes.examined_words import MAX_WORDS
from trader_jax.probes.explanation import Attribution, WordEdit, attribute, expected_passes
from trader_jax.probes.noise import detect_randomness
from trader_jax.reference.baselines import similar_texts
from trader_jax.reference.ngrams import LINEAR_ROWS
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import CommandOutput, DataFacts, RunInfo


@dataclasses.dataclass(frozen=True)
class WeightedWord:
    """The word at `text[start:]`. Its `weight` is what it adds to the prediction's log-odds.

    For a model that gives only label names, it is what the word adds to the chance of that answer.
    """

    word: str
    weight: float
    start: int
    examined: bool


@dataclasses.dataclass(frozen=True)
class EditedPrediction:
    """The `text` with only the words at `positions`, or without them, and the model's prediction for it."""

    positions: tuple[int, ...]
    text: str
    prediction: Label
    confidence: float | None
    reply: str | None = None


@dataclasses.dataclass(frozen=True)
class Neighbour:
    """A training text. `similarity` is the cosine of the two texts' TF-IDF weights."""

    location: RowLocation = dataclasses.field(metadata=FLAT)
    text: str
    label: Label
    similarity: float
    columns: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Explanation:
    """One text's explanation.

    Attributes:
        location: Its row, file and line.
        prediction: A class, or for a multi-label model all the labels that it gives.
        explained: The class that is explained. Positive weights support it or, if a multi-label model did not
            predict it, its absence.
        confidence: The probability of that class. None for a model that gives only label names.
        label: The true label, and `right` whether the prediction equals it. Both are None without labels.
        subset: The fewest words that alone keep the prediction. `subset_trial` has that prediction.
        flip: The fewest words whose deletion changes it, or None if none were found. `flip_trial` has the new one.
        passes: The number of forward passes, one for each edited text.
        columns: The row's cells in the user's other columns.
        reply: The model's own words, if they are no label.
        is_default: Whether a model without confidence gives the same answer with every word deleted.
    """

    location: RowLocation = dataclasses.field(metadata=FLAT)
    text: str
    prediction: Label
    explained: str
    confidence: float | None
    label: Label | None
    right: bool | None
    words: list[WeightedWord]
    subset: list[str]
    subset_trial: EditedPrediction | None
    flip: list[str] | None
    flip_trial: EditedPrediction | None
    neighbours: list[Neighbour]
    passes: int
    columns: dict[str, str]
    reply: str | None = None
    is_default: bool | None = None


@dataclasses.dataclass(frozen=True)
class Explanations:
    """The findings of `explain`. `not_reached` has the rows that the budget did not cover.

    For a model that answers in words, `replies` counts those that are no label.
    """

    explanations: list[Explanation]
    not_reached: list[int]
    passes: int
    context: RunInfo = dataclasses.field(metadata=FLAT)
    replies: ReplyCounts | None = None


def explain(
    model: Model, data: Dataset, options: ExplainOptions, training: Dataset | None = None, progress: Progress = silent
) -> CommandOutput[Explanations]:
    """Explains a classifier's answers for the rows of `data`.

    Similar training texts are looked up among the rows of `training`, or else of `data`, that the model was trained on
    (`model.record` holds their hashes). For a model without that record, all of `training` is searched.
    """
    label = _chosen_label(model, options.label)
    rows, notes = _rows_to_explain(model, data, options.limit)
    try:
        truths = _true_labels(model, rows)
    except UserError as error:
        truths = [None] * len(rows)
        notes.append(f"The labels are not used. {error}")
    texts = list(rows.texts)
    budget = Budget(options.budget)
    if model.black_box:
        # Only its first answer shows whether a function gives probabilities. The search finds that answer cached.
        model.classify(texts[0])
    has_confidence = model.can(Ability.CONFIDENCE)
    is_random = detect_randomness(model, texts, budget, options.seed)
    costs = [expected_passes(text, has_confidence) for text in texts]
    replies: dict[str, str | None] = {}

    def classify(edited: list[str]) -> Classified:
        answers = model.resample(edited) if is_random else model.classify(edited)
        if answers.replies is not None:
            replies.update(zip(edited, answers.replies, strict=True))
        return answers

    found = run_searches(
        classify,
        [attribute(model, text, label, options.seed, is_random) for text in texts],
        budget=budget,
        expected_costs=costs,
        advance=progress("Explaining", len(texts)),
    )
    reached = {row: attribution for row, attribution in enumerate(found) if attribution}
    if not reached:
        raise UserError(f"--budget={options.budget} does not cover the first text, which needs about {costs[0]:,}.")

    trained = data if training is None else training
    if model.record.trained or training is None:
        trained = trained.take(_is_trained(model, trained))
    nearest = _neighbours(
        [texts[row] for row in reached], trained.sample(LINEAR_ROWS, options.seed), options.neighbours
    )
    explanations = [
        _explanation(model, rows, row, truths[row], attribution, neighbours)
        for (row, attribution), neighbours in zip(reached.items(), nearest, strict=True)
    ]
    not_reached = np.delete(rows.row_ids, list(reached)).tolist()
    if not_reached:
        notes.append(f"The budget did not reach {len(not_reached)} of the texts. Their rows are listed as not_reached.")
    if truncated := sum(not attribution.read.all() for attribution in reached.values()):
        notes.append(f"In {truncated} of the texts, words past what the model reads have no weight.")
    if long := sum((attribution.read != attribution.examined).any() for attribution in reached.values()):
        notes.append(f"In {long} of the texts, the weights are of the {MAX_WORDS:,} words in the strongest passages.")
    skipped = {}
    if options.neighbours and not len(trained):
        skipped["neighbours"] = "No training text is known. Give them as --data, beside --text or --test_data."
    facts = DataFacts.of(data, truncated=truncated)
    notes = [*model.origin.get("notes", ()), *data.reading.notes, *notes]
    context = RunInfo(model.labels, model.describe(), facts, tuple(notes), skipped, model.thresholds or None)
    counts = None
    if not has_confidence:
        whole = set(texts)
        edited = [reply for text, reply in replies.items() if text not in whole]
        counts = ReplyCounts.of([explanation.reply for explanation in explanations], edited)
    return CommandOutput(Explanations(explanations, not_reached, budget.spent, context, counts), model)


def _chosen_label(model: Model, name: str | None) -> int | None:
    if name is not None and not model.multi_label:
        raise UserError("--label picks one label of a multi-label model. Of this model, the prediction is explained.")
    return None if name is None else int(model.classes([(name,)])[0].argmax())


def _is_trained(model: Model, data: Dataset) -> np.ndarray:
    return np.array([fingerprint in model.record.trained for fingerprint in data.fingerprints.tolist()], bool)


def _rows_to_explain(model: Model, data: Dataset, limit: int) -> tuple[Dataset, list[str]]:
    """At most `limit` rows, and notes. Rows that the model was not trained on go first, as the more informative."""
    if not len(data):
        raise UserError("There is no text to explain.")
    if not limit or len(data) <= limit:
        return data, []
    trained = _is_trained(model, data)
    which = "the first that the model was not trained on" if 0 < trained.sum() < len(data) else "the first"
    note = f"{limit} of {len(data):,} rows are explained, beginning with {which}. --limit=0 takes all."
    return data.take(np.sort(np.argsort(trained, kind="stable")[:limit])), [note]


def _true_labels(model: Model, rows: Dataset) -> list[Label | None]:
    """Each row's label as the model spells it, or None where it has none."""
    labelled = [row for row, label in enumerate(rows.labels) if label != ""]
    truths: list[Label | None] = [None] * len(rows)
    for row, classes in zip(labelled, model.classes([rows.labels[row] for row in labelled]), strict=True):
        truths[row] = _names(model, classes) if model.multi_label else model.labels[classes]
    return truths


def _names(model: Model, present: np.ndarray) -> tuple[str, ...]:
    return tuple(model.labels[label] for label in np.flatnonzero(present))


def _prediction(model: Model, answer: Classified) -> Label:
    (decision,) = answer.decisions
    return _names(model, decision) if answer.multi_label else model.name_of(decision)


def _reply(answer: Classified) -> str | None:
    return None if answer.replies is None else answer.replies[0]


def _cells(data: Dataset, row: int) -> dict[str, str]:
    """The row's cells in the user's other columns."""
    return {name: cells[row] for name, cells in data.columns.items() if name != data.reading.label_column}


def _for_display(text: str) -> str:
    return text.replace(PAIR_MARK, "\n")


def _neighbours(texts: Sequence[str], trained: Dataset, count: int) -> list[list[Neighbour]]:
    def neighbour(row: int, similarity: float) -> Neighbour:
        text = _for_display(trained.texts[row])
        return Neighbour(trained.location(row), text, trained.labels[row], similarity, _cells(trained, row))

    matches = similar_texts(texts, trained.texts, split_words, count)
    return [[neighbour(*match) for match in nearest] for nearest in matches]


def _explanation(
    model: Model, rows: Dataset, row: int, truth: Label | None, attribution: Attribution, neighbours: list[Neighbour]
) -> Explanation:
    text = rows.texts[row]
    words = [
        WeightedWord(text[start:end], weight, start, examined)
        for (start, end), weight, examined in zip(
            word_spans(text), attribution.weights.tolist(), attribution.examined.tolist(), strict=True
        )
    ]

    def confidence(answer: Classified) -> float | None:
        return float(answer.probabilities[0, attribution.target.label]) if model.can(Ability.CONFIDENCE) else None

    def trial(edit: WordEdit | None) -> EditedPrediction | None:
        if edit is None:
            return None
        answer = edit.answer
        shown = _for_display(edit.text)
        return EditedPrediction(edit.positions, shown, _prediction(model, answer), confidence(answer), _reply(answer))

    prediction = _prediction(model, attribution.answer)
    return Explanation(
        location=rows.location(row),
        text=_for_display(text),
        prediction=prediction,
        explained=model.name_of(attribution.target.label),
        confidence=confidence(attribution.answer),
        label=truth,
        right=None if truth is None else truth == prediction,
        words=words,
        subset=[words[position].word for position in attribution.subset.positions] if attribution.subset else [],
        subset_trial=trial(attribution.subset),
        flip=[words[position].word for position in attribution.flip.positions] if attribution.flip else None,
        flip_trial=trial(attribution.flip),
        neighbours=neighbours,
        passes=attribution.passes,
        columns=_cells(rows, row),
        reply=_reply(attribution.answer),
        is_default=attribution.is_default,
    )
