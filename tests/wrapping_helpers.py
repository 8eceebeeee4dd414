"""What the tests of wrapped networks share: a small vocabulary, and the checks that every framework has to pass."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

LABELS = ["neg", "pos"]
KNOWN = "the film is was good great bad dull and not a very , . i it like plot"
WORDS = ["<pad>", "<unk>", *KNOWN.split()]
IDS = {word: number for number, word in enumerate(WORDS)}
TEXTS = [
    "the plot is very very dull and the film was not good , i like it not .",
    "a great film , zebra",
    "Bad",
    "it was good and it is great",
    "okapi is not a bad plot .",
]


def token_ids(text, limit=None, unknown=1):
    return [IDS.get(word, unknown) for word in text.lower().split()][:limit]


def padded(texts, width=None, left=False, unknown=1):
    """Ids and lengths, padded to `width` or else to the longest text."""
    rows = [token_ids(text, width, unknown) for text in texts]
    width = width or max(map(len, rows))
    ids = [[0] * (width - len(row)) + row if left else row + [0] * (width - len(row)) for row in rows]
    return np.array(ids, np.int64).reshape(len(rows), width), np.array([len(row) for row in rows])


def as_probabilities(output, squashed=False):
    output = np.asarray(output, np.float64).reshape(1, -1)
    if output.size == 1:
        return np.hstack([1 - output, output]) if squashed else softmax(np.hstack([0 * output, output]), axis=1)
    return output if squashed else softmax(output, axis=1)


def loss(network, batch):
    return -jax.nn.log_softmax(network(batch.ids, batch.lengths))[:, 0].sum()


def batch_of(model, texts=TEXTS):
    return model.tokenizer.corpus(texts).batch(np.arange(len(texts)), 24)


def assert_faithful(model, original, answer):
    """`answer(object, text)` is the framework's own probabilities. They must hold before and after a training step."""

    def own(user_model):
        return np.concatenate([answer(user_model, text) for text in TEXTS])

    assert model.describe()["kind"] == "wrapped", model.origin["notes"]
    before = own(original)
    np.testing.assert_allclose(model.probabilities(TEXTS), before, atol=1e-5)

    gradients = jax.jit(jax.grad(loss))(model.classifier, batch_of(model))
    squared_norm = sum(float(jnp.sum(leaf**2)) for leaf in jax.tree.leaves(gradients))

    def stepped(size):
        network = jax.tree.map(lambda leaf, slope: leaf - size * slope, model.classifier, gradients)
        return dataclasses.replace(model, classifier=network)

    # The framework's own loss has to fall at the rate that the gradient promises.
    size = 0.02 / squared_norm
    trained = stepped(size)
    back = stepped(-size)
    unwrapped = trained.unwrap()
    after = own(unwrapped)
    np.testing.assert_allclose(trained.probabilities(TEXTS), after, atol=1e-5)
    fall = np.log(after[:, 0]).sum() - np.log(back.probabilities(TEXTS)[:, 0]).sum()
    np.testing.assert_allclose(fall, 0.04, rtol=0.05)
    assert np.abs(gradients.table[...]).max() > 0
    assert type(unwrapped) is type(original) and unwrapped is not original
    np.testing.assert_array_equal(own(original), before)
    return trained
