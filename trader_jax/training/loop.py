"""The one training loop. It runs many steps per dispatch, and many runs through one compiled program."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from trader_jax.data.batching import Batcher, bucket_widths, training_rows
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.errors import UserError
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.runtime.sharding import own_share, parallel_workers, replicate, shard
from trader_jax.training.step import Objective, Optimizer, TrainState, apply_gradients, init_state, loss_and_gradients

# Steps in one call of the compiled program.
STEPS_PER_DISPATCH = 50
# About how often a run's `judge` is called.
EVALUATIONS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingRun:
    """What to train, on what, and for how long.

    Attributes:
        params: The initial weights.
        objective: The loss.
        key: Fixes the order of the rows, and any randomness in the loss.
        judge: Scores the weights about ten times along the way, and the best are kept. Without it, the last are.
        batcher: Draws the row numbers of each batch.
    """

    params: PyTree
    objective: Objective
    optimizer: Optimizer
    corpus: Corpus
    key: PRNGKeyArray
    steps: int
    judge: Callable[[PyTree], float] | None = None
    batcher: Batcher = training_rows


class Fitted(NamedTuple):
    """The kept parameters, the step that they come from, and their judge's score, which is 0 without a judge."""

    params: PyTree
    step: int
    score: float


def fit(
    runs: Sequence[TrainingRun],
    *,
    batch_size: int,
    widths: tuple[int, ...] | None = None,
    stage: str = "Training",
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
    stacked: bool | None = None,
) -> list[Fitted]:
    """Trains every run. Those of one structure and size share a compiled program, whatever their settings and data.

    `stacked` trains them together under `vmap`, the default on an accelerator. A CPU core is already busy with one run,
    so there each gets a thread. Callers that give the same bucket `widths` share compilations.
    """
    if any(len(run.corpus) == 0 for run in runs):
        raise UserError("There is no text to train on.")
    widths = widths or bucket_widths(np.concatenate([run.corpus.lengths for run in runs]))
    stacked = jax.default_backend() != "cpu" if stacked is None else stacked
    groups = defaultdict(list)
    for number, run in enumerate(runs):
        groups[_signature(run) if stacked else number].append(run)

    results: dict[TrainingRun, Fitted] = {}
    generators = [_train_group(group, batch_size, widths, results, checkpointer) for group in groups.values()]
    advance = progress(stage, sum(run.steps for run in runs))
    with ThreadPoolExecutor(parallel_workers()) as pool:
        # The groups take turns, one dispatch each, until all are finished.
        while steps_taken := sum(pool.map(lambda generator: next(generator, 0), generators)):
            advance(steps_taken)
    return [results[run] for run in runs]


