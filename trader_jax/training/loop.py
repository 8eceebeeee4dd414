"""The one training loop. It runs many steps per dispatch, and many trials through one compiled program."""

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
from trader_jax.runtime.sharding import own_share, replicate, shard, side_by_side
from trader_jax.training.step import Objective, Optimizer, TrainState, apply_gradients, init_state, loss_and_gradients

STEPS_PER_DISPATCH = 50
JUDGEMENTS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """One training run. With a `judge`, the parameters that it scores highest along the way are kept, else the last."""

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
    trials: Sequence[Trial],
    *,
    batch_size: int,
    widths: tuple[int, ...] | None = None,
    stage: str = "Training",
    progress: Progress = silent,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
    stacked: bool | None = None,
) -> list[Fitted]:
    """Trains every trial. Those of one structure and size share a program, whatever their settings and data.

    `stacked` runs them together under `vmap`, the default on an accelerator. A CPU core is already busy with one trial,
    so there they run side by side in threads. Callers that give the same bucket `widths` share compilations.
    """
    if any(len(trial.corpus) == 0 for trial in trials):
        raise UserError("There is no text to train on.")
    widths = widths or bucket_widths(np.concatenate([trial.corpus.lengths for trial in trials]))
    stacked = jax.default_backend() != "cpu" if stacked is None else stacked
    groups = defaultdict(list)
    for number, trial in enumerate(trials):
        groups[_signature(trial) if stacked else number].append(trial)

    kept: dict[Trial, Fitted] = {}
    runs = [_train_group(group, batch_size, widths, kept, checkpointer) for group in groups.values()]
    advance = progress(stage, sum(trial.steps for trial in trials))
    with ThreadPoolExecutor(side_by_side()) as pool:
        while done := sum(pool.map(lambda run: next(run, 0), runs)):
            advance(done)
    return [kept[trial] for trial in trials]


def _signature(trial: Trial) -> tuple:
    leaves, structure = jax.tree.flatten((trial.params, trial.objective, trial.optimizer))
    return structure, tuple(map(np.shape, leaves)), trial.steps


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _train_group(
    group: list[Trial], batch_size: int, widths: tuple[int, ...], kept: dict[Trial, Fitted], checkpointer: Checkpointer
) -> Iterator[int]:
    """Yields the number of steps taken after each dispatch, and records each trial's result in `kept`."""
    steps = group[0].steps
    seeds = [np.asarray(jax.random.key_data(trial.key)) for trial in group]
    parts = [(trial.params, trial.objective, trial.optimizer, seed) for trial, seed in zip(group, seeds, strict=True)]
    own_inputs = [(vars(trial.corpus), type(trial.objective).__name__, bool(trial.judge)) for trial in group]
    name = checkpointer.name_for("training", (parts, own_inputs, steps, batch_size))
    params, objectives, optimizers, key_data = _stack(parts)
    run = _recalled(checkpointer.restore(name), group, params, optimizers)
    del params
    if run.step:
        yield run.step * len(group)
    if run.step < steps:
        objectives, optimizers, key_data, states = replicate((objectives, optimizers, key_data, run.states))
        run = run._replace(states=None)
    lengths = [trial.corpus.lengths for trial in group]
    streams = [
        itertools.islice(trial.batcher(own, batch_size, np.random.default_rng(seed)), run.step, None)
        for trial, own, seed in zip(group, lengths, seeds, strict=True)
    ]
    judge_every = STEPS_PER_DISPATCH * max(1, steps // (STEPS_PER_DISPATCH * JUDGEMENTS))

    for start in range(run.step, steps, STEPS_PER_DISPATCH):
        count = min(STEPS_PER_DISPATCH, steps - start)
        rows = [np.stack(list(itertools.islice(stream, STEPS_PER_DISPATCH))) for stream in streams]
        longest = np.max([own[some] for own, some in zip(lengths, rows, strict=True)], axis=(0, 2))
        batches = [trial.corpus.batch(own_share(some), widths[-1]) for trial, some in zip(group, rows, strict=True)]
        buckets = np.searchsorted(widths, longest)
        states, losses = _advance(
            states, objectives, optimizers, key_data, shard(_stack(batches), 2), buckets, count, widths
        )
        step = start + count
        if not np.isfinite(losses).all():
            raise UserError(
                f"The loss stopped being finite before step {step}. Try a lower --learning_rate, in a new work folder."
            )
        for number, trial in enumerate(group):
            if step == steps or (trial.judge and step % judge_every == 0):
                result = jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)[number]), states.result)  # noqa: B023
                score = trial.judge(result) if trial.judge else 0.0
                if not run.best[number].step or score > run.best[number].score:
                    run.best[number] = Fitted(result, step, score)
        if step == steps or checkpointer.should_save(name):
            checkpointer.save(name, jax.tree.leaves(_Run(step, run.best, None if step == steps else states)))
        yield count * len(group)
    kept.update(zip(group, run.best, strict=True))


class _Run(NamedTuple):
    """What a checkpoint holds. A finished run has no `states`."""

    step: int
    best: list[Fitted]
    states: TrainState | None


def _recalled(arrays: list[np.ndarray] | None, group: list[Trial], params: PyTree, optimizers: Optimizer) -> _Run:
    """The run that `arrays` hold, or else a new one."""
    finished = arrays is not None and arrays[0] == group[0].steps
    run = _Run(0, [Fitted(trial.params, 0, 0.0) for trial in group], None if finished else _start(params, optimizers))
    if arrays is None:
        return run
    step, best, states = jax.tree.unflatten(jax.tree.structure(run), arrays)
    best = [Fitted(jax.tree.map(jnp.asarray, each.params), int(each.step), float(each.score)) for each in best]
    return _Run(int(step), best, states)


_start = jax.jit(jax.vmap(init_state))


@functools.partial(jax.jit, static_argnames="widths", donate_argnames="states")
def _advance(
    states: TrainState,
    objectives: Objective,
    optimizers: Optimizer,
    key_data: Int[Array, "trials words"],
    batches: Batch,
    buckets: Int[Array, " steps"],
    count: int,
    widths: tuple[int, ...],
) -> tuple[TrainState, Float[Array, " trials"]]:
    """Takes `count` steps for each trial. Every bucket is a branch, so that batches come in any order."""

    def run(state: TrainState, objective: Objective, optimizer: Optimizer, seed: Array, own: Batch) -> tuple:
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
        return jax.vmap(run)(*arguments)
    return jax.tree.map(lambda leaf: leaf[None], run(*jax.tree.map(lambda leaf: leaf[0], arguments)))
