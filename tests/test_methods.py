import dataclasses
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_trees_close, on_cpus, random_corpus, random_model, reviews, run, same_bits, whole, write_csv
from scipy import stats

from trader_jax import RNNClassifier, UserError, config, load_model
from trader_jax.config.base import select
from trader_jax.config.repair import MethodOptions
from trader_jax.data.splits import fold_rows
from trader_jax.models.inference import log_probabilities, predictions
from trader_jax.papers.trader.selection import RunAccuracies, picked_gains
from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.problem import Problem, StartingPoint
from trader_jax.repairs.projection import TableProjection
from trader_jax.stats.intervals import cross_validated_gain
from trader_jax.stats.resampling import Resampler
from trader_jax.training.losses.robust import RobustLoss
from trader_jax.training.plain import TrainingData
from trader_jax.training.tasks.losses import cross_entropy
from trader_jax.training.trainer import Trainer

KEY = jax.random.key(0)
QUICK = {"hidden": 8, "steps": 100, "cell": "rnn"}


def learnable(count, seed):
    """The class is whether words 0 to 2 occur."""
    corpus = random_corpus(count, seed, longest=8, shortest=5)
    return corpus.relabelled(np.array([corpus[row].min() < 3 for row in range(count)]))


@pytest.fixture(scope="module")
def problem():
    model = random_model("gru", dim=12, hidden=8, outputs=2)
    options = select(
        config.RepairConfig(steps=100, regulation_steps=50, candidates=2, learning_rate=0.01, resamples=0),
        MethodOptions,
    )
    train = learnable(300, 0)
    validation = learnable(120, 1)
    noisy = validation.relabelled(validation.labels ^ (np.arange(120) % 6 == 0))
    return Problem(StartingPoint(model.architecture, np.asarray(model.table[...])), TrainingData(train, noisy), options)


@pytest.fixture
def trained_on(monkeypatch):
    """The number of rows in each training that the methods start."""
    sizes = []
    fit = Trainer.fit

    def recording(self, runs, *arguments, **settings):
        sizes.extend(len(run.corpus) for run in runs)
        return fit(self, runs, *arguments, **settings)

    monkeypatch.setattr(Trainer, "fit", recording)
    return sizes


def test_the_flag_takes_the_registered_methods():
    assert config.RepairConfig(method="rs_dropout").method == "rs_dropout"
    with pytest.raises(UserError, match="Did you mean 'trader'"):
        config.RepairConfig(method="tradr")


# Each of these compiles a program of its own.
SLOW = {"distilled_plain", "distilled_faulty", "distilled_random", "table_only"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in METHODS]
)
def test_every_method_learns_and_ends_on_the_rows_of_the_original(problem, name, trained_on):
    # A copy of the problem has not cached the original, and so trains it.
    repaired = METHODS[name](dataclasses.replace(problem) if name == "original" else problem)
    test = learnable(200, 2)
    assert repaired.used_validation and trained_on[-1] == 420
    assert (
        repaired.model.architecture == problem.start.architecture
        and repaired.model.table.shape == problem.start.table.shape
    )
    assert np.mean(predictions(repaired.model, test) == test.labels) > 0.7
    assert same_bits(repaired.model.table, problem.start.table) == (name == "original")


@pytest.mark.parametrize("name", ["auto", "regularized", "trader", "trader_artifact", "finetune", "rs_dropout"])
def test_no_method_trains_a_given_model_on_the_validation_rows(problem, name, trained_on):
    given = Problem(StartingPoint.of(network_to_repair(problem)), problem.data, problem.options)
    repaired = METHODS[name](given)
    assert set(trained_on) == {300} and not repaired.used_validation and repaired.without_validation() is repaired.model


def test_a_given_model_that_starts_afresh_on_other_texts_still_spares_the_validation_rows(problem, trained_on):
    given = Problem(StartingPoint.of(network_to_repair(problem)), problem.data, problem.options)
    afresh = given.with_edited_texts(problem.start.table, problem.data.train, problem.data.validation)
    assert (
        afresh.start.network is None and not METHODS["regularized"](afresh).used_validation and set(trained_on) == {300}
    )


