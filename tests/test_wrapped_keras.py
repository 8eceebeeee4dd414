"""Keras models against Keras's own answers. A process has one back end, so the others run in processes of their own."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from wrapping_helpers import LABELS, TEXTS, WORDS, as_probabilities, assert_faithful, padded

from trader_jax import UserError, wrap

os.environ.setdefault("KERAS_BACKEND", "torch")
keras = pytest.importorskip("keras")
layers = keras.layers
needs_tensorflow = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed")


def embedding(**options):
    keras.utils.set_random_seed(0)
    return layers.Embedding(len(WORDS), 6, embeddings_initializer=keras.initializers.RandomNormal(stddev=1), **options)


def masked_lstm():
    recurrent = layers.Bidirectional(layers.LSTM(3))
    stack = [embedding(mask_zero=True), recurrent, layers.Dropout(0.5), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((None,)), *stack])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    return model


def convolution():
    ids = keras.Input((12,), dtype="int32", name="ids")
    features = layers.BatchNormalization()(layers.Conv1D(4, 3)(embedding(trainable=False)(ids)))
    pooled = layers.Lambda(lambda each: keras.ops.max(each, axis=1), output_shape=(4,))(features)
    return keras.Model({"ids": ids}, layers.Dense(2, "softmax")(pooled))


class Scaled(layers.Layer):
    def build(self, shape):
        self.scale = self.add_weight((), "ones")
        self.parts = [layers.Dense(2)]

    def call(self, inputs):
        return self.parts[0](inputs) * self.scale


class Subclassed(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.embed = embedding()
        self.attend = layers.MultiHeadAttention(1, width)
        self.head = Scaled()

    def call(self, inputs):
        vectors = self.embed(inputs[0])
        return self.head(self.attend(vectors, vectors, attention_mask=inputs[1][:, None])[:, 0])


def ids_and_mask(texts):
    return [padded(texts)[0], padded(texts)[0] > 0]


def fitted_subclass():
    model = Subclassed(4)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), run_eagerly=True)
    model.fit(ids_and_mask(TEXTS), np.array([0, 1, 0, 1, 0]), verbose=0)
    return model


NETWORKS = {
    "masked_lstm": (masked_lstm, lambda texts: padded(texts)[0], [6]),
    "convolution": (convolution, lambda texts: {"ids": padded(texts, 12, left=True)[0]}, []),
    "subclassed": (fitted_subclass, ids_and_mask, [6]),
}


@pytest.mark.parametrize("name", [pytest.param("masked_lstm", marks=pytest.mark.slow), "convolution", "subclassed"])
def test_a_model_is_run_and_trained_exactly(name, tmp_path):
    make, encode, widths = NETWORKS[name]
    # A layer draws its seed when it is made, which may be before the embedding.
    keras.utils.set_random_seed(0)
    net = make()
    model = wrap(net, LABELS, encode)

    def answer(net, text):
        return as_probabilities(keras.ops.convert_to_numpy(net(encode([text]))), squashed=name != "subclassed")

    trained = assert_faithful(model, net, answer)
    assert list(model.classifier.state_blocks.values())[1:] == widths and not model.origin["notes"]
    assert trained.unwrap().compiled == net.compiled
    trained.write_weights(tmp_path / "saved")
    np.testing.assert_array_equal(
        model.with_weights(tmp_path / "saved").probabilities(TEXTS), trained.probabilities(TEXTS)
    )


def test_padding_that_is_read_is_noted():
    net = keras.Sequential([keras.Input((None,)), embedding(), layers.GlobalAveragePooling1D(), layers.Dense(2)])
    model = wrap(net, LABELS, lambda texts: padded(texts)[0])
    expected = [as_probabilities(keras.ops.convert_to_numpy(net(padded([text])[0])))[0] for text in TEXTS]
    np.testing.assert_allclose(model.probabilities(TEXTS), expected, atol=1e-5)
    assert "depends on its padding" in model.origin["notes"][0]


@needs_tensorflow
@pytest.mark.parametrize("form", ["sequential", "functional", "outside"])
def test_text_vectorization(form, tmp_path):
    import tensorflow as tf

    if form != "outside" and keras.backend.backend() != "tensorflow":
        pytest.skip("Only on TensorFlow can a Keras model take strings")
    vectorizer = layers.TextVectorization(len(WORDS), tf.strings.lower, output_sequence_length=14)
    vectorizer.adapt(TEXTS[:4])
    rest = [embedding(), layers.GRU(3), layers.Dense(2)]
    if form == "functional":
        texts = keras.Input((1,), dtype="string")
        net = keras.Model(texts, rest[2](rest[1](rest[0](vectorizer(texts)))))
    else:
        net = keras.Sequential([vectorizer] * (form == "sequential") + rest)
    model = wrap(net, LABELS, vectorizer if form == "outside" else None)

    def answer(net, text):
        inputs = {"sequential": tf.constant([text]), "functional": tf.constant([[text]]), "outside": vectorizer([text])}
        return as_probabilities(keras.ops.convert_to_numpy(net(inputs[form])))

    trained = assert_faithful(model, net, answer)
    trained.write_weights(tmp_path / "saved")
    np.testing.assert_array_equal(
        model.with_weights(tmp_path / "saved").probabilities(TEXTS), trained.probabilities(TEXTS)
    )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", pytest.param("tensorflow", marks=needs_tensorflow)])
def test_another_back_end(backend):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-m", "not slow"]
    done = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_of_two_heads_one_is_named():
    ids = keras.Input((12,), dtype="int32")
    pooled = layers.Flatten()(embedding()(ids))
    net = keras.Model(ids, [layers.Dense(2, name="language")(pooled), layers.Dense(2, name="tone")(pooled)])

    def encode(texts):
        return padded(texts, 12)[0]

    with pytest.raises(UserError, match="output="):
        wrap(net, LABELS, encode)
    model = wrap(net, LABELS, encode, output="tone")
    expected = keras.ops.convert_to_numpy(keras.ops.softmax(net(encode(TEXTS))[1]))
    np.testing.assert_allclose(model.probabilities(TEXTS), expected, atol=1e-5)
    assert model.describe()["kind"] == "wrapped" and model.confirmed(TEXTS) is model
