"""`explain`: why a model gave its answer for each of some texts."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trader_jax.config.audit import ExplainOptions
from trader_jax.data.dataset import Dataset, Label
from trader_jax.data.location import RowLocation
from trader_jax.data.spans import word_spans
from trader_jax.data.tokenizer import PAIR_MARK, split_words
from trader_jax.errors import UserError
from trader_jax.models.model import Classified, Model
from trader_jax.probes.asking import run_searches
from trader_jax.probes.explanation import Edit, Reasons, expected_passes, find_reasons
from trader_jax.probes.noise import noise_test
from trader_jax.probes.reading import MOST_WORDS
from trader_jax.reference.baselines import LINEAR_ROWS, similar_texts
from trader_jax.runtime.progress import Progress, silent
from trader_jax.serial import FLAT
from trader_jax.training.results import CommandOutput, Context, DataFacts


@dataclasses.dataclass(frozen=True)
class Word:
    """`weight` is what it adds to the prediction's log-odds. It is `text[start:start + len(word)]`."""

    word: str
    weight: float
    start: int
    examined: bool


@dataclasses.dataclass(frozen=True)
class Trial:
    """The `text` with only the words at `positions`, or without them, and what the model said of it."""

    positions: tuple[int, ...]
    text: str
    prediction: Label
    confidence: float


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
        explained: The class that the weights speak for. If a multi-label model did not give it, they speak against.
        confidence: The probability of that class.
        label: The true label, and `right` whether the prediction equals it. Both are None without labels.
        subset: The fewest words that alone keep the prediction. `subset_trial` shows it.
        flip: The fewest words whose deletion changes it, or None if none were found. `flip_trial` shows it.
        passes: How many texts the model was asked about.
        columns: The row's cells in the user's other columns.
    """

    location: RowLocation = dataclasses.field(metadata=FLAT)
    text: str
    prediction: Label
    explained: str
    confidence: float
    label: Label | None
    right: bool | None
    words: list[Word]
    subset: list[str]
    subset_trial: Trial | None
    flip: list[str] | None
    flip_trial: Trial | None
    neighbours: list[Neighbour]
    passes: int
    columns: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Explanations:
    """The findings of `explain`. `not_reached` has the rows that the budget did not cover."""

    explanations: list[Explanation]
    not_reached: list[int]
    passes: int
    context: Context = dataclasses.field(metadata=FLAT)


def explain(
    model: Model, data: Dataset, options: ExplainOptions, training: Dataset | None = None, progress: Progress = silent
) -> CommandOutput[Explanations]:
    """Explains a classifier's answers for the rows of `data`.

    The nearest training texts come from the rows of `training`, or else of `data`, that the model's record names. For a
    model without a record, they come from all of `training`.
    """
    label = _chosen_label(model, options.label)
    rows, notes = _rows_to_explain(model, data, options.limit)
    try:
        truths = _true_labels(model, rows)
    except UserError as error:
        truths = [None] * len(rows)
        notes.append(f"The labels are not used. {error}")
    texts = list(rows.texts)
    noise = noise_test(model, texts, options.budget, options.seed)
    searches = [find_reasons(model, text, label, options.seed, noise.is_random) for text in texts]
    costs = [expected_passes(text) for text in texts]
    budget = None if options.budget is None else options.budget - noise.passes
    ask = model.resample if noise.is_random else model.classify
    found, spent = run_searches(ask, searches, costs, budget, progress("Explaining", len(texts)))
    reached = {row: reasons for row, reasons in enumerate(found) if reasons}
    if not reached:
        raise UserError(f"--budget={options.budget} does not cover the first text, which needs up to {costs[0]:,}.")

    trained = data if training is None else training
    if model.record.trained or training is None:
        trained = trained.take(_is_trained(model, trained))
    nearest = _neighbours(
        [texts[row] for row in reached], trained.sample(LINEAR_ROWS, options.seed), options.neighbours
    )
    explanations = [
        _explanation(model, rows, row, truths[row], reasons, neighbours)
        for (row, reasons), neighbours in zip(reached.items(), nearest, strict=True)
    ]
    not_reached = np.delete(rows.row_ids, list(reached)).tolist()
    if not_reached:
        notes.append(f"The budget ran out before {len(not_reached)} texts. Their rows are listed as not_reached.")
    if cut := sum(not reasons.read.all() for reasons in reached.values()):
        notes.append(f"In {cut} texts, words past what the model reads have no weight.")
    if long := sum((reasons.read != reasons.examined).any() for reasons in reached.values()):
        notes.append(f"In {long} texts, the weights are of the {MOST_WORDS:,} words in the most telling passages.")
    skipped = {}
    if options.neighbours and not len(trained):
        skipped["neighbours"] = "No training text is known. Give them as --data, beside --text or --test_data."
    facts = DataFacts.of(data, truncated=cut)
    notes = [*model.origin.get("notes", ()), *data.reading.notes, *notes]
    context = Context(model.labels, model.describe(), facts, tuple(notes), skipped, model.thresholds or None)
    return CommandOutput(Explanations(explanations, not_reached, spent + noise.passes, context), model)


def _chosen_label(model: Model, name: str | None) -> int | None:
    if name is not None and not model.multi_label:
        raise UserError("--label picks one label of a multi-label model. Of this model, the prediction is explained.")
    return None if name is None else int(model.classes([(name,)])[0].argmax())


def _is_trained(model: Model, data: Dataset) -> np.ndarray:
    return np.array([fingerprint in model.record.trained for fingerprint in data.fingerprints.tolist()], bool)


def _rows_to_explain(model: Model, data: Dataset, limit: int) -> tuple[Dataset, list[str]]:
    """Of too many rows, those that are new to the model go first: its answers on the others say less."""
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
    return _names(model, decision) if answer.multi_label else model.labels[decision]


def _cells(data: Dataset, row: int) -> dict[str, str]:
    return {name: cells[row] for name, cells in data.columns.items() if name != data.reading.label_column}


def _shown(text: str) -> str:
    return text.replace(PAIR_MARK, "\n")


def _neighbours(texts: Sequence[str], trained: Dataset, count: int) -> list[list[Neighbour]]:
    return [
        [
            Neighbour(
                trained.location(row), _shown(trained.texts[row]), trained.labels[row], similarity, _cells(trained, row)
            )
            for row, similarity in nearest
        ]
        for nearest in similar_texts(texts, trained.texts, split_words, count)
    ]


def _explanation(
    model: Model, rows: Dataset, row: int, truth: Label | None, reasons: Reasons, neighbours: list[Neighbour]
) -> Explanation:
    text = rows.texts[row]
    words = [
        Word(text[start:end], weight, start, examined)
        for (start, end), weight, examined in zip(
            word_spans(text), reasons.weights.tolist(), reasons.examined.tolist(), strict=True
        )
    ]

    def trial(edit: Edit | None) -> Trial | None:
        if edit is None:
            return None
        confidence = float(edit.answer.probabilities[0, reasons.claim.label])
        return Trial(edit.positions, _shown(edit.text), _prediction(model, edit.answer), confidence)

    prediction = _prediction(model, reasons.answer)
    return Explanation(
        location=rows.location(row),
        text=_shown(text),
        prediction=prediction,
        explained=model.labels[reasons.claim.label],
        confidence=float(reasons.answer.probabilities[0, reasons.claim.label]),
        label=truth,
        right=None if truth is None else truth == prediction,
        words=words,
        subset=[words[place].word for place in reasons.subset.positions] if reasons.subset else [],
        subset_trial=trial(reasons.subset),
        flip=[words[place].word for place in reasons.flip.positions] if reasons.flip else None,
        flip_trial=trial(reasons.flip),
        neighbours=neighbours,
        passes=reasons.passes,
        columns=_cells(rows, row),
    )