def test_the_literal_variant_draws_its_variances_from_all_of_the_unit_interval(problem):
    low, high = sorted(each.epsilon**2 for each in METHODS["trader_literal"](problem).details.candidates)
    assert 0 < low < 0.5 < high < 1


def test_controls_perturb_as_many_other_dimensions_or_all(problem):
    real, drawn, every = (METHODS[name](problem).details for name in ("trader", "random_dims", "all_dims"))
    counts = [[each.dimensions for each in details.candidates] for details in (real, drawn, every)]
    assert counts[0] == counts[1] and counts[2] == [20, 20] and real.faulty != drawn.faulty


def test_auto_keeps_a_model_that_nothing_beats(problem):
    given = random_model("gru", seed=5, dim=12, hidden=8, outputs=2)
    perfect = problem.data.validation.relabelled(predictions(given, problem.data.validation))
    repaired = METHODS["auto"](
        Problem(StartingPoint.of(given), TrainingData(problem.data.train, perfect), problem.options)
    )
    assert repaired.model is given and repaired.details.chosen_method == "original"


@pytest.mark.parametrize("dim", [12, 90])
def test_the_projection_folds_back_into_the_same_function(dim):
    table = np.random.default_rng(0).normal(3, 0.1, (200, dim)).astype("f")
    corpus = random_corpus(20, words=200)
    projection = TableProjection.of(table, np.arange(150))
    projected = projection.apply(table)
    projected[:5] += 1
    small = RNNClassifier(projected, random_model("gru", dim=min(dim, 64), layers=2, bidirectional=True).network)
    full = projection.undo(small, table)
    np.testing.assert_allclose(log_probabilities(full, corpus), log_probabilities(small, corpus), atol=2e-3)
    assert same_bits(full.table[5:], table[5:])


@jax.default_matmul_precision("highest")
def test_the_adversarial_gradient_equals_that_of_two_plain_passes():
    model = random_model()
    batch = whole(random_corpus(6))

    def plain(model):
        def loss(vectors):
            return cross_entropy(model.network(vectors, batch.lengths), batch)

        vectors = model.embed(batch.ids)
        slope = jax.lax.stop_gradient(jax.grad(loss)(vectors))
        return (loss(vectors) + loss(vectors + 0.7 * slope / jnp.linalg.norm(slope, axis=(1, 2), keepdims=True))) / 2

    ours = RobustLoss(np.zeros(5, "f"), 0.0, 0.0, 0.0, 0.0, adversarial_epsilon=0.7)
    assert_trees_close(
        *(jax.jit(jax.value_and_grad(loss))(model) for loss in (lambda model: ours(model, batch, KEY), plain))
    )


@pytest.mark.slow
def test_the_default_repair_beats_the_original_on_real_news(real_data, tmp_path):
    news = pd.read_json(real_data / "noisy_ag_news" / "test.jsonl.gz", lines=True)[["text", "label"]]
    news = news.sample(2500, random_state=0)
    for split, rows in {"train": news[:500], "validation": news[500:1000], "test": news[1000:]}.items():
        rows.to_csv(tmp_path / f"{split}.csv", index=False)
    # In a process of its own, since the other tests turn the compiler's optimisations off.
    flags = [f"--data={tmp_path}", f"--workdir={tmp_path / 'run'}", "--max_length=16", "--hidden=16"]
    subprocess.run(
        [sys.executable, "-m", "trader_jax", "repair", *flags], env=on_cpus() | {"XLA_FLAGS": ""}, check=True
    )
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    assert result["verdict"] == "improved" and result["before"]["accuracy"] > result["majority"]["accuracy"] + 0.1


def test_folds_cover_every_row_once_and_keep_groups_whole():
    random = np.random.default_rng(0)
    groups = random.integers(150, size=200)
    folds = [fold_rows(groups % 3, Resampler(groups), 5, fold, 0) for fold in range(5)]
    assert sorted(np.concatenate([test for _, _, test in folds])) == list(range(200))
    assert all(sum(len(set(groups[part])) for part in parts) == len(set(groups)) for parts in folds)


