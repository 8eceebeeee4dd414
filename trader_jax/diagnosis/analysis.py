"""Trace divergence analysis of a corpus, streamed: memory does not grow with the number of steps."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from trader_jax.data.batching import pass_rows
from trader_jax.data.corpus import Corpus
from trader_jax.diagnosis.divergence import contributions, faulty_dimensions
from trader_jax.diagnosis.machines import Machines, Moments, RunningMoments, merge, r_squared, solve
from trader_jax.diagnosis.traces import state_size, trace
from trader_jax.models.networks.table import TableModel, check_ids
from trader_jax.runtime.progress import Progress, silent
from trader_jax.runtime.sharding import fetch_own, gathered, own_share, replicate, shard

# Texts are dealt into this many groups for each machine, and resampling draws whole groups.
GROUPS = 16
KEPT_TEXTS = 30
# A resample's cost grows with the cube of the state's size. Past this size there are fewer, down to a quarter.
WIDE_STATE = 1024

_trace = jax.jit(trace)


class DivergedText(NamedTuple):
    row: int
    prediction: int
    positions: tuple[int, ...]


class Stability(NamedTuple):
    """What resampling the texts does to a diagnosis.

    `overlap` is the mean share of the faulty set that is found again among as many top dimensions, and `chance` the
    share that a random set would find. The R² are medians on the texts that a resample left out.
    """

    overlap: float
    chance: float
    r2_oracle: float | None
    r2_buggy: float | None


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    """`outcome` is `diagnosed`, `no_misclassified_text`, `no_correct_text` or `no_diverged_step`.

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
    diverged_texts: tuple[DivergedText, ...] = ()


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
    """Finds the dimensions of a model's state that are to blame for its mistakes on a corpus of any size.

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
        progress: Is told of each batch.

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
    size, model = state_size(model), replicate(model)
    groups, predicted = _gather(model, corpus, progress)
    wrong = np.flatnonzero(_is_wrong(predicted, corpus.labels) & (corpus.lengths > 0))
    nothing = Diagnosis("no_misclassified_text", len(corpus), len(wrong), np.zeros(size), np.zeros(size, bool))
    if not len(wrong):
        return nothing
    if not any(part.steps for part in groups[0]):
        return dataclasses.replace(nothing, outcome="no_correct_text")

    machines = Machines(*(solve(merge(side), size, ridge) for side in groups))
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    resamples = math.ceil(resamples * np.clip((WIDE_STATE / size) ** 3, 0.25, 1))
    # One misclassified text resamples to itself, which would look perfectly stable.
    drawable = resamples if sum(part.steps > 0 for part in groups[1]) > 1 else 0
    redrawn = [_resample(groups, size, ridge, random) for _ in range(drawable)]
    mistakes = corpus.take(wrong)
    every = [_Resample(machines, np.ones(GROUPS, int), []), *redrawn]
    scores, diverged = _score(model, mistakes, wrong % GROUPS, every, aggregation)
    if not diverged.any():
        return dataclasses.replace(nothing, outcome="no_diverged_step", machines=machines)
    faulty = faulty_dimensions(scores[0], theta)
    marks = np.split(diverged, mistakes.offsets[1:-1])
    densest = np.argsort([-own.sum() / (len(own) + 5) for own in marks], kind="stable")[:KEPT_TEXTS]
    return dataclasses.replace(
        nothing,
        outcome="diagnosed",
        scores=scores[0],
        faulty=faulty,
        machines=machines,
        stability=_stability(faulty, scores[1:], redrawn) if redrawn and faulty.any() else None,
        diverged_words=_counted(mistakes.tokens[diverged]),
        buggy_words=_counted(mistakes.tokens),
        diverged_texts=tuple(
            DivergedText(int(wrong[text]), int(predicted[wrong[text]]), tuple(np.flatnonzero(marks[text]).tolist()))
            for text in densest
            if marks[text].any()
        ),
    )


def _is_wrong(predicted: Int[np.ndarray, " texts"], labels: Int[np.ndarray, "texts *classes"]) -> np.ndarray:
    return predicted != labels if labels.ndim == 1 else labels[np.arange(len(labels)), predicted] == 0


def _counted(tokens: Int[np.ndarray, " tokens"]) -> Counter[int]:
    words, counts = np.unique(tokens, return_counts=True)
    return Counter(dict(zip(words.tolist(), counts.tolist(), strict=True)))


def _traces(model: TableModel, corpus: Corpus) -> Iterator[tuple[np.ndarray, ...]]:
    """For this process's share of each batch, its row numbers and then the fields of its `Trace`, on the host."""
    for rows, width in pass_rows(corpus.lengths):
        own = own_share(rows)
        batch, count = corpus.batch(own, width), np.count_nonzero(own >= 0)
        yield own[:count], *(fetch_own(field)[:count] for field in _trace(model, *shard((batch.ids, batch.lengths))))


