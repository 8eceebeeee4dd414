"""Flax modules against their own answers."""

import jax
import numpy as np
import pytest
from flax import linen, nnx
from wrapping_helpers import LABELS, TEXTS, WORDS, as_probabilities, assert_faithful, padded

from trader_jax import UserError, wrap


class Recurrent(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(len(WORDS), 6, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        self.rnn = nnx.RNN(nnx.GRUCell(6, 4, rngs=rngs))
        self.head = nnx.Linear(4, 2, rngs=rngs)

    def __call__(self, ids, lengths):
        return self.head(self.rnn(self.drop(self.embed(ids)), seq_lengths=lengths, return_carry=True)[0])


class Averaging(linen.Module):
    @linen.compact
    def __call__(self, ids, train):
        states = linen.RNN(linen.SimpleCell(4))(linen.Embed(len(WORDS), 6)(ids))
        return linen.Dense(1)(linen.Dropout(0.5, deterministic=not train)(states.mean(axis=1)))


def fixed_width(texts):
    return padded(texts, 20)[0]


def assert_saved(model, trained, folder):
    trained.write_weights(folder)
    np.testing.assert_array_equal(model.with_weights(folder).probabilities(TEXTS), trained.probabilities(TEXTS))


def test_an_nnx_module_is_run_and_trained_exactly(tmp_path):
    def answer(net, text):
        net = nnx.clone(net)
        net.eval()
        return as_probabilities(net(*padded([text], 20)))

    net = Recurrent(nnx.Rngs(0))
    model = wrap(net, LABELS, padded)
    assert_saved(model, assert_faithful(model, net, answer), tmp_path / "saved")
    assert model.classifier.state_blocks == {"x": 6, "h": 4} and not net.drop.deterministic


@pytest.mark.slow
def test_a_linen_module_is_run_and_trained_exactly(tmp_path):
    module = Averaging()
    net = (module, module.init(jax.random.key(0), fixed_width(TEXTS), train=False))
    model = wrap(net, LABELS, fixed_width)
    apply = jax.jit(module.apply, static_argnums=2)
    trained = assert_faithful(model, net, lambda net, text: as_probabilities(apply(net[1], fixed_width([text]), False)))
    assert_saved(model, trained, tmp_path / "saved")
    assert model.classifier.state_blocks == {"x": 6, "h": 4}
    with pytest.raises(UserError, match="holds no weights"):
        wrap(module, LABELS, fixed_width)
