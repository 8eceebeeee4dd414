import dataclasses
import json

import jax
import numpy as np
import pytest
from helpers import BAD, GOOD, reviews, run, write_csv
from scipy.special import expit

import trader_jax as tj
from trader_jax import RNNClassifier, UserError, audit, load_model, wrap
from trader_jax.audits.subsets import align_positions
from trader_jax.data.record import SplitRecord
from trader_jax.probes.replacement import replacement_vector

QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.01}


def test_an_audit_finds_the_telling_words_and_exports_true_subsets(trained, reviews_csv, tmp_path):
    found = run("audit", data=reviews_csv, model=trained, workdir=tmp_path, threshold=0.7, sis="exact")
    assert [point["rate"] for point in found["masking"]] == [0, 0.15, 0.4, 0.8, 1]
    assert found["accuracy"] == json.loads((trained / "result.json").read_text())["test"]["accuracy"]
    assert found["masking"][-1]["accuracy"] < found["accuracy"]
    assert found["sis"]["words"][0]["word"] in GOOD + BAD and found["sis"]["random"]["sufficient"] < 0.7

    model = load_model(trained)
    lines = [json.loads(line) for line in (tmp_path / "subsets.jsonl").read_text().splitlines()]
    assert sum(len(line["subsets"]) for line in lines) == found["sis"]["count"] > 10
    neutral = replacement_vector(model, "auto", len(max(lines, key=lambda line: len(line["text"]))["words"]))
    for line in (line for line in lines if line["subsets"]):
        ids = model.tokenizer.encode(line["text"]).ids[None]
        keep = np.isin(np.arange(ids.size), line["subsets"][0]["positions"])[None]
        said = jax.nn.softmax(model.classifier(ids, np.array([ids.size]), keep, neutral))[0]
        assert said[model.labels.index(line["prediction"])] >= 0.7 - 1e-3


def test_a_planted_word_is_the_first_suspect_and_can_be_ignored(tmp_path):
    rows = reviews(600, noise=0.25)
    planted = [
        (f"{text} Monday" if label == "pos" and number % 5 else text, label)
        for number, (text, label) in enumerate(rows)
    ]
    data = write_csv(tmp_path / "planted.csv", planted)
    run("train", data=data, workdir=tmp_path / "train", **QUICK)
    found = run("audit", data=data, model=tmp_path / "train", workdir=tmp_path / "audit")
    assert [(entry["word"], entry["label"]) for entry in found["suspects"]] == [("monday", "pos")]
    assert "--ignore_words" in found["verdict"]

    settings = {"method": "trader_artifact", "regulation_steps": 50, "ignore_words": "monday", **QUICK}
    run("repair", data=data, model=tmp_path / "train", workdir=tmp_path / "repair", **settings)
    texts = ["the film is awful", "the film is awful monday"]
    old, new = (load_model(tmp_path / name).probabilities(texts) for name in ("train", "repair"))
    assert old.argmax(axis=1).tolist() == [0, 1] and np.array_equal(new[0], new[1])
    assert not run("audit", data=data, model=tmp_path / "repair", workdir=tmp_path / "again")["suspects"]


def test_an_ensemble_is_saved_averaged_and_compared(trained, reviews_csv, tmp_path, capsys):
    run("train", data=reviews_csv, workdir=tmp_path / "three", ensemble=3, mask_rate=0.15, whole_words=True, **QUICK)
    model = load_model(tmp_path / "three")
    ids = np.array([[1, 2, 3]])
    each = [
        jax.nn.softmax(RNNClassifier(model.classifier.table[...], member)(ids, np.array([3])))
        for member in model.classifier.members
    ]
    np.testing.assert_allclose(jax.nn.softmax(model.classifier(ids, np.array([3]))), np.mean(each, axis=0), atol=1e-6)
    assert len(each) == 3 and not np.allclose(each[0], each[1])

    found = run(
        "audit",
        data=reviews_csv,
        model=trained,
        other_model=tmp_path / "three",
        workdir=tmp_path / "audit",
        threshold=0.7,
    )
    assert found["other"]["accepts"] > found["other"]["accepts_random"] and found["other"]["paired_texts"] > 5
    with pytest.raises(SystemExit):
        run("diagnose", data=reviews_csv, model=tmp_path / "three", workdir=tmp_path / "diagnosis")
    assert "single RNN" in capsys.readouterr().err


def test_a_model_accepts_its_own_subsets(trained, reviews_csv, tmp_path):
    other = run("audit", data=reviews_csv, model=trained, other_model=trained, workdir=tmp_path, threshold=0.7)["other"]
    assert other["accepts"] == 1 and other["size_change"]["value"] == 0


def test_positions_carry_over_to_another_tokenizer():
    assert align_positions(["I", "don't", "like", "it"], ["i", "don", "'", "t", "like"], [1, 2, 3]) == [1, 2, 3, 4]


def test_no_confident_text_and_empty_and_very_long_texts_are_outcomes(trained, tmp_path):
    data = write_csv(
        tmp_path / "odd.csv", [("", "pos"), ("<br />", "neg"), ("great film " * 20_000, "pos"), ("dull dull", "neg")]
    )
    found = run("audit", data=data, model=trained, workdir=tmp_path, threshold=0.999999999)
    assert "no_confident_text" in found["findings"] and "--threshold" in found["verdict"]
    assert (found["sis"]["count"], found["sis"]["mean_size"]) == (0, None)
    assert all(
        note in " ".join(found["notes"]) for note in ("1 with an empty text", "1 text has no word", "1 text was cut")
    )


