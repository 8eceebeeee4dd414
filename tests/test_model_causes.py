"""The causes that are about a whole model: undertrained, overfitted, weak_model and unread_input."""

import dataclasses
import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import trader_jax as tj
from trader_jax.checks.analysis import analyze_errors
from trader_jax.checks.findings import Cause, CheckResult
from trader_jax.checks.registry import CHECKS
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models import estimator_refit
from trader_jax.models.building import ModelSpec, new_rnn
from trader_jax.models.estimator_refit import EstimatorRefit
from trader_jax.models.last_layer import last_layer_inputs
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.networks.transformer_blocks import TransformerConfig

KINDS = ("unread_input", "undertrained", "overfitted", "weak_model")
TOPICS = ("art", "law", "sea")
WORDS = [f"{topic}{number}" for topic in TOPICS for number in range(15)] + [f"filler{number}" for number in range(60)]


def topic_text(topic, random, on_topic=0.45):
    """Eight words. Some are of the topic, and the others are drawn from all words."""
    words = [f"{topic}{random.integers(15)}" if random.random() < on_topic else random.choice(WORDS) for _ in range(8)]
    return " ".join(words)


@functools.cache
def topics(seed, count=400, on_topic=0.45):
    random = np.random.default_rng(seed)
    labels = random.choice(TOPICS, count, p=[0.5, 0.3, 0.2]).tolist()
    return Dataset.of([topic_text(label, random, on_topic) for label in labels], labels)


def fitted(classifier, train=None):
    train = train or topics(0)
    return make_pipeline(TfidfVectorizer(), classifier).fit(list(train.texts), list(train.labels))


def as_function(pipeline):
    return tj.wrap(lambda texts: pipeline.predict_proba(texts), list(pipeline.classes_))


def analysis_of(model, rows=topics):
    return analyze_errors(model, rows(1), rows(0), kinds=KINDS)


def only_cause(analysis, kind):
    assert [cause.kind for cause in analysis.causes] == [kind]
    return analysis.causes[0]


def assert_forecast_holds(cause, before, after, rows=topics):
    """On rows that the check has not seen."""
    new = rows(2)
    outcome = after.score(list(new.texts), list(new.labels)) - before.score(list(new.texts), list(new.labels))
    assert 0 < cause.low <= outcome <= cause.high


def test_a_sound_model_that_memorises_gets_no_cause():
    pipeline = fitted(LogisticRegression(C=100))
    assert pipeline.score(list(topics(0).texts), list(topics(0).labels)) == 1
    assert not analysis_of(tj.wrap(pipeline)).causes


def test_a_strong_penalty_is_found_and_the_users_estimator_is_left_alone():
    pipeline = fitted(LogisticRegression(C=0.05))
    before = pickle.dumps(pipeline)
    analysis = analysis_of(tj.wrap(pipeline))
    cause = only_cause(analysis, "undertrained")
    assert pickle.dumps(pipeline) == before
    assert "C=0.5 instead of 0.05" in cause.remedy
    assert "--" not in cause.remedy
    assert analysis.inputs.held_out.wrong[list(cause.rows)].all()
    assert_forecast_holds(cause, pipeline, fitted(LogisticRegression(C=0.5)))


def test_a_penalty_that_is_far_off_gets_a_second_step():
    assert only_cause(analysis_of(tj.wrap(fitted(LogisticRegression(C=0.005)))), "undertrained").items == ("C=0.5",)


def test_classes_in_another_order_and_class_weights_do_not_confuse_the_clone():
    pipeline = fitted(LogisticRegression(C=0.05, class_weight={"art": 1, "law": 1, "sea": 1.1}))
    plain = only_cause(analysis_of(tj.wrap(pipeline)), "undertrained")
    reordered = only_cause(analysis_of(tj.wrap(pipeline, ["law", "sea", "art"])), "undertrained")
    assert reordered.gain == plain.gain


def test_an_estimator_that_was_fitted_on_other_rows_is_not_told_to_change_its_penalty():
    only_cause(analysis_of(tj.wrap(fitted(LogisticRegression(C=10), topics(5, count=15)))), "weak_model")