def _gather(
    model: TableModel, corpus: Corpus, progress: Progress
) -> tuple[list[list[Moments]], Int[np.ndarray, " texts"]]:
    """The moments of each group of right and of wrong texts, and every text's prediction."""
    groups = [RunningMoments() for _ in range(2 * GROUPS)]
    predicted = np.zeros(len(corpus), np.int32)
    advance = progress("Tracing", len(corpus))
    for rows, states, logits, real, predictions in _traces(model, corpus):
        predicted[rows] = predictions
        places = _is_wrong(predictions, corpus.labels[rows]) * GROUPS + rows % GROUPS
        for place, group in enumerate(groups):
            steps = real & (places == place)[:, None]
            group.add(states[steps], logits[steps])
        advance(len(rows) * jax.process_count())
    everyone = [_of_all_processes(group.total()) for group in groups if len(corpus)]
    return [everyone[:GROUPS], everyone[GROUPS:]], gathered(predicted).sum(axis=0)


def _of_all_processes(part: Moments) -> Moments:
    parts = list(map(Moments, *(gathered(np.asarray(field)) for field in part)))
    return merge(parts) if len(parts) > 1 else part


def _score(
    model: TableModel,
    mistakes: Corpus,
    group_of: Int[np.ndarray, " texts"],
    fits: list["_Resample"],
    aggregation: str,
) -> tuple[Float[np.ndarray, "fits state"], Bool[np.ndarray, " tokens"]]:
    """The dimensions' scores under each pair of machines, and the steps that diverge under the first."""
    totals, diverged = np.zeros((len(fits), state_size(model))), np.zeros(len(mistakes.tokens), bool)
    for rows, states, _, real, _ in _traces(model, mistakes):
        steps, (texts, times) = states[real].astype(np.float64), np.nonzero(real)
        for number, fit in enumerate(fits):
            total, marks = contributions(fit.machines, steps, aggregation, fit.draws[group_of[rows[texts]]])
            totals[number] += total
            if number == 0:
                diverged[mistakes.offsets[rows[texts]] + times] = marks
    return np.abs(gathered(totals).sum(axis=0)), gathered(diverged).max(axis=0)


class _Resample(NamedTuple):
    machines: Machines
    # How often each group of misclassified texts was drawn.
    draws: Int[np.ndarray, " groups"]
    held_out_r2: list[float | None]


def _resample(groups: list[list[Moments]], size: int, ridge: float, random: np.random.Generator) -> _Resample:
    machines, fits = [], []
    for side in groups:
        filled = np.flatnonzero([part.steps for part in side])
        chosen = random.choice(filled, len(filled))
        machines.append(solve(merge([side[group] for group in chosen]), size, ridge))
        left_out = [side[group] for group in filled if group not in chosen]
        fits.append(r_squared(machines[-1], merge(left_out)) if left_out else None)
    return _Resample(Machines(*machines), np.bincount(chosen, minlength=GROUPS), fits)


def _stability(
    faulty: Bool[np.ndarray, " state"], scores: Float[np.ndarray, "resamples state"], redrawn: list[_Resample]
) -> Stability:
    top = np.argsort(-scores, axis=1, kind="stable")[:, : faulty.sum()]
    found = faulty[top] & (np.take_along_axis(scores, top, axis=1) > 0)
    fits = [[fit for resample in redrawn if (fit := resample.held_out_r2[side]) is not None] for side in (0, 1)]
    oracle, buggy = (float(np.median(side)) if side else None for side in fits)
    return Stability(float(found.mean()), float(faulty.mean()), oracle, buggy)