def test_the_interval_over_folds_is_nadeau_and_bengios():
    changes = np.array([0.02, 0.05, -0.01, 0.03, 0.04])
    half = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * changes.var(ddof=1))
    assert cross_validated_gain(changes, 5) == pytest.approx((0.026, 0.026 - half, 0.026 + half))


@pytest.mark.slow
def test_compare_resumes_and_refuses_other_settings(tmp_path, capsys):
    flags = {"data": write_csv(tmp_path / "a.csv", reviews(200)), "workdir": tmp_path / "work", "folds": 2, **QUICK}
    first = run("compare", methods="regularized", **flags)
    assert set(first["methods"]) == {"original", "regularized", "majority", "tfidf"} and not first["resumed"]
    own = first["methods"]["regularized"]
    original = first["methods"]["original"]
    assert own["gain"]["accuracy"] == pytest.approx(own["accuracy"] - original["accuracy"]) and own["accuracy"] > 0.75
    (tmp_path / "work" / "checkpoints" / "0-1-regularized.json").unlink()
    again = run("compare", methods="regularized", **flags)
    assert again["resumed"] and again["methods"] == first["methods"]
    with pytest.raises(SystemExit, match="2"):
        run("compare", **flags | {"hidden": 9})
    assert "'hidden'" in capsys.readouterr().err


@pytest.mark.slow
def test_adversarial_vectors_separate_the_classes(reviews_csv, tmp_path):
    run("train", data=reviews_csv, vectors="adversarial", workdir=tmp_path, learning_rate=0.01, **QUICK)
    model = load_model(tmp_path)
    good, great, bad = np.asarray(model.classifier.table[...])[model.tokenizer.encode("good great bad").ids]
    assert len(good) == 256 and np.linalg.norm(good - great) < np.linalg.norm(good - bad)


@pytest.mark.slow
def test_grid_shards_share_a_folder_and_write_the_papers_tables(real_data, tmp_path, capsys, overflow):
    flags = {
        "data_root": real_data,
        "workdir": tmp_path,
        "datasets": "JIRA",
        "cells": "rnn",
        "sizes": "64,8",
        "embeddings": "glove",
    }
    flags |= {
        "methods": "all_dims",
        "steps": 100,
        "regulation_steps": 50,
        "candidates": 2,
        "shards": 2,
        "pick_on_test": True,
    }
    assert [run("grid", shard=shard, **flags)["finished"] for shard in (0, 1)] == [1, 2]
    assert (
        "88.04,89.13,96.74" in (tmp_path / "main.csv").read_text() and "93.48" in (tmp_path / "table5.csv").read_text()
    )
    assert all(len((tmp_path / f"table{number}.csv").read_text().splitlines()) == 3 for number in (3, 4, 5))
    assert "Setting 1 of 1 (JIRA, rnn, 8, glove): Training: " in capsys.readouterr().err
    assert not overflow(tmp_path)
    found = json.loads((tmp_path / "result.json").read_text())
    assert found["summary"][-1].startswith("Invalid") and len(found["picked"]) == 6


def test_picking_a_run_by_one_split_flatters_it_there_and_not_on_the_other():
    # Equally good runs, whose scores differ only by chance.
    draws = np.random.default_rng(0).normal(0.8, 0.02, (400, 2, 10, 2))
    folds = [RunAccuracies([[0.8, 0.8]], trader.tolist(), plain.tolist()) for trader, plain in draws]
    gains = {(each.method, each.picked_by): (each.validation, each.test) for each in picked_gains(folds)}
    # The expected largest of ten normal draws is 1.539 deviations.
    best = 1.539 * 0.02
    for method in ("trader", "plain"):
        assert gains[method, "nothing"] == pytest.approx((0, 0), abs=0.003)
        assert gains[method, "validation"] == pytest.approx((best, 0), abs=0.003)
        assert gains[method, "test"] == pytest.approx((0, best), abs=0.003)