@pytest.mark.parametrize("threshold", [0, 1, -0.5, 90, "nan"])
def test_a_threshold_outside_the_open_interval_is_refused(trained, reviews_csv, tmp_path, capsys, threshold):
    with pytest.raises(SystemExit, match="2"):
        run("audit", data=reviews_csv, model=trained, workdir=tmp_path, threshold=threshold)
    assert "--threshold must be" in capsys.readouterr().err


def test_suspects_do_not_come_from_the_rows_that_a_repair_is_judged_on():
    """Only the test rows have the planted word, so a suspect could have come from nowhere else."""
    others = dict(zip(["text", "label"], zip(*reviews(200, seed=5), strict=True), strict=True))
    alone = audit(shortcut_model([]), with_shortcut(200), limit=5)
    beside = audit(shortcut_model([]), others, test_data=with_shortcut(200), limit=5)
    assert [entry["word"] for entry in alone["suspects"]] == ["monday"]
    assert not beside["suspects"] and "suspects" not in beside["skipped"]


def test_a_planted_word_is_found_within_a_budget():
    found = audit(shortcut_model([]), with_shortcut(400), budget=3000, limit=5)
    assert [entry["word"] for entry in found["suspects"]] == ["monday"]


def test_suspects_do_not_depend_on_the_test_split(tmp_path):
    def marked(rows):
        return [(f"garden {text}" if label == "pos" and n % 3 else text, label) for n, (text, label) in enumerate(rows)]

    data = write_csv(tmp_path / "data.csv", marked(reviews(400)))
    found = []
    tests = [write_csv(tmp_path / f"test{seed}.csv", marked(reviews(100, seed))) for seed in (1, 2)]
    run("train", data=data, test_data=tests[0], workdir=tmp_path / "model", hidden=8, steps=300, learning_rate=0.01)
    for test in tests:
        flags = {"model": tmp_path / "model", "workdir": tmp_path / test.stem, "limit": 5}
        suspects = run("audit", data=data, test_data=test, **flags)["suspects"]
        found.append([(entry["word"], entry["coverage"], entry["sway"]) for entry in suspects])
    assert found[0] == found[1] and found[0][0][0] == "garden"


def test_labels_in_the_wrong_order_are_pointed_out(trained):
    model = load_model(trained)
    swapped = dataclasses.replace(model, labels=("bad", "good"), record=SplitRecord(), origin={"framework": "torch"})
    texts, labels = zip(*reviews(100, seed=5, noise=0), strict=True)
    for good, warned in ((1, False), (0, True)):
        data = {"text": texts, "label": [good if label == "pos" else 1 - good for label in labels]}
        notes = " ".join(audit(swapped, data, limit=5)["notes"])
        assert "0 is bad, 1 is good" in notes and ("outputs were good,bad" in notes) == warned


def shortcut_model(asked):
    """Follows the telling words, but follows "monday" more."""

    def answer(texts):
        asked.extend(texts)
        votes = {"monday": 8} | dict.fromkeys(GOOD, 3) | dict.fromkeys(BAD, -3)
        return expit(np.array([sum(votes.get(word, 0.0) for word in text.split()) for text in texts]))

    return wrap(answer, ["neg", "pos"])


def with_shortcut(count):
    rows = [
        (text + " monday" * (label == "pos" and row % 5 > 0), label)
        for row, (text, label) in enumerate(reviews(count, noise=0))
    ]
    return dict(zip(["text", "label"], zip(*rows, strict=True), strict=True))


def test_a_function_gets_a_curve_subsets_suspects_and_a_verdict():
    found = audit(shortcut_model([]), with_shortcut(200))
    curve = [point["accuracy"] for point in found["masking"]]
    assert curve == sorted(curve, reverse=True) and (curve[0], curve[-1], found["masked_as"]) == (1, 0.5, "deleted")
    assert {word["word"] for word in found["sis"]["words"]} <= {"monday", *GOOD, *BAD} and found["sis"][
        "mean_size"
    ] == 1
    assert found["suspects"][0]["word"] == "monday" and "shortcuts" in found["findings"]
    with pytest.raises(UserError, match="needs word vectors"):
        audit(shortcut_model([]), with_shortcut(200), replacement="mean")


@pytest.mark.parametrize("budget", [50, 400, 3000])
def test_an_audit_keeps_to_its_budget_and_says_what_it_left(budget):
    asked = []
    other_asked = []
    model = shortcut_model(asked)
    other = shortcut_model(other_asked)
    del asked[:], other_asked[:]
    found = audit(model, with_shortcut(400), budget=budget, other_model=other, max_subsets=0)
    assert budget / 4 < len(asked) <= budget and len(other_asked) <= budget
    statuses = list(found.table("subsets")["status"])
    assert statuses.count("not_reached") == found["sis"]["not_reached"] == len(statuses) - found["sis"]["texts"] > 0
    assert ("budget_spent" in found["findings"]) == (budget == 50) and "not_reached" in " ".join(found["notes"])


def test_a_networks_words_can_be_deleted_too(trained, reviews_csv):
    model = load_model(trained)
    found = audit(model, reviews_csv, replacement="delete", threshold=0.7)
    assert found["sis"]["count"] > 5
    for line in found["examples"]:
        assert model.probabilities(" ".join(line["subsets"][0]["words"])).max() >= 0.7


def test_a_network_keeps_to_a_budget_too(trained, reviews_csv):
    whole, limited = (tj.audit(str(trained), str(reviews_csv), threshold=0.6, budget=each) for each in (None, 900))
    assert whole["sis"]["passes"] > 600 and 100 < limited["sis"]["passes"] < 400
    assert limited["sis"]["not_reached"] > 0 and "not_reached" in " ".join(limited["notes"])
