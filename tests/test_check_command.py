"""`check` as a whole: which rows it examines, its tables, its gates, and a second model."""

import csv
import json

import pandas as pd
import pytest
from checking import dataset, planted, reviews, tfidf
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

import trader_jax as tj
from trader_jax.checks.findings import Cause, CheckResult
from trader_jax.checks.names import reason_name
from trader_jax.checks.registry import CHECKS, register_check
from trader_jax.config.check import GateOptions
from trader_jax.data.record import SplitRecord
from trader_jax.data.splits import Splitter
from trader_jax.errors import UserError
from trader_jax.models.function_model import FunctionModel

CLEAN, UNSEEN = reviews()
TRAIN = planted(CLEAN[:1000], "garden", {"pos": 0.5})
VALIDATION = planted(UNSEEN[:300], "garden", {"pos": 0.5, "neg": 0.5})
TEST = UNSEEN[300:400]


def frame(rows, **columns):
    return pd.DataFrame(rows, columns=["text", "label"]).assign(**columns)


def predicted(model, rows):
    return [model.labels[label] for label in model.probabilities([text for text, _ in rows]).argmax(axis=1)]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A result, its folder, and every text that the model was asked about."""
    asked = []
    folder = tmp_path_factory.mktemp("check") / "run"
    model = FunctionModel(lambda texts: asked.extend(texts) or tfidf(TRAIN).function(texts), ("neg", "pos"))
    own = {"shop": "north", "confidence": "theirs"}
    result = tj.check(
        model,
        frame(TRAIN, **own),
        validation_data=frame(VALIDATION, **own),
        test_data=frame(TEST, **own),
        other_model=tfidf(CLEAN),
        fail_on=("shortcut", "leak"),
        fail_under=("accuracy:0.99", "macro_f1:0.1"),
        workdir=str(folder),
    )
    return result, folder, asked


def test_the_planted_cause_comes_first_and_the_errors_add_up(checked):
    result, folder, _ = checked
    causes = json.loads((folder / "result.json").read_text())["causes"]
    assert (causes[0]["kind"], causes[0]["items"]) == ("shortcut", ["garden"]) and causes[0]["remedy"]
    assert all({"gain", "low", "high"} <= cause.keys() for cause in causes)
    explained = sum(cause["errors"] - cause["hidden"] for cause in causes)
    assert explained + result["unexplained"] * result["errors"] == pytest.approx(result["errors"])
    assert {"bad_vectors", "diagnosis"} <= set(result["skipped"])


def test_each_error_has_one_reason_which_is_the_same_in_the_result_and_the_table(checked):
    result = checked[0]
    errors = result.table("errors")
    counts = {each["reason"]: each["errors"] for each in result["reasons"]}
    assert counts == errors["reason"].value_counts().to_dict() and sum(counts.values()) == result["errors"]
    for kind in {cause["kind"] for cause in result["causes"]}:
        visible = sum(cause["errors"] - cause["hidden"] for cause in result["causes"] if cause["kind"] == kind)
        assert visible == pytest.approx(counts.get(kind, 0))
    reference_is_right = errors["reference"] == errors["label"]
    assert set(reference_is_right[errors["reason"] == "reference_is_right"]) == {True}
    assert set(reference_is_right[errors["reason"].isin(["borderline", "unlike_training"])]) == {False}


def test_the_reference_that_is_returned_is_the_one_that_was_scored(checked):
    result = checked[0]
    answers = predicted(result.reference, VALIDATION)
    assert result["reference"]["accuracy"] == accuracy_score([label for _, label in VALIDATION], answers)
    errors = result.table("errors")
    assert list(errors["reference"]) == [answers[row] for row in errors["row"]]
    assert result["more_data"]["low"] < result["more_data"]["gain"] < result["more_data"]["high"]


def test_an_error_leads_to_the_training_rows_that_teach_it():
    lessons = [(f"the zorblat quux {word}", "neg") for word in ("returns", "again", "forever")]
    train = (*CLEAN[:200], *lessons)
    validation = [*UNSEEN[:40], ("zorblat quux", "pos")]
    errors = tj.check(tfidf(train), frame(train), validation_data=frame(validation)).table("errors").set_index("row")
    assert sorted(errors.loc[40, "similar_training_rows"].split("|")) == ["200", "201", "202"]
    assert "zorblat" in errors.loc[40, "similar_training_text"]


def test_without_training_rows_the_reference_never_answers_a_row_that_it_has_seen():
    shuffled = [(text, label) for (text, _), (_, label) in zip(UNSEEN[:200], CLEAN, strict=False)]
    result = tj.check(tfidf(TRAIN), frame(shuffled))
    assert result["reference"]["accuracy"] < 0.65 and not result["reference"]["saw_training_rows"]
    assert result["more_data"] == {"gain": None, "low": None, "high": None}


def test_too_few_rows_for_a_reference_leave_the_errors_unexplained():
    rows = frame([("good", "pos"), ("bad", "neg"), ("not good", "neg"), ("not bad", "pos")])
    model = tj.wrap(lambda texts: [0.6 if "good" in text else 0.4 for text in texts], ["neg", "pos"])
    result = tj.check(model, rows, ordinal=True)
    assert result["reference"] is None and result.reference is None
    assert result["reasons"] == [{"reason": "unexplained", "errors": 2}]
    assert "--ordinal had no effect" in str(result)


def test_classes_are_a_scale_on_request():
    model = tj.wrap(lambda texts: [[0.6, 0.3, 0.1]] * len(texts), ["cold", "mild", "hot"])
    rows = frame([(f"day {number}", model.labels[number % 3]) for number in range(30)])
    assert "ordinal" not in tj.check(model, rows)
    scale = tj.check(model, rows, ordinal=True)["ordinal"]
    assert (scale["mean_distance"], scale["far_misses"]) == (1, 10)


@pytest.mark.parametrize(("training_rows", "expected"), [(TRAIN, ["garden"]), (CLEAN[:1000], [])])
def test_audit_and_check_name_the_same_shortcuts(training_rows, expected):
    splits = {"data": frame(training_rows), "validation_data": frame(VALIDATION), "test_data": frame(TEST)}
    causes = tj.check(tfidf(training_rows), **splits)["causes"]
    suspects = tj.audit(tfidf(training_rows), **splits, limit=2)["suspects"]
    assert [item for cause in causes if cause["kind"] == "shortcut" for item in cause["items"]] == expected
    assert [suspect["word"] for suspect in suspects] == expected
    for suspect in suspects:
        positives = [text for text, label in training_rows if label == "pos"]
        assert suspect["coverage"] == pytest.approx(
            sum("garden" in text.split() for text in positives) / len(positives)
        )


def test_one_registered_function_adds_a_check_and_its_gate(monkeypatch):
    monkeypatch.setattr(CHECKS, "_items", dict(CHECKS))

    @register_check("sarcasm")
    def find(inputs):
        return CheckResult((Cause("sarcasm", "It misses sarcasm.", 1.0, (), "Label some."),))

    assert tj.check(tfidf(TRAIN), frame(TEST), fail_on=("sarcasm",))["failed_gates"] == ["sarcasm: It misses sarcasm."]


def test_the_model_is_never_asked_about_a_test_text(checked):
    assert not set(checked[2]) & {text for text, _ in TEST}


def test_class_scores_are_scikit_learns(checked):
    scores = precision_recall_fscore_support([label for _, label in VALIDATION], predicted(tfidf(TRAIN), VALIDATION))
    ours = sorted(checked[0]["classes"], key=lambda each: each["label"])
    for key, theirs in zip(("precision", "recall", "f1", "texts"), scores, strict=True):
        assert [each[key] for each in ours] == pytest.approx(theirs)


def test_every_error_is_listed_with_the_users_columns(checked):
    with (checked[1] / "errors.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    answers = predicted(tfidf(TRAIN), VALIDATION)
    assert {int(row["row"]) for row in rows} == {n for n, (_, label) in enumerate(VALIDATION) if answers[n] != label}
    assert all(row["shop"] == "north" and row["data_confidence"] == "theirs" for row in rows)
    # The word draws a text to "pos", and its absence to "neg".
    blamed = [row for row in rows if "shortcut" in row["causes"]]
    assert blamed and all(("garden" in row["text"]) == (row["prediction"] == "pos") for row in blamed)


def test_only_the_gates_that_fail_are_listed(checked):
    assert [gate.split()[0] for gate in checked[0]["failed_gates"]] == ["shortcut:", "accuracy"]


def test_a_second_model_is_compared_on_the_same_rows(checked):
    other = checked[0]["other"]
    labels = [label for _, label in VALIDATION]
    before, after = (accuracy_score(labels, predicted(tfidf(rows), VALIDATION)) for rows in (TRAIN, CLEAN))
    assert other["gain"]["value"] == pytest.approx(after - before) and other["verdict"] == "improved"
    assert other["fixed"] - other["broken"] == round((after - before) * len(labels))
    assert sum(each["fixed"] for each in other["classes"]) == other["fixed"]


def test_copies_are_reported_and_test_labels_steer_no_cause():
    train = CLEAN[:400]
    near = planted(CLEAN[:400], "so", {"pos": 1, "neg": 1})
    validation = UNSEEN[:100] + train[:10] + near[10:40]
    test = UNSEEN[100:150] + near[40:60]
    flipped = [(text, "pos" if label == "neg" else "neg") for text, label in test]
    first, second = (
        tj.check(tfidf(train), frame(train), validation_data=frame(validation), test_data=frame(rows))
        for rows in (test, flipped)
    )
    assert first["causes"] == second["causes"] and first["texts"] == 130
    assert first["causes"][0]["kind"] == "leak" and first["causes"][0]["items"] == ["validation", "test"]
    copies = first["copies"][0]
    assert 38 <= copies["copies"] <= 40 and copies["score"] > copies["score_without"] + 0.05


@pytest.mark.parametrize(
    ("splits", "recorded", "examined", "trained", "kept"),
    [
        ("all all all all", False, [0, 1, 2, 3], [], []),
        ("test test test test", False, [0, 1, 2, 3], [], []),
        ("train train validation test", False, [2], [0, 1], [3]),
        ("all all validation validation", False, [2, 3], [0, 1], []),
        ("train train train test", False, [3], [0, 1, 2], []),
        ("all all all all", True, [1, 3], [0], [2]),
        ("train train test validation", True, [3], [0, 1], [2]),
    ],
)
def test_which_rows_are_examined(splits, recorded, examined, trained, kept):
    data = dataset(CLEAN[:4], splits=splits.split())
    record = SplitRecord(*(frozenset({key}) for key in data.fingerprints[:3].tolist())) if recorded else SplitRecord()
    rows = Splitter().examine(data, record)
    assert [part.row_ids.tolist() for part in (rows.held_out, rows.train, rows.test)] == [examined, trained, kept]


def test_seen_rows_are_examined_only_on_request():
    data = dataset(CLEAN[:4])
    record = SplitRecord(frozenset(data.fingerprints.tolist()))
    with pytest.raises(UserError, match="--allow_seen"):
        Splitter().examine(data, record)
    assert "flatter" in Splitter(allow_seen=True).examine(data, record).notes[0]


def test_gates_that_could_never_fail_are_refused_or_pointed_out():
    with pytest.raises(UserError, match="Did you mean 'shortcut'"):
        GateOptions(fail_on=("shortcuts",))
    for gate in ("accuracy", "accuracy:90", "accuracy:nan"):
        with pytest.raises(UserError, match="--fail_under"):
            GateOptions(fail_under=(gate,))
    with pytest.raises(UserError, match="Did you mean 'accuracy'"):
        tj.check(tfidf(TRAIN), frame(TEST), fail_under=("acuracy:0.5",))
    untested = tj.check(tfidf(TRAIN), frame(TEST), fail_on=("leak",))
    assert (
        untested["untested_gates"] == ["leak"] and "--fail_on=leak could not be tested" in untested["failed_gates"][0]
    )
    assert all(reason_name(kind).lower() in str(untested) for kind in untested["skipped"])


@pytest.mark.slow
def test_without_a_model_one_is_trained_and_kept(tmp_path):
    rows = frame(planted(CLEAN, "garden", {"pos": 0.8}))
    result = tj.check(data=rows, steps=300, workdir=str(tmp_path / "run"))
    assert result["causes"][0]["items"] == ["garden"] and "--ignore_words=garden" in result["causes"][0]["remedy"]
    assert result["diagnosis"]["faulty"] and result["data"]["splits"]["validation"] == result["texts"]
    assert tj.check(str(tmp_path / "run"), rows)["causes"] == result["causes"]
