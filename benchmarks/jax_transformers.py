"""Our side of the jobs on transformers."""

import time

import numpy as np
from jax_side import timed
from workload import CLASSIFIER, ENCODER, EXPLAINED, THRESHOLD, TUNING_BATCH, TUNING_RATE, TUNING_STEPS, fall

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


def warm(work):
    cold, _ = timed(work)
    return (*timed(work), cold)


def predict(arrays, steps):
    model = tj.load_model(CLASSIFIER)
    texts = arrays["sst2.texts"].tolist()
    seconds, found, cold = warm(lambda: model.probabilities(texts))
    return seconds, {"probabilities": found, "cold": cold}


def train(arrays, steps):
    """The steps after the first few, and then the accuracy on other sentences."""
    rows = Dataset.of(arrays["sst2.train_texts"].tolist(), list(map(str, arrays["sst2.train_labels"])))
    start = open_pretrained(ENCODER, ("0", "1"), 0, False)
    marks = []
    loop.STEPS_PER_DISPATCH = 5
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
    return marks[-1] - marks[0], {"accuracy": float((answers == arrays["sst2.labels"]).mean())}


def audit(arrays, count):
    model = tj.load_model(CLASSIFIER)
    corpus = model.tokenizer.corpus(arrays["sst2.texts"][:count].tolist())
    score = model.scorer("mask")
    seconds, found, cold = warm(lambda: tj.search_subsets(score, corpus, THRESHOLD))
    return seconds, {"subsets": [list(t.subsets[0].positions) if t.subsets else [] for t in found], "cold": cold}


def explain(arrays, steps):
    model = tj.load_model(CLASSIFIER)
    texts = arrays["sst2.explained"][:EXPLAINED].tolist()

    def weights(text, label):
        edited = EditedText(text)

        def odds(masks):
            return ExplainedLabel(label).log_odds((yield from edited.classify(masks)))

        return word_weights(odds, len(edited.words), np.random.default_rng(0))

    def work():
        searches = list(map(weights, texts, model.probabilities(texts).argmax(axis=1).tolist()))
        return run_searches(model.classify, searches)

    seconds, found, cold = warm(work)
    return seconds, {"fall": fall(model.probabilities, texts, found), "cold": cold}


JOBS = {"transformer_predict": predict, "transformer_train": train, "transformer_audit": audit, "explain": explain}
