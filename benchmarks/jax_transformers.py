"""Our side of the jobs on transformers."""

import functools
import time

import numpy as np
from jax_side import timed, warm
from workload import AUDITED, THRESHOLD, TUNING_BATCH, TUNING_RATE, TUNING_STEPS, TUNING_WARM_UP, explained, fall

import trader_jax as tj
from trader_jax.config.training import TrainingOptions
from trader_jax.data.dataset import Dataset
from trader_jax.probes.driver import run_searches
from trader_jax.probes.explanation import ExplainedLabel
from trader_jax.probes.weights import word_weights
from trader_jax.probes.word_masks import EditedText
from trader_jax.storage.opening import open_pretrained
from trader_jax.training import loop
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.single_label import SingleLabelTask

opened = functools.cache(tj.load_model)


@functools.cache
def compiling_seconds(name, texts):
    """Runs a full batch and a small one, which compiles both programs."""
    model = opened(name)
    return timed(lambda: [model.probabilities(some) for some in (texts, texts[:1])])[0]


def compiled_classifier(arrays):
    name = str(arrays["classifier"])
    return opened(name), compiling_seconds(name, tuple(arrays["sst2.texts"][:32].tolist()))


def predict(arrays, turn):
    model, compiling = compiled_classifier(arrays)
    texts = arrays["sst2.texts"].tolist()
    seconds, found = timed(lambda: model.probabilities(texts))
    return seconds, {"probabilities": found, "cold": seconds + compiling}


def train(arrays, turn):
    """The steps after the first few, and then the accuracy on other sentences."""
    rows = Dataset.of(arrays["sst2.train_texts"].tolist(), list(map(str, arrays["sst2.train_labels"])))
    start = open_pretrained(str(arrays["encoder"]), ("0", "1"), 0, False)
    marks = []
    loop.STEPS_PER_DISPATCH = TUNING_WARM_UP
    options = TrainingOptions(steps=TUNING_STEPS, batch_size=TUNING_BATCH, learning_rate=TUNING_RATE)
    trainer = TaskTraining(
        SingleLabelTask().for_model(start),
        start,
        rows,
        rows,
        options,
        lambda *_: lambda done: marks.append(time.perf_counter()),
    )
    (fitted,) = trainer.fit([trainer.trial(judge=None)], "")
    answers = start.retrained(fitted.params).probabilities(arrays["sst2.texts"].tolist()).argmax(axis=1)
    shape = start.classifier.architecture
    tokens = trainer.train_corpus.lengths.mean() * TUNING_BATCH * (TUNING_STEPS - TUNING_WARM_UP)
    # The dense layers on the real tokens: forward, and backward to the inputs and to the weights.
    flops = 6 * tokens * shape.layers * shape.dim * (4 * shape.dim + 2 * shape.inner)
    return marks[-1] - marks[0], {"accuracy": float((answers == arrays["sst2.labels"]).mean()), "flops": float(flops)}


def audit(arrays, turn):
    model = opened(str(arrays["classifier"]))
    corpus = model.tokenizer.corpus(arrays["sst2.texts"][:AUDITED].tolist())
    score = model.scorer("mask")
    seconds, found, cold = warm("audit", lambda: tj.search_subsets(score, corpus, THRESHOLD))
    return seconds, {"subsets": [list(t.subsets[0].positions) if t.subsets else [] for t in found], "cold": cold}


def explain(arrays, turn):
    model, compiling = compiled_classifier(arrays)
    texts = explained(arrays, turn)

    def weights(text, label):
        edited = EditedText(text)

        def odds(masks):
            return ExplainedLabel(label).log_odds((yield from edited.classify(masks)))

        return word_weights(odds, len(edited.words), np.random.default_rng(0))

    def work():
        searches = list(map(weights, texts, model.probabilities(texts).argmax(axis=1).tolist()))
        return run_searches(model.classify, searches)

    seconds, found = timed(work)
    return seconds, {"fall": fall(model.probabilities, texts, found), "cold": seconds + compiling}


JOBS = {"transformer_predict": predict, "transformer_train": train, "transformer_audit": audit, "explain": explain}
