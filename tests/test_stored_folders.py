"""Finished work folders and models that release 0.2.0 wrote still open. The samples are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trader_jax as tj
from trader_jax.training import loop

SAMPLES = Path(__file__).parent / "samples" / "release_0.2.0"
# Each folder, with the command and flags that made it.
JOBS = {
    "train": ("train", {"hidden": 4, "steps": 200, "learning_rate": 0.02}),
    "check": ("check", {"model": "train"}),
    "repair": ("repair", {"model": "train", "method": "trader", "regulation_steps": 20, "candidates": 2}),
    "audit": ("audit", {"model": "train", "limit": 30, "threshold": 0.6}),
    "pooled": ("train", {"model": "encoder", "steps": 150, "learning_rate": 0.01}),
}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "copy"))


def run_again(folder, **changes):
    command, flags = JOBS[folder]
    return getattr(tj, command)(data="reviews.csv", workdir=folder, **flags | changes)


def outputs(folder):
    patterns = ("model/*.json", "*.jsonl", "*.csv")
    return {path: path.read_bytes() for pattern in patterns for path in Path(folder).glob(pattern)}


@pytest.mark.parametrize("folder", JOBS)
def test_the_same_command_returns_the_stored_result(monkeypatch, folder):
    monkeypatch.setattr(loop, "_train_group", lambda *_: pytest.fail("The job trained again."))
    stored = json.loads(Path(folder, "result.json").read_text())
    before = outputs(folder)
    for _ in range(2):
        assert dict(run_again(folder)) == stored | {"resumed": True}
    assert outputs(folder) == before
    assert "<html" in Path(folder, "report.html").read_text()


@pytest.mark.parametrize("name", ["errors", "labels"])
def test_the_tables_of_a_check_are_read_whole(name):
    stored = pd.read_csv(f"check/{name}.csv", keep_default_na=False)
    assert len(stored) > 0
    pd.testing.assert_frame_equal(run_again("check").table(name)[stored.columns], stored)


def test_the_subsets_of_an_audit_are_read_whole():
    stored = pd.read_json("audit/subsets.jsonl", lines=True)
    assert list(run_again("audit").table("subsets")["words"]) == list(stored["words"])


@pytest.mark.parametrize("folder", ["train", "repair"])
def test_a_stored_result_gives_its_model(folder):
    model = run_again(folder).model
    good, awful = model.probabilities(["a good film", "an awful film"])[:, model.labels.index("pos")]
    assert good > 0.5 > awful


@pytest.mark.parametrize("folder", JOBS)
def test_other_settings_are_refused(folder):
    with pytest.raises(tj.UserError, match="seed"):
        run_again(folder, seed=1)


@pytest.mark.parametrize("folder", ["pooled", "pooled_export"])
def test_a_mean_pooled_model_gives_the_answers_that_it_gave(folder):
    expected = pd.read_csv("pooled_predicted.csv")
    found = tj.load_model(folder).probabilities(list(expected["text"]))
    np.testing.assert_allclose(found, expected[["p_neg", "p_pos"]], atol=1e-5)
