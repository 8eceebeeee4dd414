"""Six models as their users write and train them. Nothing here knows of trader-jax.

Each network uses dropout and Adam, and keeps its best epoch on validation. Its table is trained too, and starts from
`glove`, a dict of vectors that may be empty.
"""

import copy
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

LONGEST = 64
BATCH = 32
EPOCHS = 30
PATIENCE = 4
HIDDEN = 64
DROPOUT = 0.3
RATE = 2e-3


class Trained(NamedTuple):
    """`predict(model, texts)` gives class numbers, by the model's own framework alone."""

    model: Any
    encode: Callable | None
    predict: Callable


def words_of(text):
    return re.findall(r"[a-z0-9]+|n't|'[a-z]+|[^\w\s]", text.lower().replace("n't", " n't"))[:LONGEST] or ["."]


def glove_table(vocabulary, glove):
    table = np.random.default_rng(0).normal(0, 0.1, (len(vocabulary), 50)).astype(np.float32)
    for number, word in enumerate(vocabulary):
        table[number] = glove.get(word, table[number])
    table[0] = 0
    return table


def word_ids(train, glove):
    """A table for the training words and GloVe's commonest, and a function from texts to padded ids and lengths."""
    known = {word for text in train.text for word in words_of(text)} | set(list(glove)[:20_000])
    vocabulary = ["<pad>", "<unk>", *sorted(known)]
    index = {word: number for number, word in enumerate(vocabulary)}

    def encode(texts, width=None):
        rows = [[index.get(word, 1) for word in words_of(text)] for text in texts]
        width = width or max(map(len, rows))
        return np.array([row + [0] * (width - len(row)) for row in rows]), np.array([len(row) for row in rows])

    return glove_table(vocabulary, glove), encode


def best_epoch(train_on, accuracy, snapshot, train):
    random = np.random.default_rng(0)
    best = None
    best_accuracy = -1
    waited = 0
    for _ in range(EPOCHS):
        for rows in random.permutation(len(train))[: len(train) // BATCH * BATCH].reshape(-1, BATCH):
            train_on(train.text.iloc[rows].tolist(), train.number.iloc[rows].to_numpy())
        waited += 1
        if (score := accuracy()) > best_accuracy:
            best = snapshot()
            best_accuracy = score
            waited = 0
        if waited == PATIENCE:
            break
    return best


def pytorch(kind, train, validation, classes, glove):
    import torch
    from torch import nn
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    class Base(nn.Module):
        def __init__(self, **layers):
            super().__init__()
            self.embedding = nn.Embedding.from_pretrained(torch.tensor(table), freeze=False, padding_idx=0)
            self.dropout = nn.Dropout(DROPOUT)
            self.layers = nn.ModuleDict(layers)

    class TwoLayerHead(Base):
        def __init__(self):
            head = nn.Sequential(nn.Linear(HIDDEN, 32), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(32, classes))
            super().__init__(lstm=nn.LSTM(50, HIDDEN, batch_first=True), head=head)

        def forward(self, ids, lengths):
            states, _ = self.layers.lstm(self.dropout(self.embedding(ids)))
            return self.layers.head(states[torch.arange(len(ids)), lengths - 1])

    class AttentionPooling(Base):
        def __init__(self):
            lstm = nn.LSTM(50, HIDDEN // 2, batch_first=True, bidirectional=True)
            super().__init__(lstm=lstm, score=nn.Linear(HIDDEN, 1), head=nn.Linear(HIDDEN, classes))

        def forward(self, ids, lengths):
            vectors = self.dropout(self.embedding(ids))
            packed = pack_padded_sequence(vectors, lengths, batch_first=True, enforce_sorted=False)
            states, _ = pad_packed_sequence(self.layers.lstm(packed)[0], batch_first=True, total_length=ids.shape[1])
            weights = self.layers.score(states).masked_fill(ids[..., None] == 0, -torch.inf).softmax(dim=1)
            return self.layers.head(self.dropout((weights * states).sum(dim=1)))

    class Convolutions(Base):
        def __init__(self):
            filters = nn.ModuleList(nn.Conv1d(50, 50, size) for size in (3, 4, 5))
            super().__init__(filters=filters, head=nn.Linear(150, classes))

        def forward(self, ids, lengths):
            vectors = self.dropout(self.embedding(ids)).transpose(1, 2)
            pooled = torch.cat([each(vectors).relu().amax(dim=2) for each in self.layers.filters], dim=1)
            return self.layers.head(self.dropout(pooled))

    def encode(texts):
        return tuple(map(torch.tensor, padded(texts, LONGEST if kind == "cnn" else None)))

    def predict(net, texts):
        with torch.no_grad():
            return net.eval()(*encode(texts)).argmax(dim=1).numpy()

    def train_on(texts, labels):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net.train()(*encode(texts)), torch.tensor(labels)).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 5)
        optimizer.step()

    def accuracy():
        return (predict(net, validation.text) == validation.number).mean()

    torch.manual_seed(0)
    table, padded = word_ids(train, glove)
    net = {"lstm": TwoLayerHead, "attention": AttentionPooling, "cnn": Convolutions}[kind]()
    optimizer = torch.optim.Adam(net.parameters(), RATE, fused=True)
    return Trained(best_epoch(train_on, accuracy, lambda: copy.deepcopy(net), train), encode, predict)


