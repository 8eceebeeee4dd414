"""`predict` and `inspect` on users' tables."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import run

import trader_jax as tj
from trader_jax.stats.resampling import Resampler


@pytest.mark.parametrize(("name", "read"), [("a.xlsx", pd.read_excel), ("a.parquet", pd.read_parquet)])
def test_predict_writes_the_named_format_with_the_users_columns(trained, tmp_path, name, read):
    given = pd.DataFrame({"ID": ["a", "b"], "review": ["=a good film", "dull plot"], "prediction": ["x", "y"]})
    given.to_csv(tmp_path / "new.csv", index=False)
    run("predict", model=trained, data=tmp_path / "new.csv", out=tmp_path / name, keep_columns="review,id, prediction")
    written = read(tmp_path / name)
    assert list(written) == ["text", "prediction", "p_neg", "p_pos", "ID", "input_prediction"]
    assert written[["ID", "text", "input_prediction"]].to_numpy().tolist() == given.to_numpy().tolist()
    assert list(written.prediction) == ["pos", "neg"] and np.allclose(written.p_neg + written.p_pos, 1)


def test_predict_warns_of_another_language(trained, tmp_path):
    result = tj.run("predict", model=str(trained), data=["ein sehr guter Streifen"], out=str(tmp_path / "a.csv"))
    assert "100% of the words" in json.dumps(result["notes"])


def test_inspect_counts_conflicts_and_names_continuous_labels():
    texts = [f"text {row}" for row in range(30)]
    result = tj.run("inspect", data={"text": [*texts, "TEXT 0", "text 1"], "label": ["a", "b"] * 15 + ["b", "b"]})
    assert (result["repeated_texts"], result["conflicting_texts"]) == (2, 1)
    result = tj.run("inspect", data={"text": texts, "label": np.linspace(0, 1, 30)})
    assert result["rows"] == 30 and not result["classes"] and "--system=regressor" in result["notes"][0]


def test_a_seed_deals_rows_as_the_first_release_did():
    random = np.random.default_rng(0)
    classes, groups = random.integers(3, size=60), random.integers(40, size=60)
    parts = Resampler(groups).split(classes, [0.8, 0.1, 0.1], seed=1)
    assert "".join(map(str, parts)) == "102000021000002000010000200000000020100100000000000100002000"
