import dataclasses
import itertools

import jax
import numpy as np
import pytest
from flax import nnx
from helpers import random_corpus, random_model, whole
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score

import trader_jax as tj
from trader_jax.diagnosis.machines import r_squared, solve
from trader_jax.diagnosis.moments import RunningMoments, merge, moments
from trader_jax.diagnosis.traces import Trace, trace_widths
from trader_jax.models.inference import predictions
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.table import Steps, TableModel

KEY = jax.random.key(0)


def made_up_traces(kind, seed):
    random = np.random.default_rng(seed)
    texts, steps, size = {"plain": (60, 10, 12), "singular": (12, 5, 80), "ill-conditioned": (120, 20, 200)}[kind]
    states = random.normal(size=(texts, steps, size))
    if kind == "ill-conditioned":
        states = states * np.logspace(0, -4.5, size) @ np.linalg.qr(random.normal(size=(size, size)))[0] + 0.5
    if kind == "singular":
        states[..., 3] = states[..., 2]
        states[..., 4] = 1.5
    logits = np.tanh((states - states.mean(axis=(0, 1))) @ random.normal(size=(size, 3))) + 0.3 * random.normal(
        size=(texts, steps, 3)
    )
    real = np.arange(steps) < random.integers(2, steps + 1, texts)[:, None]
    return Trace(states.astype("f"), logits.astype("f"), real, np.zeros(texts, int)), np.arange(texts) % 3 // 2


def by_scikit_learn(traces, labels, aggregation="steps"):
    states, logits, real, predicted = map(np.asarray, traces)
    fits = []
    machines = []
    for chosen in (predicted == labels, predicted != labels):
        p, q = (array[real & chosen[:, None]].astype(float) for array in (states, logits))
        machines.append(LinearRegression().fit(p, q))
        fits.append(r2_score(q, machines[-1].predict(p), multioutput="variance_weighted"))
    total = np.zeros(states.shape[-1])
    (oracle, buggy) = machines
    for state, o, b in zip(p, oracle.predict(p).argmax(1), buggy.predict(p).argmax(1), strict=True):
        if o != b:
            term = oracle.coef_[o] * state - buggy.coef_[b] * state
            total += abs(term) if aggregation == "steps" else term
    return machines, fits, abs(total)