def keras_gru(train, validation, classes, glove):
    import keras
    import tensorflow as tf
    from keras import layers

    keras.utils.set_random_seed(0)
    vectorizer = layers.TextVectorization()
    vectorizer.adapt([*train.text, *list(glove)[:20_000]])
    table = glove_table(vectorizer.get_vocabulary(), glove)
    model = keras.Sequential(
        [
            keras.Input((), dtype="string"),
            vectorizer,
            layers.Embedding(*table.shape, weights=[table], mask_zero=True),
            layers.Dropout(DROPOUT),
            layers.GRU(HIDDEN),
            layers.Dropout(DROPOUT),
            layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(RATE), "sparse_categorical_crossentropy", metrics=["accuracy"])
    stopping = keras.callbacks.EarlyStopping("val_accuracy", patience=PATIENCE, restore_best_weights=True)
    rows, held_out = ((tf.constant(part.text.tolist()), part.number.to_numpy()) for part in (train, validation))
    model.fit(*rows, BATCH, EPOCHS, verbose=0, callbacks=[stopping], validation_data=held_out)
    return Trained(model, None, lambda model, texts: model.predict(tf.constant(list(texts)), verbose=0).argmax(axis=1))


def flax_lstm(train, validation, classes, glove):
    import jax.numpy as jnp
    import optax
    from flax import nnx

    class MeanPooling(nnx.Module):
        def __init__(self, rngs):
            self.embedding = nnx.Embed(*table.shape, embedding_init=lambda *_: jnp.asarray(table), rngs=rngs)
            self.lstm = nnx.RNN(nnx.OptimizedLSTMCell(50, HIDDEN, rngs=rngs))
            self.dropout = nnx.Dropout(DROPOUT, rngs=rngs)
            self.head = nnx.Linear(HIDDEN, classes, rngs=rngs)

        def __call__(self, ids, lengths):
            states = self.lstm(self.dropout(self.embedding(ids)))
            return self.head(self.dropout((states * (ids > 0)[..., None]).sum(axis=1) / lengths[:, None]))

    @nnx.jit
    def step(net, optimizer, inputs, labels):
        loss = optax.softmax_cross_entropy_with_integer_labels
        optimizer.update(net, nnx.grad(lambda net: loss(net(*inputs), labels).mean())(net))

    def predict(net, texts):
        net.eval()
        return np.asarray(nnx.jit(MeanPooling.__call__)(net, *encode(texts))).argmax(axis=1)

    def train_on(texts, labels):
        net.train()
        step(net, optimizer, encode(texts, LONGEST), labels)

    def accuracy():
        return (predict(net, validation.text) == validation.number).mean()

    table, encode = word_ids(train, glove)
    net = MeanPooling(nnx.Rngs(0))
    optimizer = nnx.Optimizer(net, optax.adam(RATE), wrt=nnx.Param)
    return Trained(best_epoch(train_on, accuracy, lambda: copy.deepcopy(net), train), encode, predict)


def scikit_learn(train, validation, classes, glove):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    def fitted(strength):
        features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        return make_pipeline(features, LogisticRegression(C=strength, max_iter=1000)).fit(train.text, train.number)

    best = max(map(fitted, (1, 10, 100)), key=lambda pipeline: pipeline.score(validation.text, validation.number))
    return Trained(best, None, lambda pipeline, texts: pipeline.predict(texts))
