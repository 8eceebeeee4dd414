import dataclasses
import itertools
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import assert_trees_close, on_cpus, random_corpus, random_model, same_bits
from scipy import stats

from trader_jax import UserError
from trader_jax.data.batching import batch_widths, bucket_widths, training_rows
from trader_jax.models.inference import map_texts
from trader_jax.runtime import noise
from trader_jax.training.loop import TrainingRun, fit
from trader_jax.training.step import Optimizer, warmup_and_decay
from trader_jax.training.tasks.losses import CrossEntropy, cross_entropy
from trader_jax.training.trainer import Trainer, validation_score

KEY = jax.random.key(0)


def trial(**changes):
    first = TrainingRun(
        random_model("rnn"), CrossEntropy(), Optimizer(1e-2, 1e-2), random_corpus(50, longest=16), KEY, 60
    )
    return dataclasses.replace(first, **changes)


@pytest.mark.parametrize("seed", range(5))
def test_buckets_are_few_and_cut_padding_and_an_epoch_holds_every_row(seed):
    lengths = np.random.default_rng(seed).lognormal(3.5, 0.9, 1000).astype(int)
    widths = bucket_widths(lengths)
    epoch = list(itertools.islice(training_rows(lengths, 24, np.random.default_rng(0)), 42))
    assert len(widths) <= 4 and widths[-1] >= lengths.max()
    assert set(np.concatenate(epoch)) == set(range(1000))
    padded = sum(24 * widths[np.searchsorted(widths, lengths[rows].max())] for rows in epoch)
    assert padded < 0.4 * 1000 * lengths.max()
    longest = [lengths[rows].max() for rows in epoch]
    by_batch = np.array(batch_widths(lengths, 24))
    assert by_batch[-1] >= lengths.max() and 24 * by_batch[np.searchsorted(by_batch, longest)].sum() <= padded


def test_one_pass_gives_every_text_whole():
    corpus = random_corpus(300, longest=90, shortest=0)
    sums = map_texts(lambda batch, _: (batch.ids * np.arange(1, batch.ids.shape[1] + 1)).sum(axis=1), corpus)
    assert sums.tolist() == [corpus[row] @ np.arange(1, len(corpus[row]) + 1) for row in range(300)]


def test_noise_is_normal_independent_and_blind_to_padding():
    draws = np.asarray(noise.normal(KEY, (40, 50, 50), stream=0))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    others = [np.roll(draws, 1, axis) for axis in range(3)]
    others += [noise.normal(KEY, draws.shape, stream=1), noise.normal(jax.random.key(1), draws.shape, stream=0)]
    assert all(abs(np.corrcoef(draws.ravel(), np.ravel(other))[0, 1]) < 0.015 for other in others)
    np.testing.assert_array_equal(noise.normal(KEY, (3, 7, 50), stream=0), draws[:3, :7])


@jax.default_matmul_precision("highest")
def test_the_loop_on_a_compacted_table_equals_pytorch_adam_on_the_whole_table():
    torch = pytest.importorskip("torch")
    job = trial(params=random_model("rnn", words=3000))
    job = dataclasses.replace(job, corpus=dataclasses.replace(job.corpus, tokens=job.corpus.tokens * 97))
    ours = Trainer(8, (8, 16)).fit([job])[0].params

    leaves, structure = jax.tree.flatten(job.params)
    tensors = [torch.tensor(np.asarray(leaf)) for leaf in leaves]
    adam = torch.optim.Adam(tensors, 1e-2)
    gradient = jax.jit(jax.grad(lambda model, batch: cross_entropy(model(batch.ids, batch.lengths), batch)))
    random = np.random.default_rng(np.asarray(jax.random.key_data(KEY)))
    for rows in itertools.islice(training_rows(job.corpus.lengths, 8, random), 60):
        model = jax.tree.unflatten(structure, [tensor.numpy().copy() for tensor in tensors])
        for tensor, leaf in zip(tensors, jax.tree.leaves(gradient(model, job.corpus.batch(rows, 16))), strict=True):
            tensor.grad = torch.tensor(np.asarray(leaf))
        torch.nn.utils.clip_grad_norm_(tensors[:-1], 1.0)
        adam.step()
    assert_trees_close(ours, [tensor.numpy() for tensor in tensors], atol=5e-3)
    assert not same_bits(ours.table, job.params.table)


@jax.default_matmul_precision("highest")
def test_stacked_trials_equal_trials_run_alone():
    jobs = [trial(), trial(optimizer=Optimizer(3e-3, 1e-3), corpus=random_corpus(41, seed=1), key=jax.random.key(1))]
    together = fit(jobs, batch_size=8, widths=(8, 16), stacked=True)
    for job, result in zip(jobs, together, strict=True):
        assert_trees_close(result.params, fit([job], batch_size=8, widths=(8, 16))[0].params, atol=1e-3)


@pytest.mark.parametrize("steps", [7, 50, 1234])
def test_the_rate_rises_for_a_tenth_of_the_steps_and_falls_to_zero(steps):
    done = np.arange(steps + 1)
    rates = jax.jit(lambda rate, steps: warmup_and_decay(rate, steps)(done))(0.01, steps)
    np.testing.assert_allclose(rates, 0.01 * np.minimum(10 * (done + 1) / steps, (1 - done / steps) / 0.9), atol=2e-8)


def test_the_best_step_on_validation_is_kept():
    scores = iter([1, 5, 2])
    best = fit([trial(steps=150, judge=lambda params: next(scores))], batch_size=8, widths=(8, 16))[0]
    assert (best.step, best.score) == (100, 5)
    assert_trees_close(best.params, fit([trial(steps=100)], batch_size=8, widths=(8, 16))[0].params, atol=1e-4)


def test_validation_sees_trained_and_untrained_words():
    validation = random_corpus(40, seed=3, words=60)
    job = trial(params=random_model("rnn", words=60))
    best = Trainer(8, (8, 16), validation).fit([job], keep_best=True)[0]
    assert best.score == pytest.approx(validation_score(best.params, validation), abs=1e-7)


def test_a_loss_that_is_not_finite_stops_training():
    model = random_model("rnn")
    with pytest.raises(UserError, match="stopped being finite"):
        fit([trial(params=model.with_table(model.table[...] * np.nan))], batch_size=8, widths=(8, 16))


def test_the_step_functions_run_under_pmap():
    """Two devices that average their gradients take the step that one takes on the whole batch."""
    program = """
import functools, jax, numpy as np
from helpers import assert_trees_close, random_corpus, random_model, whole
from trader_jax.training.tasks.losses import CrossEntropy
from trader_jax.training.step import Optimizer, apply_gradients, init_state, loss_and_gradients
optimizer, batch = Optimizer(1e-2, 1e-2), whole(random_corpus(8))
def step(state, batch, combine):
    _, gradients = loss_and_gradients(state.params, CrossEntropy(), optimizer, batch, jax.random.key(0))
    return apply_gradients(state, optimizer, combine(gradients))
state = init_state(random_model(), optimizer)
halves = jax.tree.map(lambda leaf: leaf.reshape(2, 4, *leaf.shape[1:]), batch)
averaged = functools.partial(step, combine=lambda gradients: jax.lax.pmean(gradients, "devices"))
both = jax.pmap(averaged, "devices", in_axes=(None, 0))(state, halves)
assert_trees_close(jax.tree.map(lambda leaf: np.asarray(leaf)[1], both), step(state, batch, lambda own: own), 1e-4)
"""
    subprocess.run([sys.executable, "-c", program], env=on_cpus(2), check=True)