@pytest.mark.parametrize("aggregation", ["steps", "sum"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["plain", "singular", "ill-conditioned"])
def test_machines_and_faulty_set_equal_scikit_learn(kind, seed, aggregation):
    traces, labels = made_up_traces(kind, seed)
    expected, fits, scores = by_scikit_learn(traces, labels, aggregation)
    assert scores.any()
    machines = tj.fit_machines(traces, labels)
    for ours, theirs, fit in zip(machines, expected, fits, strict=True):
        np.testing.assert_allclose(ours.weights, theirs.coef_, atol=1e-4 * abs(theirs.coef_).max())
        assert ours.r2 == pytest.approx(fit, abs=1e-6)
        assert ours.underdetermined == (kind == "singular")
    found = tj.divergence(machines, traces, labels, aggregation=aggregation).scores
    np.testing.assert_allclose(found, scores, atol=1e-4 * scores.max())
    assert set(np.flatnonzero(tj.faulty_dimensions(found))) == set(np.argsort(-scores)[: round(len(scores) / 10)])


@pytest.mark.parametrize("kind", ["singular", "ill-conditioned"])
def test_under_jit_the_analysis_is_as_exact_as_on_the_host(kind):
    traces, labels = made_up_traces(kind, 0)
    traces.states[~traces.real] = np.nan
    expected = tj.fit_machines(traces, labels)
    scores, diverged = tj.divergence(expected, traces, labels)

    @jax.jit
    def analyse(traces, labels):
        machines = tj.fit_machines(traces, labels)
        return machines, tj.divergence(machines, traces, labels)

    machines, together = analyse(traces, labels)
    for ours, theirs in zip(machines, expected, strict=True):
        np.testing.assert_allclose(ours.weights, theirs.weights, atol=1e-6 * abs(theirs.weights).max())
        assert (float(ours.r2), ours.steps, ours.rank) == (pytest.approx(theirs.r2), theirs.steps, theirs.rank)
        assert (type(theirs.weights), type(theirs.r2), type(theirs.steps)) == (np.ndarray, float, int)
    apart = [jax.jit(tj.divergence)(each, traces, labels) for each in (machines, expected)]
    for result in (together, *apart, tj.divergence(machines, traces, labels)):
        np.testing.assert_allclose(result.scores, scores, atol=1e-6 * scores.max())
        np.testing.assert_array_equal(result.diverged, diverged)
    assert not jax.config.jax_enable_x64

    all_right = np.zeros_like(labels)
    with pytest.raises(tj.UserError, match="no misclassified text"):
        tj.fit_machines(traces, all_right)
    machines, nothing = analyse(traces, all_right)
    assert machines.buggy.steps == 0 and np.isnan(machines.buggy.r2) and not np.asarray(nothing.scores).any()


def test_the_analysis_can_be_mapped_over_labellings():
    traces, labels = made_up_traces("plain", 0)

    def scores(labels):
        return tj.divergence(tj.fit_machines(traces, labels, ridge=0.1), traces, labels, aggregation="sum").scores

    both = np.stack([labels, 1 - labels])
    np.testing.assert_allclose(jax.jit(jax.vmap(scores))(both), [scores(each) for each in both], rtol=1e-6)


class RunningSum(TableModel):
    """No RNN, and no `architecture`."""

    def __init__(self, table):
        self.table = nnx.Param(table)

    state_blocks = property(lambda self: {"x": 5, "sum": 5})

    def steps(self, vectors, ids, lengths):
        sums = vectors.cumsum(axis=1)
        logits = jax.numpy.sin(sums[..., :3])
        return Steps(jax.numpy.concatenate([vectors, sums], -1), logits, logits[np.arange(len(ids)), lengths - 1])


def test_any_network_with_states_is_diagnosed():
    model = RunningSum(random_model().table[...])
    corpus = random_corpus(90)
    batch = whole(corpus)
    expected = by_scikit_learn(jax.jit(tj.trace)(model, batch.ids, batch.lengths), corpus.labels)[2]
    for labels in (corpus.labels, np.eye(3, dtype=int)[corpus.labels]):
        diagnosis = tj.diagnose(model, dataclasses.replace(corpus, labels=labels), KEY, resamples=0)
        np.testing.assert_allclose(diagnosis.scores, expected, rtol=1e-3)
    with pytest.raises(tj.UserError, match="cannot give its states"):
        tj.diagnose(Ensemble(model.table[...], [random_model().network]), corpus, KEY)


def test_ridge_and_held_out_fit_equal_scikit_learn():
    random = np.random.default_rng(0)
    p = random.normal(2, 3, (90, 8))
    q = random.normal(size=(90, 3)) * [1, 2, 5]
    ours = solve(merge([moments(p[:10], q[:10]), moments(p[10:60], q[10:60])]), 8, ridge=0.5)
    theirs = Ridge(alpha=0.5 * 60 * p[:60].var(axis=0).mean()).fit(p[:60], q[:60])
    np.testing.assert_allclose(ours.weights, theirs.coef_)
    held_out = r2_score(q[60:], theirs.predict(p[60:]), multioutput="variance_weighted")
    assert r_squared(ours, moments(p[60:], q[60:])) == pytest.approx(held_out)


@pytest.mark.parametrize("shape", [{}, {"layers": 2, "bidirectional": True, "pooling": "mean"}], ids=str)
def test_streamed_diagnosis_equals_a_direct_solve(shape):
    model = random_model(**shape)
    corpus = random_corpus(300, longest=30)
    batch = whole(corpus)
    traces = jax.jit(tj.trace)(model, batch.ids, batch.lengths)
    _, fits, scores = by_scikit_learn(traces, corpus.labels)
    found = tj.diagnose(model, corpus, KEY)
    np.testing.assert_allclose([machine.r2 for machine in found.machines], fits, atol=1e-5)
    np.testing.assert_allclose(found.scores, scores, atol=0.01 * scores.max())
    diverged = tj.divergence(found.machines, traces, corpus.labels).diverged
    assert found.diverged_words == {word: count for word, count in enumerate(np.bincount(batch.ids[diverged])) if count}
    assert all(text.positions == tuple(np.flatnonzero(diverged[text.row])) for text in found.diverged_texts)


def test_more_texts_make_a_diagnosis_more_stable():
    model = random_model(dim=20, hidden=20)
    few, many = (tj.diagnose(model, random_corpus(count), KEY).stability for count in (16, 1500))
    assert many.overlap > few.overlap and many.r2_buggy > few.r2_buggy + 0.1


def test_nothing_to_compare_is_an_outcome():
    model = random_model()
    corpus = random_corpus(40)
    said = predictions(model, corpus)
    assert tj.diagnose(model, dataclasses.replace(corpus, labels=said), KEY).outcome == "no_misclassified_text"
    assert tj.diagnose(model, dataclasses.replace(corpus, labels=(said + 1) % 3), KEY).outcome == "no_correct_text"
    model.network.head_bias[...] = np.array([100, 0, 0], "f")
    found = tj.diagnose(model, corpus, KEY)
    assert found.outcome == "no_diverged_step" and not found.faulty.any()


@pytest.mark.parametrize(
    ("theta", "expected"), [(3, [1, 4]), ("3.0", [1, 4]), ("mean", [1, 4]), ("20%", [1]), ("100%", [0, 1, 3, 4])]
)
def test_theta_is_a_value_the_mean_or_a_top_share(theta, expected):
    assert np.flatnonzero(tj.faulty_dimensions([1, 9, 0, 3, 5], theta)).tolist() == expected


@pytest.mark.parametrize("kind", ["singular", "ill-conditioned"])
def test_without_float64_the_faulty_set_is_still_that_of_scikit_learn(kind, monkeypatch):
    monkeypatch.setattr("trader_jax.diagnosis.machines.has_float64", lambda: False)
    traces, labels = made_up_traces(kind, 0)
    _, fits, scores = by_scikit_learn(traces, labels)

    @jax.jit
    def analyse(traces, labels):
        machines = tj.fit_machines(traces, labels)
        return machines, tj.divergence(machines, traces, labels).scores

    assert "f64" not in analyse.lower(traces, labels).as_text()
    on_host = tj.fit_machines(traces, labels)
    for machines, found in (analyse(traces, labels), (on_host, tj.divergence(on_host, traces, labels).scores)):
        np.testing.assert_allclose([machine.r2 for machine in machines], fits, atol=1e-4)
        np.testing.assert_allclose(found, scores, atol=0.01 * scores.max())
        assert set(np.flatnonzero(tj.faulty_dimensions(found))) == set(np.argsort(-scores)[: round(len(scores) / 10)])


@pytest.mark.parametrize("seed", range(3))
def test_running_moments_do_not_depend_on_how_the_steps_arrive(seed):
    random = np.random.default_rng(seed)
    rows = (1e4 + random.normal(size=(6000, 42))).astype("f")
    texts = [(text[:, :40], text[:, 40:]) for text in np.split(rows, np.sort(random.integers(3000, size=400)))]
    running = RunningMoments(40, 2)
    for start, end in itertools.pairwise([0, *np.sort(random.integers(len(texts), size=100)), len(texts)]):
        running.add(texts[start:end])
    steps, mean, scatter = running.total()
    assert steps == len(rows)
    np.testing.assert_allclose(mean, rows.mean(axis=0, dtype=float), rtol=1e-13)
    np.testing.assert_allclose(scatter / (steps - 1), np.cov(rows.T), atol=1e-12)


def test_an_rnn_gets_a_narrower_width_only_for_many_short_texts():
    few = np.array([250, 100, 20, 0])
    assert trace_widths(random_model(), few) == [256]
    assert trace_widths(random_model(), np.repeat(few, [1, 1, 5000, 1])) == [128, 256]
    assert trace_widths(RunningSum(np.eye(5)), few) == [16, 32, 128, 256]


def test_states_that_are_not_finite_are_an_error():
    with pytest.raises(tj.UserError, match="not all finite"):
        solve(moments(np.full((4, 3), np.nan), np.ones((4, 2))), 3)