def test_memorising_is_overfitting_where_regularising_helps():
    pipeline = fitted(KNeighborsClassifier(1))
    cause = only_cause(analysis_of(tj.wrap(pipeline)), "overfitted")
    assert cause.items == ("n_neighbors=10",)
    assert_forecast_holds(cause, pipeline, fitted(KNeighborsClassifier(10)))


def test_memorising_is_no_overfitting_where_regularising_does_not_help():
    cause = only_cause(analysis_of(tj.wrap(fitted(DecisionTreeClassifier(random_state=0)))), "weak_model")
    assert "learns more from the same training rows" in cause.summary
    assert cause.low < cause.gain < cause.high


def test_a_function_that_memorises_is_not_called_overfitted_without_a_trial():
    analysis = analysis_of(as_function(fitted(KNeighborsClassifier(1))))
    assert "run repair" not in only_cause(analysis, "weak_model").remedy
    assert "cannot be fitted again" in analysis.skipped["overfitted"]


@pytest.mark.parametrize("is_function", [True, False])
def test_without_a_trial_the_forecast_is_a_share_of_the_gap(is_function, monkeypatch):
    monkeypatch.setattr(estimator_refit, "MAX_FIT_COST", 0)
    pipeline = fitted(LogisticRegression(C=0.05))
    analysis = analysis_of(as_function(pipeline) if is_function else tj.wrap(pipeline))
    cause = only_cause(analysis, "undertrained")
    gap = analysis.inputs.held_out.wrong.mean() - analysis.inputs.reference.held_out_wrong.mean()
    assert 0 < cause.gain < gap
    assert "clone" not in cause.evidence[0]
    assert_forecast_holds(cause, pipeline, fitted(LogisticRegression(C=0.5)))


def test_without_training_rows_only_the_held_out_rows_are_spoken_of():
    analysis = analyze_errors(tj.wrap(fitted(LogisticRegression(C=0.05))), topics(1), kinds=KINDS)
    assert "held-out rows alone" in only_cause(analysis, "weak_model").summary
    assert set(analysis.skipped) == {"undertrained", "overfitted"}


@pytest.mark.parametrize(
    ("kind", "share", "stays"), [("truncation", 0.8, False), ("truncation", 0.2, True), ("weak_slice", 0.8, True)]
)
def test_weak_model_gives_way_to_a_cause_that_explains_the_gap(kind, share, stays):
    analysis = analysis_of(tj.wrap(fitted(DecisionTreeClassifier(random_state=0))))
    other = Cause(kind, "", 0, (), "", gain=share * only_cause(analysis, "weak_model").gain)
    inputs = dataclasses.replace(analysis.inputs, results={kind: CheckResult((other,))})
    assert bool(CHECKS["weak_model"].run(inputs).causes) == stays


