"""Logged answers in place of a model. The counts are held equal to those of pandas and scikit-learn."""

import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import reviews, run
from sklearn.metrics import f1_score

import trader_jax as tj
from trader_jax.cli.main import main
from trader_jax.report.next_step import next_step

NEEDS_THE_MODEL = {"fragile", "shortcut", "truncation", "unknown_words"}
TOPICS = ["billing", "delivery", "returns"]


def logged(count, seed=0, accuracy=0.7):
    """Reviews with a system's answers. Some texts are repeated, and a copy may have another answer."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(reviews(count, seed, noise=0), columns=["text", "label"])
    frame = pd.concat([frame, frame.head(10)], ignore_index=True)
    other = frame.label.map({"pos": "neg", "neg": "pos"})
    return frame.assign(answer=frame.label.where(random.random(len(frame)) < accuracy, other), sure=0.99)


def tiny(**columns):
    """Too few rows for a reference model, so that a check takes no time."""
    return pd.DataFrame({"text": [f"text number {row}" for row in range(12)], "label": TOPICS * 4, **columns})


@pytest.fixture(scope="module")
def train():
    return pd.DataFrame(reviews(200, seed=1, noise=0), columns=["text", "label"])


@pytest.fixture(scope="module")
def checked(train):
    return tj.check(
        data=train, validation_data=logged(100), prediction_column="answer", confidence_column="sure", allow_seen=True
    )


def test_the_counts_are_those_of_pandas(checked):
    frame = logged(100)
    wrong = frame[frame.label != frame.answer]
    assert (checked["texts"], checked["errors"]) == (len(frame), len(wrong))
    assert checked["held_out"]["confusion"] == pd.crosstab(frame.label, frame.answer).to_numpy().tolist()
    assert checked["held_out"]["macro_f1"] == pytest.approx(f1_score(frame.label, frame.answer, average="macro"))
    errors = checked.table("errors").sort_values("row")
    assert errors.row.tolist() == wrong.index.tolist() and errors.prediction.tolist() == wrong.answer.tolist()
    assert sum(each["errors"] for each in checked["reasons"]) == len(wrong)


def test_the_checks_that_need_no_new_text_run(checked):
    assert {cause["kind"] for cause in checked["causes"]} >= {"weak_model", "overconfident"}
    assert checked["reference"]["accuracy"] > 0.95 and checked["reference"]["saw_training_rows"]
    assert NEEDS_THE_MODEL | {"undertrained"} <= checked["skipped"].keys()
    assert not any("answer" in item or "sure" in item for cause in checked["causes"] for item in cause["items"])


def test_the_next_step_gives_a_best_model(train, tmp_path, capsys):
    path = tmp_path / "log.csv"
    pd.concat([train, logged(100)]).to_csv(path, index=False)
    found = run("check", data=path, prediction_column="answer", workdir=tmp_path / "check")
    assert any("taken as the training rows" in note for note in found["notes"])
    assert "overconfident" in found["skipped"] and "None" not in (tmp_path / "check/report.html").read_text()
    assert pd.read_csv(tmp_path / "check/errors.csv").confidence.isna().all()

    logged(100, seed=2).to_csv(tmp_path / "new.csv", index=False)
    main(shlex.split(next_step(found).command.replace("NEW_ROWS.csv", str(tmp_path / "new.csv")))[1:])
    assert "Use the reference model" in capsys.readouterr().out
    best = tj.load_model(tmp_path / "repair/best")
    assert best.probabilities(["a lovely film", "an awful film"]).argmax(axis=1).tolist() == [1, 0]


def test_the_file_of_predict_is_a_log():
    frame = tiny()
    chances = np.random.default_rng(0).dirichlet([1, 1, 1], len(frame))
    model = tj.wrap(lambda texts: [chances[int(text.split()[-1])] for text in texts], TOPICS)
    table = tj.run("predict", model=model, data=frame, keep_columns="label").table("predictions")
    errors = tj.check(data=table, prediction_column="prediction").table("errors").sort_values("row")
    wrong = chances.argmax(axis=1) != np.arange(12) % 3
    assert errors.row.tolist() == np.flatnonzero(wrong).tolist()
    np.testing.assert_allclose(errors.confidence, chances.max(axis=1)[wrong], atol=1e-4)


@pytest.mark.parametrize(
    ("answers", "flags"),
    [
        (["Billing ", "DELIVERY.", "billing"] * 4, {}),
        ([0, 1, 0] * 4, {"labels": TOPICS}),
        (["LABEL_0", "LABEL_1", "LABEL_0"] * 4, {"labels": TOPICS}),
        ([{"label": name} for name in ("billing", "delivery", "billing")] * 4, {"prediction_column": "answer.label"}),
    ],
)
def test_answers_as_systems_write_them(answers, flags):
    found = tj.check(data=tiny(answer=answers), **{"prediction_column": "Answer", **flags})
    assert found["errors"] == 4 and set(found.table("errors").prediction) == {"billing"}


@pytest.mark.parametrize("cell", ["0.85", "0,85", "85%", "85"])
def test_confidence_as_spreadsheets_write_it(cell):
    found = tj.check(
        data=tiny(answer=TOPICS[::-1] * 4, sure=cell), prediction_column="answer", confidence_column="sure"
    )
    assert set(found.table("errors").confidence) == {0.85}


def test_the_label_is_found_beside_the_answers():
    frame = tiny(intent=TOPICS[::-1] * 4).rename(columns={"label": "gold"})
    assert tj.check(data=frame, prediction_column="intent")["data"]["label_column"] == "gold"


def test_gaps_are_left_out_and_other_answers_are_shown():
    found = tj.check(data=tiny(answer=["", "TIMEOUT", *(TOPICS * 4)[2:]]), prediction_column="answer")
    assert (found["texts"], found["errors"]) == (11, 1) and found.table("errors").prediction.tolist() == ["TIMEOUT"]
    assert any("no logged answer: 1" in note for note in found["notes"])


def test_several_labels_a_text():
    frame = tiny(answer=["a|b", "", "b"] * 4).assign(label=["a|b", "a", "b"] * 4)
    found = tj.check(data=frame, prediction_column="answer", label_separator="|")
    assert (found["texts"], found["errors"]) == (12, 4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"prediction_column": "anwser"}, "Did you mean 'answer'"),
        ({"prediction_column": "number"}, "No answer in column 'number' is a label"),
        ({"prediction_column": "answer", "confidence_column": "logit"}, "probability from 0 to 1.*row 0 has '-2.5'"),
        ({"prediction_column": "answer", "label_column": "answer"}, "both the labels and the logged answers"),
        ({"confidence_column": "logit"}, "goes with --prediction_column"),
        ({"prediction_column": "answer", "model": "folder"}, "in place of --model"),
        ({"prediction_column": "answer", "fail_on": "worse"}, "needs the new model"),
    ],
)
def test_mistakes_are_named(flags, message):
    with pytest.raises(tj.UserError, match=message):
        tj.check(data=tiny(answer=TOPICS * 4, number=7, logit=-2.5), **flags)


def two_systems(old_errors, new_errors):
    """Each system is wrong on the given rows of 18, which are all of one class."""
    texts = [f"text {row}" for row in range(18)]
    labels = np.array(["a"] * 9 + ["b"] * 9)
    old, new = (np.where(np.isin(range(18), rows), labels[::-1], labels) for rows in (old_errors, new_errors))
    return pd.DataFrame({"text": texts, "label": labels, "old": old, "new": new})


@pytest.mark.parametrize(
    ("old_errors", "new_errors", "failed"),
    [
        ([], [0], []),
        ([], [*range(5), *range(9, 14)], ["loses"]),
        (range(9, 17), range(8), ["of 'a'"]),
        (range(8), [], []),
    ],
)
def test_the_gate_fails_a_model_that_is_clearly_worse(old_errors, new_errors, failed, tmp_path):
    two_systems(old_errors, new_errors).to_csv(tmp_path / "log.csv", index=False)
    flags = {"prediction_column": "old", "other_prediction_column": "new", "fail_on": "worse"}
    found = tj.check(data=tmp_path / "log.csv", **flags)
    assert (found["other"]["fixed"], found["other"]["broken"]) == (len(old_errors), len(new_errors))
    assert len(found["failed_gates"]) == len(failed) and all(map(str.__contains__, found["failed_gates"], failed))
    if failed:
        with pytest.raises(SystemExit, match="1"):
            run("check", data=tmp_path / "log.csv", workdir=tmp_path / "run", **flags)


def test_equal_models_seldom_have_a_worse_class():
    from trader_jax.checks.worse_classes import worse_classes
    from trader_jax.stats.resampling import Resampler

    random = np.random.default_rng(0)
    classes = np.arange(1500) % 30

    def outcomes():
        return np.column_stack([classes, np.where(random.random(1500) < 0.7, classes, (classes + 1) % 30)])

    names = tuple(map(str, range(30)))
    resampler = Resampler(np.arange(1500))
    alarms = [worse_classes(names, outcomes(), outcomes(), resampler, beyond_chance=True) for _ in range(100)]
    assert sum(map(bool, alarms)) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("system", ["bert", "dialogflow", "rasa"])
def test_the_logged_systems_of_a_real_chatbot(real_data, system):
    folder = real_data / "hint3_curekart"
    frame = pd.read_json(folder / "validation.jsonl.gz", lines=True)
    columns = {"prediction_column": f"{system}_prediction", "confidence_column": f"{system}_confidence"}
    found = tj.check(data=folder, allow_seen=True, **columns)
    assert (found["texts"], found["errors"]) == (len(frame), (frame.label != frame[f"{system}_prediction"]).sum())
    assert found["causes"][0]["kind"] == "out_of_scope"