def _signature(run: TrainingRun) -> tuple:
    leaves, structure = jax.tree.flatten((run.params, run.objective, run.optimizer))
    return structure, tuple(map(np.shape, leaves)), run.steps


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _train_group(
    group: list[TrainingRun],
    batch_size: int,
    widths: tuple[int, ...],
    results: dict[TrainingRun, Fitted],
    checkpointer: Checkpointer,
) -> Iterator[int]:
    """Yields the number of steps taken after each dispatch, and records each run's result in `results`."""
    steps = group[0].steps
    seeds = [np.asarray(jax.random.key_data(run.key)) for run in group]
    parts = [(run.params, run.objective, run.optimizer, seed) for run, seed in zip(group, seeds, strict=True)]
    other_inputs = [(vars(run.corpus), type(run.objective).__name__, bool(run.judge)) for run in group]
    # The checkpoint is named by a hash of all that the result depends on.
    name = checkpointer.name_for("training", (parts, other_inputs, steps, batch_size))
    params, objectives, optimizers, key_data = _stack(parts)
    saved = _restore_or_start(checkpointer.restore(name), group, params, optimizers)
    del params
    if saved.step:
        yield saved.step * len(group)
    if saved.step < steps:
        objectives, optimizers, key_data, states = replicate((objectives, optimizers, key_data, saved.states))
        saved = saved._replace(states=None)
    lengths = [run.corpus.lengths for run in group]
    # A resumed run skips the batches that it has seen.
    streams = [
        itertools.islice(run.batcher(own, batch_size, np.random.default_rng(seed)), saved.step, None)
        for run, own, seed in zip(group, lengths, seeds, strict=True)
    ]
    evaluate_every = STEPS_PER_DISPATCH * max(1, steps // (STEPS_PER_DISPATCH * EVALUATIONS))

    for start in range(saved.step, steps, STEPS_PER_DISPATCH):
        count = min(STEPS_PER_DISPATCH, steps - start)
        rows = [np.stack(list(itertools.islice(stream, STEPS_PER_DISPATCH))) for stream in streams]
        longest = np.max([own[some] for own, some in zip(lengths, rows, strict=True)], axis=(0, 2))
        batches = [run.corpus.batch(own_share(some), widths[-1]) for run, some in zip(group, rows, strict=True)]
        buckets = np.searchsorted(widths, longest)
        states, losses = _advance(
            states, objectives, optimizers, key_data, shard(_stack(batches), 2), buckets, count, widths
        )
        step = start + count
        if not np.isfinite(losses).all():
            raise UserError(
                f"The loss stopped being finite before step {step}. Try a lower --learning_rate, in a new work folder."
            )
        for number, run in enumerate(group):
            if step == steps or (run.judge and step % evaluate_every == 0):
                result = jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)[number]), states.result)  # noqa: B023
                score = run.judge(result) if run.judge else 0.0
                if not saved.best[number].step or score > saved.best[number].score:
                    saved.best[number] = Fitted(result, step, score)
        if step == steps or checkpointer.should_save(name):
            checkpointer.save(
                name, jax.tree.leaves(_LoopCheckpoint(step, saved.best, None if step == steps else states))
            )
        yield count * len(group)
    results.update(zip(group, saved.best, strict=True))


class _LoopCheckpoint(NamedTuple):
    """What a checkpoint holds. A finished run has no `states`."""

    step: int
    best: list[Fitted]
    states: TrainState | None


def _restore_or_start(
    arrays: list[np.ndarray] | None, group: list[TrainingRun], params: PyTree, optimizers: Optimizer
) -> _LoopCheckpoint:
    """The checkpoint that `arrays` hold, or else one at step 0."""
    finished = arrays is not None and arrays[0] == group[0].steps
    states = None if finished else _init_states(params, optimizers)
    new = _LoopCheckpoint(0, [Fitted(run.params, 0, 0.0) for run in group], states)
    if arrays is None:
        return new
    step, best, states = jax.tree.unflatten(jax.tree.structure(new), arrays)
    best = [Fitted(jax.tree.map(jnp.asarray, each.params), int(each.step), float(each.score)) for each in best]
    return _LoopCheckpoint(int(step), best, states)


_init_states = jax.jit(jax.vmap(init_state))


@functools.partial(jax.jit, static_argnames="widths", donate_argnames="states")
def _advance(
    states: TrainState,
    objectives: Objective,
    optimizers: Optimizer,
    key_data: Int[Array, "runs words"],
    batches: Batch,
    buckets: Int[Array, " steps"],
    count: int,
    widths: tuple[int, ...],
) -> tuple[TrainState, Float[Array, " runs"]]:
    """Takes `count` steps for each run. Each padded width is a branch of one program, so batches come in any order."""

    def take_steps(state: TrainState, objective: Objective, optimizer: Optimizer, seed: Array, own: Batch) -> tuple:
        def at_width(width: int, params: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple:
            return loss_and_gradients(params, objective, optimizer, batch.narrowed(width), key)

        def take_step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, total = carry
            batch = jax.tree.map(lambda leaf: leaf[index], own)
            key = jax.random.fold_in(jax.random.wrap_key_data(seed), state.step)
            branches = [functools.partial(at_width, width) for width in widths]
            loss, gradients = jax.lax.switch(buckets[index], branches, state.params, batch, key)
            return apply_gradients(state, optimizer, gradients), total + loss

        return jax.lax.fori_loop(0, count, take_step, (state, jnp.zeros(())))

    arguments = (states, objectives, optimizers, key_data, batches)
    if len(key_data) > 1:
        return jax.vmap(take_steps)(*arguments)
    return jax.tree.map(lambda leaf: leaf[None], take_steps(*jax.tree.map(lambda leaf: leaf[0], arguments)))
