"""TRADER's trace divergence analysis of a corpus, streamed so that memory does not grow with its size.

A "machine" is a linear map from the network's state at a step (token) to its logits. The oracle machine is fitted on
correctly classified texts, and the buggy machine on misclassified ones. A step diverges where the two predict different
classes. The faulty dimensions of the state are those that contribute most to that.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from threadpoolctl import threadpool_limits

from trader_jax.data.corpus import Corpus
from trader_jax.diagnosis.divergence import contributions, faulty_dimensions
from trader_jax.diagnosis.machines import Machines, r_squared, solve
from trader_jax.diagnosis.moments import Moments, RunningMoments, merge
from trader_jax.diagnosis.traces import state_size, trace_corpus, trace_widths
from trader_jax.models.networks.table import TableModel, check_ids
from trader_jax.models.networks.table_sizes import with_rounded_table
from trader_jax.runtime.processes import gathered
from trader_jax.runtime.progress import Progress, silent
from trader_jax.runtime.sharding import parallel_workers, replicate

# Each machine's texts are split into this many groups, and the bootstrap draws whole groups.
GROUPS = 16
# The most misclassified texts that a diagnosis lists as examples.
MAX_EXAMPLES = 30
# A resample's cost grows with the cube of the state's size. Past this size there are fewer, down to a quarter.
WIDE_STATE = 512


class DivergedSteps(NamedTuple):
    """The positions of the diverged steps in one misclassified text."""

    row: int
    prediction: int
    positions: tuple[int, ...]


class Stability(NamedTuple):
    """How stable the set of faulty dimensions is under a bootstrap over the texts.

    `overlap` is the mean share of the faulty set that is found again among as many top dimensions, and `chance` the
    share that a random set would find. The R² are medians on the texts that a resample left out.
    """

    overlap: float
    chance: float
    r2_oracle: float | None
    r2_buggy: float | None


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    """The result of `diagnose`: each state dimension's score, and a mask of the faulty dimensions.

    `outcome` is `diagnosed`, `no_misclassified_text`, `no_correct_text` or `no_diverged_step`.

    `diverged_words` and `buggy_words` count, by token id, the diverged steps and all steps of misclassified texts.
    """

    outcome: str
    texts: int
    misclassified: int
    scores: Float[np.ndarray, " state"]
    faulty: Bool[np.ndarray, " state"]
    machines: Machines | None = None
    stability: Stability | None = None
    diverged_words: Counter[int] = dataclasses.field(default_factory=Counter)
    buggy_words: Counter[int] = dataclasses.field(default_factory=Counter)
    diverged_texts: tuple[DivergedSteps, ...] = ()


def diagnose(
    model: TableModel,
    corpus: Corpus,
    key: PRNGKeyArray,
    *,
    theta: float | str = "10%",
    aggregation: str = "steps",
    ridge: float = 0.0,
    resamples: int = 20,
    progress: Progress = silent,
) -> Diagnosis:
    """Finds the dimensions of a model's state that are linked to its mistakes on a corpus of any size.

    It is `trace`, `fit_machines`, `divergence` and `faulty_dimensions`, streamed: one pass fits the machines, and a
    second, over the misclassified texts, scores the dimensions.

    Args:
        model: A network that has states, such as an `RNNClassifier` or a transformer.
        corpus: Labelled texts that the model was not trained on. A text with several labels counts as right when the
            model's top label is among them.
        key: Seeds the resampling.
        theta: The threshold of `faulty_dimensions`.
        aggregation: `steps` or `sum`, as in `divergence`.
        ridge: The penalty of `fit_machines`.
        resamples: How often the texts are drawn again, to see whether the same dimensions come out. A state of more
            than 1,024 dimensions gets fewer, and at least a quarter.
        progress: A callback for progress reports.

    Returns:
        A `Diagnosis`, with its `outcome`, the `scores`, the mask of `faulty` dimensions, and their `stability`.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> network = tj.init_network(tj.Architecture(tj.Cell("lstm"), dim=4, hidden=3, outputs=2), jax.random.key(0))
        >>> random = np.random.default_rng(0)
        >>> model = tj.RNNClassifier(random.normal(size=(20, 4)).astype("float32"), network)
        >>> ids = random.integers(20, size=(40, 6))
        >>> diagnosis = tj.diagnose(model, tj.Corpus.from_texts(ids, ids[:, 0] % 2), jax.random.key(0))
        >>> diagnosis.outcome, int(diagnosis.faulty.sum())
        ('diagnosed', 1)
    """
    check_ids(corpus.tokens, model.words)
    size = state_size(model)
    model = replicate(with_rounded_table(model))
    widths = trace_widths(model, corpus.lengths)
    group_of = np.arange(len(corpus)) % (GROUPS if resamples else 1)
    with _core_left_for_tracing():
        groups, predicted = _collect_moments(model, corpus, widths, group_of, progress)
    wrong = np.flatnonzero(_is_wrong(predicted, corpus.labels) & (corpus.lengths > 0))
    empty = Diagnosis("no_misclassified_text", len(corpus), len(wrong), np.zeros(size), np.zeros(size, bool))
    if not len(wrong):
        return empty
    if not any(part.steps for part in groups.correct):
        return dataclasses.replace(empty, outcome="no_correct_text")

    machines = Machines(solve(merge(groups.correct), size, ridge), solve(merge(groups.misclassified), size, ridge))
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    resamples = math.ceil(resamples * np.clip((WIDE_STATE / size) ** 3, 0.25, 1))
    # One misclassified text resamples to itself, which would look perfectly stable.
    if sum(part.steps > 0 for part in groups.misclassified) < 2:
        resamples = 0
    bootstrap = [_resample(groups, size, ridge, random) for _ in range(resamples)]
    mistakes = corpus.take(wrong)
    fits = [_Resample(machines, np.ones(GROUPS, int), []), *bootstrap]
    with _core_left_for_tracing():
        scores, diverged = _score(model, mistakes, widths, group_of[wrong], fits, aggregation)
    if not diverged.any():
        return dataclasses.replace(empty, outcome="no_diverged_step", machines=machines)
    faulty = faulty_dimensions(scores[0], theta)

    return dataclasses.replace(
        empty,
        outcome="diagnosed",
        scores=scores[0],
        faulty=faulty,
        machines=machines,
        stability=_stability(faulty, scores[1:], bootstrap) if bootstrap and faulty.any() else None,
        diverged_words=_token_counts(mistakes.tokens[diverged]),
        buggy_words=_token_counts(mistakes.tokens),
        diverged_texts=_most_diverged(np.split(diverged, mistakes.offsets[1:-1]), wrong, predicted),
    )


def _most_diverged(
    diverged: list[Bool[np.ndarray, " time"]], rows: Int[np.ndarray, " mistakes"], predicted: Int[np.ndarray, " texts"]
) -> tuple[DivergedSteps, ...]:
    """The texts with the largest shares of diverged steps. Adding 5 to each length down-weights very short texts."""
    shares = np.array([steps.sum() / (len(steps) + 5) for steps in diverged])
    examples = []
    for text in np.argsort(-shares, kind="stable")[:MAX_EXAMPLES]:
        positions = tuple(np.flatnonzero(diverged[text]).tolist())
        if positions:
            examples.append(DivergedSteps(int(rows[text]), int(predicted[rows[text]]), positions))
    return tuple(examples)


def _is_wrong(predicted: Int[np.ndarray, " texts"], labels: Int[np.ndarray, "texts *classes"]) -> np.ndarray:
    return predicted != labels if labels.ndim == 1 else labels[np.arange(len(labels)), predicted] == 0


def _token_counts(tokens: Int[np.ndarray, " tokens"]) -> Counter[int]:
    words, counts = np.unique(tokens, return_counts=True)
    return Counter(dict(zip(words.tolist(), counts.tolist(), strict=True)))


class _GroupMoments(NamedTuple):
    """The least-squares statistics of each group of texts, for the oracle and for the buggy machine."""

    correct: list[Moments]
    misclassified: list[Moments]


def _core_left_for_tracing() -> threadpool_limits:
    """Keeps NumPy off one core. Its idle threads spin, and would slow the thread that traces the next batch."""
    return threadpool_limits(parallel_workers() - 1 or None, "blas")


def _collect_moments(
    model: TableModel, corpus: Corpus, widths: list[int], group_of: Int[np.ndarray, " texts"], progress: Progress
) -> tuple[_GroupMoments, Int[np.ndarray, " texts"]]:
    """The moments of each group of correctly classified and of misclassified texts, and every text's prediction."""
    count = group_of.max(initial=0) + 1
    groups: list[RunningMoments] = []
    predicted = np.zeros(len(corpus), np.int32)
    advance = progress("Tracing", len(corpus))
    for rows, states, logits, predictions in trace_corpus(model, corpus, widths):
        groups = groups or [RunningMoments(states.shape[-1], logits.shape[-1]) for _ in range(2 * count)]
        predicted[rows] = predictions
        numbers = _is_wrong(predictions, corpus.labels[rows]) * count + group_of[rows]
        texts = [(states[text, :length], logits[text, :length]) for text, length in enumerate(corpus.lengths[rows])]
        for number in np.unique(numbers):
            groups[number].add([texts[text] for text in np.flatnonzero(numbers == number)])
        advance(len(rows) * jax.process_count())
    # Each group is dropped as its total is taken, so that a wide state's sums are not held twice.
    totals = [_merge_processes(groups.pop(0).total()) for _ in range(len(groups))]
    return _GroupMoments(totals[:count], totals[count:]), gathered(predicted).sum(axis=0)


