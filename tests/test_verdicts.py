"""Verdicts and claims hold at their stated level, and are never made on rows that a model or a choice has seen."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import reviews, run, write_csv
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import trader_jax as tj
from trader_jax.report.next_step import next_step
from trader_jax.stats.resampling import Resampler

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from false_verdicts import METRICS, STRUCTURES, clear_share

ROWS = pd.DataFrame(reviews(500), columns=["text", "label"]).drop_duplicates("text")
TRAIN = ROWS[:300]
HELD_OUT = ROWS[300:]
QUICK = {"steps": 20, "method": "regularized"}


def answering(texts, probabilities):
    answers = dict(zip(texts, probabilities, strict=True))
    return tj.wrap(lambda batch: [answers.get(text, 0.5) for text in batch], ["0", "1"])


@pytest.fixture(scope="module")
def network():
    ids = {word: number for number, word in enumerate(sorted(set(" ".join(ROWS.text).split())), 2)}

    def encode(texts):
        rows = [torch.tensor([ids.get(word, 1) for word in text.split()] or [1]) for text in texts]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    torch.manual_seed(0)
    layers = torch.nn.EmbeddingBag(len(ids) + 2, 4, padding_idx=0), torch.nn.Linear(4, 2)
    return tj.wrap(torch.nn.Sequential(*layers), ["neg", "pos"], encode)


@pytest.mark.slow
@pytest.mark.parametrize("structure", STRUCTURES)
def test_equal_models_seldom_get_a_clear_verdict_on_accuracy(structure):
    assert clear_share("accuracy", structure, runs=500) <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS[1:])
def test_equal_models_seldom_get_a_clear_verdict_on_other_metrics(metric):
    """500 runs over all structures. benchmarks/false_verdicts.py gives each structure as many."""
    assert np.mean([clear_share(metric, structure, runs=125) for structure in STRUCTURES]) <= 0.07


def test_a_true_gain_is_still_found_in_groups():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=600)
    before, after = (
        np.stack([labels, np.where(random.random(600) < right, labels, (labels + 1) % 3)], 1) for right in (0.7, 0.85)
    )
    gain = Resampler(np.arange(600) // 10).metric_gain(lambda pairs: np.mean(pairs[:, 0] == pairs[:, 1]), before, after)
    assert 0.05 < gain.low < 0.15 < gain.high < 0.25


def test_an_accuracys_interval_covers_the_truth_when_groups_fail_together():
    random = np.random.default_rng(0)
    groups = np.arange(300) // 15
    hits = [random.random(300) < random.beta(3, 1, 20)[groups] for _ in range(500)]
    intervals = list(map(Resampler(groups).proportion, hits))
    assert 0.93 < np.mean([each.low <= 0.75 <= each.high for each in intervals]) < 0.99


def test_one_authors_texts_are_one_piece_of_evidence():
    texts = [f"note{row}" for row in range(200)]
    labels = np.arange(200) % 2
    data = pd.DataFrame({"text": texts, "label": labels, "author": np.arange(200) // 20})
    good = answering(texts, labels)
    bad = answering(texts, np.where(data.author == 0, 1 - labels, labels))
    assert tj.check(bad, data, other_model=good)["other"]["verdict"] == "improved"
    grouped = tj.check(bad, data, other_model=good, group_column="author")
    assert grouped["other"]["verdict"] == "inconclusive" and grouped["held_out"]["low"] < 0.7


def test_no_threshold_is_promised_where_none_reaches_the_precision():
    from trader_jax.checks.causes.overconfident import _coverage

    random = np.random.default_rng(0)
    rows = Resampler(np.arange(1000))
    claims = [_coverage(random.random(1000), random.random(1000) < 0.899, rows, 0.9).value > 0 for _ in range(300)]
    assert np.mean(claims) <= 0.05
    confidence = random.uniform(0.5, 1, 1000)
    assert _coverage(confidence, random.random(1000) < np.where(confidence > 0.75, 0.98, 0.5), rows, 0.9).value >= 0.4


@pytest.mark.parametrize("flag", ["test_data", "validation_data"])
def test_a_model_from_elsewhere_is_never_judged_on_its_training_rows(network, flag):
    result = tj.repair(network, TRAIN, **{flag: HELD_OUT}, **QUICK)
    splits = result["data"]["splits"]
    assert splits["train"] == len(TRAIN) and splits["validation"] + splits["test"] == len(HELD_OUT)
    assert result["new_rows"]["count"] == len(TRAIN) and "may be new to the model" in str(result)
    # The repaired model remembers which rows judged it.
    assert tj.check(result, TRAIN, **{flag: HELD_OUT})["data"]["splits"] == splits


def test_check_spares_the_rows_that_a_repair_is_judged_on(tmp_path):
    write_csv(tmp_path / "train.csv", TRAIN.to_numpy())
    write_csv(tmp_path / "dev.csv", HELD_OUT.to_numpy())
    checked = tj.check(data=tmp_path, hidden=4, steps=20)
    assert set(checked.table("labels").text).isdisjoint(HELD_OUT.text)
    assert "test_data" not in next_step(checked).command
    assert tj.repair(checked, tmp_path, method="original")["data"]["splits"] == checked["data"]["splits"]


def test_a_step_that_the_held_out_rows_chose_asks_for_new_ones(network, reviews_csv, trained):
    failed = tj.repair(trained, reviews_csv, method="original")
    for result in (tj.check(network, HELD_OUT), tj.check(network, TRAIN, test_data=HELD_OUT), failed):
        # With a cause that repair cannot mend, the next step would be another command.
        step = next_step(result | {"causes": []})
        assert step.command.startswith("tj.repair") and "test_data='NEW_ROWS.csv'" in step.command
    rechecked = tj.repair(
        trained, reviews_csv, test_data=pd.DataFrame(reviews(50, 7), columns=["text", "label"]), method="original"
    )
    assert rechecked["data"]["splits"]["validation"] == failed["data"]["splits"]["validation"]


def test_unlabelled_rows_that_share_a_side_or_a_group_with_held_out_rows_are_left_out():
    rows = ROWS[:120].assign(claim=[f"claim{n}" for n in range(120)], author=[f"a{n}" for n in range(120)])
    train = rows[:80]
    validation = rows[80:100]
    test = rows[100:]
    unlabelled = pd.DataFrame(
        [(test.text.iloc[0], "other", ""), ("new", test.claim.iloc[1], ""), ("fresh", "one", "a110"), ("a", "b", "a1")],
        columns=["text", "claim", "author"],
    )
    flags = {"pair_column": "claim", "group_column": "author", "hidden": 4, "steps": 5, "remedies": "none"}
    result = tj.repair(data=train, validation_data=validation, test_data=test, unlabelled_data=unlabelled, **flags)
    assert result["teacher"]["unlabelled_texts"] == 1


def test_a_gate_whose_check_was_skipped_exits_with_2(trained, tmp_path):
    data = write_csv(tmp_path / "new.csv", reviews(60, seed=9))
    with pytest.raises(SystemExit) as stopped:
        run("check", model=trained, data=data, fail_on="confused_classes", workdir=tmp_path / "gate")
    assert stopped.value.code == 2 and (tmp_path / "gate" / "report.html").exists()


def test_every_job_counts_the_answers_of_predict_and_not_the_likeliest_class():
    classifier = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    pipeline = make_pipeline(TfidfVectorizer(), classifier).fit(TRAIN.text, TRAIN.label)
    own = pipeline.predict(HELD_OUT.text)
    assert (own != pipeline.classes_[pipeline.predict_proba(HELD_OUT.text).argmax(axis=1)]).any()
    assert tj.check(pipeline, HELD_OUT)["errors"] == (own != HELD_OUT.label).sum()
    assert tj.audit(pipeline, HELD_OUT, limit=5)["accuracy"] == pytest.approx((own == HELD_OUT.label).mean())
    assert list(tj.run("predict", model=pipeline, data=HELD_OUT).table("predictions").prediction) == list(own)


def test_equal_texts_get_a_result():
    model = tj.wrap(lambda texts: [0.7] * len(texts), ["neg", "pos"])
    result = tj.check(model, {"text": ["the same"] * 60, "label": ["neg", "pos"] * 30})
    assert result["errors"] == 30 and "wrong_labels" in result["skipped"]


@pytest.mark.slow
def test_labels_are_ranked_among_a_thousand_classes():
    texts = [f"cue{row % 1000}a cue{row % 1000}b filler{row}" for row in range(5000)]
    labels = [f"c{row % 1000}" for row in range(5000)]
    labels[7] = "c500"
    model = tj.wrap(lambda batch: np.full((len(batch), 1000), 1e-3), [f"c{number}" for number in range(1000)])
    doubts = tj.check(model, {"text": texts, "label": labels}).table("labels")
    assert doubts.row[0] == 7 and doubts.suggested[0] == "c7"