@pytest.mark.parametrize(
    ("classifier", "weaker", "stronger"),
    [
        (MultinomialNB(), "alpha=0.1", "alpha=10"),
        (CalibratedClassifierCV(LinearSVC(), cv=2), "estimator__C=10", "estimator__C=0.1"),
        (RandomForestClassifier(3, max_depth=2), "max_depth=8", "min_samples_leaf=10"),
        (MLPClassifier((4,), max_iter=3), "max_iter=12", "alpha=1"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_each_family_of_estimators_has_its_own_settings(classifier, weaker, stronger):
    model = tj.wrap(fitted(classifier))
    refit = EstimatorRefit.of(model, topics(0).texts, topics(1).texts)
    settings = (refit.weaker_regularisation()[0], refit.stronger_regularisation()[0])
    assert tuple(map(str, settings)) == (weaker, stronger)
    labels = model.classes(topics(0).labels)
    for setting in settings:
        answers = refit.answers(labels, setting, seed=0)
        assert answers.shape == (400,)
        np.testing.assert_array_equal(answers, refit.answers(labels, setting, seed=0))


def test_a_users_own_classifier_is_never_fitted():
    class Own(LogisticRegression):
        pass

    assert EstimatorRefit.of(tj.wrap(fitted(Own())), topics(0).texts, topics(1).texts) is None


@functools.cache
def several_topics(seed):
    random = np.random.default_rng(seed)
    labels = [tuple(topic for topic in TOPICS if random.random() < 0.4) or ("art",) for _ in range(400)]
    texts = [" ".join(topic_text(topic, random, 0.8) for topic in own) for own in labels]
    return Dataset.of(texts, labels)


def test_several_labels_a_text():
    rows = several_topics
    marks = np.array([[topic in own for topic in TOPICS] for own in rows(0).labels], int)
    pipeline = make_pipeline(TfidfVectorizer(), OneVsRestClassifier(LogisticRegression(C=0.1)))
    model = tj.wrap(pipeline.fit(list(rows(0).texts), marks), TOPICS, multi_label=True)
    cause = only_cause(analysis_of(model, rows), "undertrained")
    assert cause.items == ("estimator__C=1",)
    assert cause.low > 0


# Networks.


@functools.cache
def untrained_rnn():
    return new_rnn(ModelSpec(), topics(0).texts, TOPICS).model


def test_an_untrained_rnn_is_told_to_train_for_longer():
    cause = only_cause(analysis_of(untrained_rnn()), "undertrained")
    assert "--steps" in cause.remedy
    assert "last layer" in cause.evidence[0]


def test_an_untrained_rnn_with_several_labels_a_text():
    model = dataclasses.replace(untrained_rnn(), thresholds=(0.5,) * 3)
    assert only_cause(analysis_of(model, several_topics), "undertrained").low > 0


def test_the_last_layers_inputs_give_the_logits():
    texts = topics(1).texts[:5]
    rnn = untrained_rnn()
    network = rnn.classifier.network
    inputs = last_layer_inputs(rnn, texts)
    np.testing.assert_allclose(network.read_out(inputs), rnn.classify(texts).logits, atol=1e-5)

    ensemble = dataclasses.replace(rnn, classifier=Ensemble(rnn.classifier.table[...], [network, nnx.clone(network)]))
    np.testing.assert_allclose(last_layer_inputs(ensemble, texts), np.hstack([inputs, inputs]), atol=1e-5)

    random = np.random.default_rng(0)
    shape = TransformerConfig("bert", 8, 2, 2, 16, "gelu", 1e-5, "classification", 3, positions=32)
    bert = Transformer(shape, rnn.classifier.words, lambda _, size: random.normal(0, 0.7, size).astype(np.float32))
    transformer = dataclasses.replace(rnn, classifier=bert)
    logits = bert.head(last_layer_inputs(transformer, texts))
    np.testing.assert_allclose(logits, transformer.classify(texts).logits, atol=1e-4)


class BagOfWords(nnx.Module):
    """Sums a vector for each word in a recurrent layer, and applies a given head."""

    class Sum(nnx.RNNCellBase):
        num_feature_axes = 1

        def initialize_carry(self, input_shape, rngs=None):
            return jax.numpy.zeros(input_shape)

        def __call__(self, carry, inputs):
            return carry + inputs, carry + inputs

    def __init__(self, table, head):
        self.embed = nnx.Embed(*table.shape, rngs=nnx.Rngs(0))
        self.embed.embedding[...] = jax.numpy.asarray(table, np.float32)
        self.rnn = nnx.RNN(self.Sum())
        self.head = nnx.Param(jax.numpy.asarray(head, np.float32))

    def __call__(self, ids, lengths):
        total, _ = self.rnn(self.embed(ids), seq_lengths=lengths, return_carry=True)
        # Without the offset, texts of unknown words give zeros, which `wrap` would take for probabilities.
        return total @ self.head[...] - 1


def word_ids(texts):
    rows = [[2 + WORDS.index(word) if word in WORDS else 1 for word in text.split()][:8] for text in texts]
    return np.array([row + [0] * (8 - len(row)) for row in rows]), np.array([len(row) for row in rows])


def wrapped_bag(head):
    table = np.eye(len(WORDS) + 2)
    table[:2] = 0
    return tj.wrap(BagOfWords(table, head), TOPICS, word_ids)


def test_a_wrapped_network_is_refitted_on_its_states():
    cause = only_cause(analysis_of(wrapped_bag(np.random.default_rng(0).normal(size=(107, 3)))), "undertrained")
    assert "--steps" not in cause.remedy
    assert cause.low > 0.1


def test_a_network_that_interpolates_its_rows_is_overfitted():
    def rows(seed):
        return topics(seed, count=400 if seed else 100)

    counts = np.eye(107)[word_ids(rows(0).texts)[0]].sum(axis=1)
    targets = np.array([[label == topic for topic in TOPICS] for label in rows(0).labels], float)
    model = wrapped_bag(10 * np.linalg.pinv(counts) @ targets)
    assert "weight decay" in only_cause(analysis_of(model, rows), "overfitted").remedy


# Pairs.


@functools.cache
def pairs(seed):
    """The label says whether the second text repeats words of the first. A "not" in it mostly means no."""
    random = np.random.default_rng(seed)
    texts = []
    labels = random.choice(["no", "yes"], 300).tolist()
    for label in labels:
        first = random.choice(WORDS, 6, replace=False).tolist()
        second = first[:3] if label == "yes" else random.choice(WORDS, 3).tolist()
        if random.random() < (0.7 if label == "no" else 0.1):
            second.append("not")
        texts.append(" ".join(first) + PAIR_MARK + " ".join(second))
    return Dataset.of(texts, labels)


def pair_model(probability_of_yes):
    return tj.wrap(lambda texts: [probability_of_yes(*text.split(PAIR_MARK)) for text in texts], ["no", "yes"])


def hypothesis_only():
    return pair_model(lambda _, second: 0.2 if "not" in second else 0.8)


@pytest.mark.parametrize("side", [0, 1])
def test_a_model_of_one_text_of_a_pair(side):
    def rows(seed):
        step = -1 if side else 1
        texts = [PAIR_MARK.join(text.split(PAIR_MARK)[::step]) for text in pairs(seed).texts]
        return Dataset.of(texts, pairs(seed).labels)

    model = pair_model(lambda *texts: 0.2 if "not" in texts[1 - side] else 0.8)
    cause = only_cause(analysis_of(model, rows), "unread_input")
    assert cause.items == (["first text", "second text"][side],)
    assert cause.low > 0.1
    assert model.calls <= 4 * 300


def test_a_text_that_only_adds_noise_is_unread():
    def frame(rows):
        return pd.DataFrame([text.split(PAIR_MARK) for text in rows.texts], columns=["first", "second"])

    features = ColumnTransformer([(name, CountVectorizer(), name) for name in ("first", "second")])
    pipeline = make_pipeline(features, LogisticRegression()).fit(frame(pairs(0)), list(pairs(0).labels))
    cause = analysis_of(tj.wrap(pipeline), pairs).causes[0]
    assert cause.kind == "unread_input"
    assert ", 0% of" not in cause.evidence[0]


def test_a_model_that_compares_the_texts_and_one_that_reads_neither_have_no_unread_input():
    compares = pair_model(lambda first, second: 0.9 if set(second.split()[:3]) <= set(first.split()) else 0.1)
    assert not analysis_of(compares, pairs).causes
    assert not analysis_of(pair_model(lambda *_: 0.6), pairs).results["unread_input"].causes


def test_ignoring_a_text_that_says_nothing_is_no_fault():
    def rows(seed):
        others = topics(seed + 10).texts
        texts = [other + PAIR_MARK + text for other, text in zip(others, topics(seed).texts, strict=True)]
        return Dataset.of(texts, topics(seed).labels)

    def count_topics(texts):
        return softmax([[text.split(PAIR_MARK)[1].count(topic) for topic in TOPICS] for text in texts], axis=1)

    analysis = analysis_of(tj.wrap(count_topics, TOPICS), rows)
    assert not analysis.causes
    assert "no use of the first text" in analysis.measurements[0].sentence


def test_too_few_pairs_are_said_to_be_too_few():
    analysis = analyze_errors(hypothesis_only(), pairs(1).take(np.arange(10)), kinds=KINDS)
    assert not analysis.causes
    assert "at least 30" in analysis.skipped["unread_input"]
