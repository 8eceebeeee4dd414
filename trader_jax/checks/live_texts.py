"""For `unlabelled_data`: how far live texts have drifted, which would be declined, and which to label next.

The user's model is never called. The reference model stands in for it.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from trader_jax.checks.copies import NO_COPY, find_copies
from trader_jax.checks.declining import REFERENCE, HeldOutAnswers, declined_topics
from trader_jax.checks.drift import ShiftedWord, separability, separability_by_chance, shifted_words
from trader_jax.checks.registry import CheckInputs
from trader_jax.checks.selection import choose_texts, uncertainty
from trader_jax.checks.text_samples import MAX_COMPARED, TextSamples
from trader_jax.checks.topics import Topic, find_topics
from trader_jax.data.dataset import Dataset
from trader_jax.data.groups import related_to, resampler_of
from trader_jax.data.row_table import RowTable, row_table
from trader_jax.data.splits import rows_with_keys
from trader_jax.models.declining import top_probability
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.reference.features import text_features
from trader_jax.serial import NULLABLE
from trader_jax.stats.intervals import Interval

TO_LABEL_FILE = "to_label.csv"
# Words are counted in at most so many texts of each side, and so many live texts are encoded to choose from.
MAX_COUNTED = 20_000
MAX_POOL = 4000
# A tenth of the pool is chosen, within these bounds.
MIN_CHOSEN = 20
MAX_CHOSEN = 200
# A smaller AUROC is not called drift, even where there are enough texts to tell it from 0.5.
MIN_DRIFT = 0.55


@dataclasses.dataclass(frozen=True, eq=False)
class LiveTexts:
    """The user's unlabelled texts.

    Attributes:
        data: The rows, none of which is empty.
        column_names: What the labelled data calls its columns `text`, `text_pair` and `label`.
    """

    data: Dataset
    column_names: dict[str, str]


@dataclasses.dataclass(frozen=True)
class LiveDeclined:
    """The distinct new live texts that the reference model is unsure of.

    Attributes:
        share: How many of them fall below its threshold.
        held_out: The control: the same share of the held-out texts that have a class.
        topics: Those among them that the training rows have little of.
        compared: How many of them were searched for topics.
    """

    share: Interval
    held_out: float
    topics: list[Topic]
    compared: int


@dataclasses.dataclass(frozen=True)
class LiveFindings:
    """How live texts differ from the known ones.

    Attributes:
        texts: How many live texts there are.
        compared: How many of them `drift` and `topics` come from.
        known: What they are compared with: `training`, or without training rows `held-out`.
        drifted: Whether `drift` is clearly above 0.5.
        drift: The AUROC of a classifier that tells live texts from known ones. None with too few texts.
        control: The same for two random halves of the known texts.
        held_out: The same for the held-out texts against the training texts.
        more_common: The words that live texts have far more often.
        less_common: Those that they have far less often.
        topics: The topics that they have far more often.
        pool: How many distinct live texts, none a copy of a labelled row, were considered for labelling.
        chosen: How many of those are in `to_label.csv`.
        declined: What the reference model would decline, unless a text has several labels.
    """

    texts: int
    compared: int
    known: str
    drifted: bool
    drift: Interval | None = dataclasses.field(metadata=NULLABLE)
    control: Interval | None
    held_out: Interval | None
    more_common: list[ShiftedWord]
    less_common: list[ShiftedWord]
    topics: list[Topic]
    pool: int
    chosen: int
    declined: LiveDeclined | None = None


def examine_live_texts(
    inputs: CheckInputs, live: LiveTexts, labelled: Dataset, test: Dataset, encoder: FrozenEncoder | None
) -> tuple[LiveFindings, RowTable]:
    """Compares live texts with the training rows, and gives the table of those to label.

    Args:
        inputs: The scored rows and the reference model.
        live: The unlabelled texts.
        labelled: All of the user's labelled rows. No copy of one is chosen.
        test: The test rows. Like `labelled`, they only keep texts from being chosen.
        encoder: Lets texts be compared by meaning too.
    """
    seed = inputs.seed
    answers = HeldOutAnswers.of(inputs)
    known = inputs.train.data if inputs.train else answers.data
    known_sample = known.sample(MAX_COMPARED, seed)
    samples = TextSamples(live.data.sample(MAX_COMPARED, seed), known_sample, encoder)
    advance = inputs.progress("Measuring drift", 1)
    drift = separability(samples, seed)
    held_out = None
    if inputs.train:
        held_out = separability(TextSamples(answers.data.sample(MAX_COMPARED, seed), known_sample, encoder), seed)
    words = shifted_words(TextSamples(live.data.sample(MAX_COUNTED, seed), known.sample(MAX_COUNTED, seed)))
    topics = find_topics(samples)
    advance(1)

    pool = _new_texts(inputs, live.data, labelled, [answers.data, test])
    chosen, probabilities = _choose(inputs, pool, encoder)
    findings = LiveFindings(
        texts=len(live.data),
        compared=len(samples.new),
        known="training" if inputs.train else "held-out",
        drifted=drift is not None and drift.low > 0.5 and drift.value >= MIN_DRIFT,
        drift=drift,
        control=separability_by_chance(samples, seed),
        held_out=held_out,
        more_common=words[0],
        less_common=words[1],
        topics=topics,
        pool=len(pool),
        chosen=len(chosen),
        declined=None if probabilities is None else _declined(inputs, answers, pool, probabilities),
    )
    return findings, _table(chosen, live.column_names)


def _new_texts(inputs: CheckInputs, live: Dataset, labelled: Dataset, held_out: Sequence[Dataset]) -> Dataset:
    """A sample of the distinct texts that copy no labelled row, and whose labels could leak no held-out row."""
    is_new = np.zeros(len(live), bool)
    is_new[np.unique(live.fingerprints, return_index=True)[1]] = True
    is_new &= ~np.isin(live.fingerprints, labelled.fingerprints)
    is_new &= ~rows_with_keys(dataclasses.replace(live, links=live.links[:, :0]), inputs.model.record.trained)
    pool = live.take(is_new).sample(MAX_POOL, inputs.seed)
    if not len(pool):
        return pool
    (sources,) = find_copies([pool], labelled)
    return pool.take((sources == NO_COPY) & ~related_to(pool, held_out))


def _choose(
    inputs: CheckInputs, pool: Dataset, encoder: FrozenEncoder | None
) -> tuple[Dataset, Float[np.ndarray, "pool labels"] | None]:
    """The texts to label, and the reference's probabilities for the pool. Without a reference, all are as uncertain."""
    if not len(pool):
        return pool, None
    texts = list(pool.texts)
    count = int(np.clip(len(pool) // 10, MIN_CHOSEN, MAX_CHOSEN))
    reference = inputs.reference
    if reference is None:
        # At random, since a file may be sorted.
        uncertainties = 1 + 0.01 * inputs.random().random(len(pool))
        return pool.take(choose_texts(texts, text_features(texts, encoder), uncertainties, count)), None
    known = reference.features if reference.model.uses_encoder else reference.features.without_encoder()
    features = known.of(texts, inputs.progress)
    probabilities = reference.model.probabilities(np.arange(len(pool)), features)
    uncertainties = uncertainty(probabilities, reference.model.multi_label)
    return pool.take(choose_texts(texts, features, uncertainties, count)), probabilities


def _declined(
    inputs: CheckInputs, answers: HeldOutAnswers, pool: Dataset, probabilities: Float[np.ndarray, "pool labels"]
) -> LiveDeclined | None:
    if REFERENCE not in answers.confidences or answers.outside.all():
        return None
    threshold = answers.default_threshold(REFERENCE)
    is_declined = top_probability(probabilities, answers.own_class) < threshold
    declined = pool.take(is_declined).sample(MAX_COMPARED, inputs.seed)
    return LiveDeclined(
        share=resampler_of(pool).proportion(is_declined),
        held_out=float((answers.confidences[REFERENCE][~answers.outside] < threshold).mean()),
        topics=declined_topics(inputs, declined, answers.data.take(~answers.outside)),
        compared=len(declined),
    )


def _table(chosen: Dataset, names: dict[str, str]) -> RowTable:
    """Texts and labels go by their names in the labelled data, so that the filled-in file can join it."""
    label = names["label"]
    columns = row_table(chosen, {label: [""] * len(chosen)}, first=("text", "text_pair", label)).columns
    renamed = {ours: theirs for ours, theirs in names.items() if ours != "label" and theirs not in columns}
    return RowTable({renamed.get(name, name): cells for name, cells in columns.items()})
