import jax
import numpy as np
import pytest
from helpers import random_corpus, random_model, same_bits, whole
from scipy.special import log_softmax, softmax

import trader_jax as tj
from trader_jax import Corpus
from trader_jax.data.tokenizer import WordTokenizer
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.changes import words_that_moved
from trader_jax.repairs.regulation import FixedNoiseLoss, perturbation

KEY = jax.random.key(0)


@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
def test_regulation_changes_only_the_training_words(kind):
    model = random_model(kind, words=40)
    corpus = random_corpus(48, longest=8)
    faulty = np.ones(model.architecture.state_size, bool)
    batch = whole(corpus)
    regulated = tj.regulate(model, corpus, faulty, KEY, epsilon=0.3, steps=100, learning_rate=0.01)
    assert same_bits(regulated.network, model.network)
    assert same_bits(regulated.table[30:], model.table[30:])
    assert (regulated.table[:30] != model.table[:30]).any(axis=1).all()
    loss = jax.jit(lambda each: tj.divergence_loss(each, batch, faulty, KEY, epsilon=0.3))
    assert loss(regulated) < 0.9 * loss(model)


@pytest.mark.parametrize("shared", [False, True])
def test_noise_touches_only_faulty_dimensions_at_its_scale(shared):
    faulty = np.isin(np.arange(17), [1, 3, 6, 7, 12])
    inputs, state = perturbation([5, 6, 6], (2000, 3), faulty, KEY, epsilon=0.2, shared=shared)
    np.testing.assert_allclose(inputs.std(axis=(0, 1)), 0.2 * faulty[:5], rtol=0.06)
    np.testing.assert_allclose(state.std(axis=0), 1e-4 * faulty[5:], rtol=0.06)
    assert np.array_equal(inputs[..., 1], inputs[..., 3]) == np.array_equal(state[:, 1], state[:, 2]) == shared
    assert not np.array_equal(state[:, 1], state[:, 7])


@pytest.mark.parametrize("artifact", [False, True])
@jax.default_matmul_precision("highest")
def test_the_loss_equals_a_loop_in_numpy(artifact):
    model = random_model("rnn")
    batch = whole(random_corpus(5))
    faulty = np.arange(11) % 2 == 0
    settings = {"epsilon": 0.5, "state_noise": 0.2}
    inputs, state = map(np.asarray, perturbation([5, 6], batch.ids.shape, faulty, KEY, shared=artifact, **settings))
    bias, input_kernel, kernel, head, head_bias, table = map(np.asarray, jax.tree.leaves(model))
    expected = 0
    for row in range(5):
        clean = noisy = np.zeros(6)
        for time, x in enumerate(table[batch.ids[row, : batch.lengths[row]]]):
            clean = np.tanh(x @ input_kernel + clean @ kernel + bias)
            noisy = np.tanh((x + inputs[row, time]) @ input_kernel + (noisy + state[row]) @ kernel + bias)
        gap = clean - noisy if artifact else softmax(clean @ head + head_bias) - softmax(noisy @ head + head_bias)
        expected += (gap**2).sum() / 2 - log_softmax(clean @ head + head_bias)[batch.labels[row]] / 5
    assert tj.divergence_loss(model, batch, faulty, KEY, artifact=artifact, **settings) == pytest.approx(
        expected, rel=1e-4
    )


def test_the_literal_noise_has_the_papers_variances_and_is_one_vector_for_both_states():
    faulty = np.isin(np.arange(17), [1, 3, 6, 12, 13])
    random = np.random.default_rng(0)
    draws = [FixedNoiseLoss.drawn([5, 6, 6], faulty, 0.3**0.5, random) for _ in range(4000)]
    np.testing.assert_allclose(np.var([each.on_inputs for each in draws], axis=0), 0.3 * faulty[:5], rtol=0.1)
    c, h = np.split(np.array([each.on_state for each in draws]), 2, axis=1)
    np.testing.assert_allclose(c.var(axis=0), [0, 1e-4, 1e-4, 0, 0, 0], rtol=0.1)
    assert np.array_equal(c, h)


@jax.default_matmul_precision("highest")
def test_the_literal_loss_is_that_of_a_shifted_table():
    """Lines 11 to 17 of Algorithm 2. In a plain RNN, a constant on the state is a change of the bias."""
    model = random_model("rnn")
    batch = whole(random_corpus(5))
    u, v = (np.random.default_rng(size).normal(size=size).astype("f") for size in (5, 6))
    (bias, input_kernel, kernel, head, head_bias, table), tree = jax.tree.flatten(model)
    shifted = tree.unflatten([bias + v @ kernel, input_kernel, kernel, head, head_bias, table + u])
    clean, noisy = (softmax(each(batch.ids, batch.lengths), axis=1) for each in (model, shifted))
    expected = ((clean - noisy) ** 2).sum() / 2 - np.log(clean[np.arange(5), batch.labels]).mean()
    assert FixedNoiseLoss(u, v)(model, batch, KEY) == pytest.approx(expected, rel=1e-4)


def test_moved_words_name_their_old_and_new_neighbours():
    before = np.array([[1, 0], [1, 0.1], [0, 1], [0.1, 1]])
    after = np.array([[0, 2], *before[1:]])
    tokenizer = WordTokenizer(("a", "b", "c", "d"), 8)
    network = random_model(dim=2)
    old, new = (TextModel(network.with_table(table), tokenizer, ("x", "y", "z")) for table in (before, after))
    (moved,) = words_that_moved(old, new, Corpus.from_texts([range(4)]))
    assert (moved.word, moved.before, moved.after) == ("a", ["b", "d", "c"], ["c", "d", "b"])