def _merge_processes(part: Moments) -> Moments:
    parts = list(map(Moments, *(gathered(np.asarray(field)) for field in part)))
    return merge(parts) if len(parts) > 1 else part


def _score(
    model: TableModel,
    mistakes: Corpus,
    widths: list[int],
    group_of: Int[np.ndarray, " texts"],
    fits: list["_Resample"],
    aggregation: str,
) -> tuple[Float[np.ndarray, "fits state"], Bool[np.ndarray, " tokens"]]:
    """The dimensions' scores under each pair of machines, and the steps that diverge under the first."""
    totals = np.zeros((len(fits), state_size(model)))
    diverged = np.zeros(len(mistakes.tokens), bool)
    for rows, states, _, _ in trace_corpus(model, mistakes, widths):
        real = np.arange(states.shape[1]) < mistakes.lengths[rows, None]
        steps = states[real].astype(np.float64)
        texts, times = np.nonzero(real)
        for number, fit in enumerate(fits):
            total, diverged_steps = contributions(fit.machines, steps, aggregation, fit.draws[group_of[rows[texts]]])
            totals[number] += total
            if number == 0:
                diverged[mistakes.offsets[rows[texts]] + times] = diverged_steps
    return np.abs(gathered(totals).sum(axis=0)), gathered(diverged).max(axis=0)


