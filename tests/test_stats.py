import numpy as np
import pytest
from sklearn import metrics

from trader_jax.stats.intervals import verdict
from trader_jax.stats.resampling import Resampler
from trader_jax.stats.scores import confusion, pair_scores, scores


@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_scikit_learn(seed):
    labels, predicted = np.random.default_rng(seed).integers(5, size=(2, 9))
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
    }
    assert scores(labels, predicted) == pytest.approx(expected)
    of_class = metrics.precision_recall_fscore_support(labels, predicted, labels=[2], average="macro", zero_division=0)
    expected |= dict(zip(["precision", "recall", "f1"], of_class, strict=False))
    expected["matthews"] = metrics.matthews_corrcoef(labels, predicted)
    assert pair_scores(labels, predicted, positive=2) == pytest.approx(expected)
    np.testing.assert_array_equal(
        confusion(labels, predicted, 5), metrics.confusion_matrix(labels, predicted, labels=range(5))
    )


def test_pair_scores_are_those_of_the_positive_class():
    labels = np.array([1, 1, 1, 0, 0, 0, 0, 0])
    predicted = np.array([1, 1, 0, 1, 1, 0, 0, 0])
    both = {"accuracy": 5 / 8, "macro_f1": (4 / 7 + 2 / 3) / 2, "matthews": 4 / np.sqrt(240)}
    assert pair_scores(labels, predicted) == pytest.approx(both | {"precision": 1 / 2, "recall": 2 / 3, "f1": 4 / 7})
    assert pair_scores(labels, predicted, 0) == pytest.approx(both | {"precision": 3 / 4, "recall": 0.6, "f1": 2 / 3})
    nothing = dict.fromkeys(["precision", "recall", "f1", "matthews"], 0)
    assert pair_scores(0 * labels, 0 * labels) == {"accuracy": 1, "macro_f1": 1} | nothing


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_proportion_is_wilsons_interval(hits):
    z = 1.959964
    centre = hits + z**2 / 2
    half = z * np.sqrt(hits * (20 - hits) / 20 + z**2 / 4)
    assert Resampler(np.arange(20)).proportion(np.arange(20) < hits)[1:] == pytest.approx(
        np.array([centre - half, centre + half]) / (20 + z**2), abs=1e-6
    )


@pytest.mark.parametrize(("texts", "wins", "losses"), [(34, 0.05, 0.05), (150, 0.08, 0.03), (1000, 0.02, 0.06)])
def test_the_paired_interval_covers_the_true_gain(texts, wins, losses):
    changes = np.random.default_rng(0).choice([1, -1, 0], (2000, texts), p=[wins, losses, 1 - wins - losses])
    intervals = [Resampler(np.arange(texts)).accuracy_gain(change <= 0, change >= 0) for change in changes]
    assert 0.935 < np.mean([each.low <= wins - losses <= each.high for each in intervals]) < 0.995


def test_copies_of_one_text_do_not_make_a_verdict():
    before = np.arange(100) >= 10
    after = np.ones(100, bool)
    assert verdict(Resampler(np.arange(100)).accuracy_gain(before, after)) == "improved"
    assert verdict(Resampler(np.arange(100)).accuracy_gain(after, before)) == "worse"
    assert verdict(Resampler(np.maximum(np.arange(100), 9)).accuracy_gain(before, after)) == "inconclusive"
