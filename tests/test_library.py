"""The commands as functions, on objects and without files."""

import doctest
import inspect
import json
import pickle

import numpy as np
import pandas
import pytest
from helpers import reviews, same_bits, write_csv

import trader_jax as tj

QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.01}
FRAME = pandas.DataFrame(reviews(400), columns=["text", "label"])


@pytest.fixture(scope="module")
def result():
    return tj.train(FRAME, **QUICK)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_frame_gives_the_model_that_its_file_does(result, trained):
    assert same_bits(result.model.classifier, tj.load_model(trained).classifier)
    assert result["test"] == json.loads((trained / "result.json").read_text())["test"]
    assert json.loads(json.dumps(result)) == result and "Test accuracy" in str(result)


def test_results_and_objects_chain_without_a_file(result, tmp_path):
    datasets = pytest.importorskip("datasets")
    before = result.model.probabilities(FRAME["text"])
    repaired = tj.repair(
        result, datasets.Dataset.from_pandas(FRAME), method="trader_artifact", regulation_steps=50, **QUICK
    )
    audited = tj.audit(repaired.model, FRAME.to_dict("list"), threshold=0.7)
    assert repaired["before"]["accuracy"] == result["test"]["accuracy"] and "new_rows" not in repaired
    assert audited["accuracy"] == repaired["after"]["accuracy"]
    assert (
        list(audited.table("masking")["rate"]) == [0, 0.15, 0.4, 0.8, 1]
        and len(audited.table("subsets")) == audited["texts"]
    )
    assert np.array_equal(result.model.probabilities(FRAME["text"]), before) and not list(tmp_path.iterdir())
    with pytest.raises(tj.UserError, match="Did you mean 'subsets'"):
        audited.table("subset")


def test_a_saved_result_is_a_work_folder(result, tmp_path):
    result.save("kept")
    assert json.loads((tmp_path / "kept" / "result.json").read_text()) == result
    assert same_bits(tj.load_model("kept").classifier, result.model.classifier)
    assert "Test accuracy" in (tmp_path / "kept" / "report.html").read_text(encoding="utf-8")
    assert pickle.loads(pickle.dumps(dict(result))) == result


def test_a_finished_job_gives_its_tables_and_notices_another_model_object(result):
    first, again = (tj.audit(result, FRAME, threshold=0.7, workdir="audit") for _ in range(2))
    assert again["resumed"] and again.table("subsets").equals(first.table("subsets"))
    other = result.model.retrained(result.model.classifier.with_table(2 * result.model.classifier.table[...]))
    with pytest.raises(tj.UserError, match="other settings"):
        tj.audit(other, FRAME, threshold=0.7, workdir="audit")


def test_a_gain_from_new_rows_is_shown_apart_from_the_methods(result):
    more = pandas.DataFrame(reviews(400) + reviews(200, seed=3), columns=["text", "label"])
    repaired = tj.repair(result, more, method="trader_artifact", regulation_steps=50, **QUICK)
    parts = repaired["new_rows"]
    assert 140 <= parts["count"] <= 165 and "were new to the model" in str(repaired)
    assert parts["rows_gain"]["accuracy"] + parts["method_gain"]["accuracy"] == pytest.approx(
        repaired["gain"]["accuracy"]
    )


def test_a_lone_string_is_one_text_and_a_missing_one_is_refused(result):
    assert np.array_equal(result.model.probabilities("not good"), result.model.probabilities(["not good"]))
    with pytest.raises(tj.UserError, match="Text 1 is nan"):
        result.model.probabilities(pandas.Series(["good", np.nan]))
    with pytest.raises(tj.UserError, match="one column"):
        result.model.probabilities(FRAME)


def test_predict_keeps_the_users_columns(result, tmp_path):
    rows = [("007", "a great film", "mine"), ("8", "an awful film", "=1+1")]
    write_csv("new.csv", rows, header=("id", "text", "prediction"))
    tj.run("predict", model=result, data="new.csv", out="said.csv", keep_columns="all")
    said = pandas.read_csv("said.csv", dtype=str)
    assert list(said) == ["text", "prediction", "p_neg", "p_pos", "id", "input_prediction"]
    assert list(said["id"]) == ["007", "8"] and list(said["input_prediction"]) == ["mine", "'=1+1"]
    table = tj.run("predict", model=result, data="new.csv", keep_columns="ID").table("predictions")
    assert list(table["prediction"]) == ["pos", "neg"] and list(table)[-1] == "id"
    with pytest.raises(tj.UserError, match="no other column 'name'"):
        tj.run("predict", model=result, data="new.csv", keep_columns="name")


@pytest.mark.parametrize("name", tj.__all__)
def test_every_public_name_has_an_example_that_runs(name):
    public = getattr(tj, name)
    text = inspect.getdoc(public)
    assert "Example:" in text and (name == "UserError" or "Args:" in text or "Attributes:" in text)
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, None, 0))
    assert outcome.attempted and not outcome.failed