class _Resample(NamedTuple):
    """The machines of one bootstrap sample, and the R² of each on the groups that were not drawn."""

    machines: Machines
    # How often each group of misclassified texts was drawn.
    draws: Int[np.ndarray, " groups"]
    held_out_r2: list[float | None]


def _resample(groups: _GroupMoments, size: int, ridge: float, random: np.random.Generator) -> _Resample:
    machines = []
    fits = []
    for side in groups:
        filled = np.flatnonzero([part.steps for part in side])
        chosen = random.choice(filled, len(filled))
        machines.append(solve(merge([side[group] for group in chosen]), size, ridge))
        left_out = [side[group] for group in filled if group not in chosen]
        fits.append(r_squared(machines[-1], merge(left_out)) if left_out else None)
    # The misclassified side comes last, so `chosen` has its groups.
    return _Resample(Machines(*machines), np.bincount(chosen, minlength=GROUPS), fits)


def _stability(
    faulty: Bool[np.ndarray, " state"], scores: Float[np.ndarray, "resamples state"], bootstrap: list[_Resample]
) -> Stability:
    top = np.argsort(-scores, axis=1, kind="stable")[:, : faulty.sum()]
    found = faulty[top] & (np.take_along_axis(scores, top, axis=1) > 0)
    oracle_r2, buggy_r2 = zip(*(resample.held_out_r2 for resample in bootstrap), strict=True)
    return Stability(float(found.mean()), float(faulty.mean()), _median(oracle_r2), _median(buggy_r2))


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.median(known)) if known else None
