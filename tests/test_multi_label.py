import dataclasses

import numpy as np
import pytest
from helpers import FILLER, write_csv
from sklearn.metrics import f1_score

import trader_jax as tj
from trader_jax.data.dataset import Dataset
from trader_jax.training.tasks.multi_label import MultiLabelTask
from trader_jax.training.tasks.scoring import evaluate_model
from trader_jax.training.tasks.selection import apply_thresholds, best_thresholds

CUES = {"anger": "furious", "joy": "happy", "pride": "proud"}
QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.02}


def feelings(count, seed=0):
    random = np.random.default_rng(seed)
    texts = []
    labels = []
    for _ in range(count):
        names = [name for name in CUES if random.random() < 0.4]
        texts.append(" ".join(random.permutation([*random.choice(FILLER, 5), *map(CUES.get, names)])))
        labels.append(names)
    return {"text": texts, "label": labels}


@pytest.fixture(scope="module")
def trained():
    return tj.train(feelings(400), test_data=feelings(100, seed=1), **QUICK)


def test_training_scores_sets_of_labels_as_scikit_learn_does(trained, tmp_path, in_browser):
    model = tj.load_model(trained.save(tmp_path))
    test = feelings(100, seed=1)
    assert model.labels == tuple(CUES) and model.thresholds == trained.model.thresholds
    true = [[name in labels for name in CUES] for labels in test["label"]]
    said = model.probabilities(test["text"]) >= np.array(model.thresholds)
    for average in ("micro", "macro"):
        assert trained["test"][f"{average}_f1"] == pytest.approx(f1_score(true, said, average=average))
    assert trained["test"]["low"] > 0.8 > trained["floor"]["score"] and trained["baseline"]["score"] > 0.9
    assert "micro-F1" in in_browser(tmp_path)


def test_an_ensemble_averages_each_labels_probability_also_when_loaded(tmp_path):
    model = tj.load_model(tj.train(feelings(400), test_data=feelings(100, seed=1), ensemble=2, **QUICK).save(tmp_path))
    texts = ["furious happy plot", "the film"]
    table = model.classifier.table[...]
    members = [dataclasses.replace(model, classifier=tj.RNNClassifier(table, n)) for n in model.classifier.members]
    mean = np.mean([member.probabilities(texts) for member in members], axis=0)
    np.testing.assert_allclose(model.probabilities(texts), mean, atol=1e-5)


def test_thresholds_are_tuned_on_validation_rows(trained):
    timid = tj.wrap(lambda texts: trained.model.probabilities(texts) / 4, list(CUES), multi_label=True)
    rows = feelings(100, seed=2)
    rows = Dataset.of(rows["text"], list(map(tuple, rows["label"])))
    task = MultiLabelTask()
    assert (
        task.main_score(evaluate_model(task, timid, rows)) == 0
        and task.main_score(evaluate_model(task, task.recipe.tune_thresholds(timid, rows), rows)) > 0.9
    )


def test_cells_with_a_separator_are_the_same_data_as_lists(trained, tmp_path):
    files = {}
    for flag, data in (("data", feelings(400)), ("test_data", feelings(100, seed=1))):
        files[flag] = write_csv(tmp_path / f"{flag}.csv", zip(data["text"], map("|".join, data["label"]), strict=True))
    assert tj.train(**files, label_separator="|", **QUICK)["data"]["classes"] == trained["data"]["classes"]


def test_predictions_name_every_label_that_passes_its_threshold(trained):
    texts = ["the proud film was happy and green", "the plot of a story", "it was a furious scene"]
    said = tj.run("predict", model=trained, data=texts).table("predictions")
    assert list(said["prediction"]) == ["joy|pride", "", "anger"]


def test_an_audit_finds_each_labels_own_word(trained):
    audited = tj.audit(trained, feelings(100, seed=1), threshold=0.8)
    first_words = {entry["label"]: entry["word"] for entry in reversed(audited["sis"]["words"])}
    assert audited["metric"] == "micro_f1" and audited["accuracy"] == trained["test"]["score"] and first_words == CUES


def test_a_repair_is_judged_by_micro_f1(trained, tmp_path, in_browser):
    repaired = tj.repair(trained, feelings(400), test_data=feelings(100, seed=1), method="distilled", **QUICK)
    assert repaired["before"]["score"] == trained["test"]["score"] and repaired["after"]["score"] > 0.9
    assert repaired["gain"]["value"] == pytest.approx(repaired["after"]["micro_f1"] - repaired["before"]["micro_f1"])
    assert len(repaired.model.thresholds) == 3 and "micro-F1" in in_browser(repaired.save(tmp_path))


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_beat_a_half_on_new_rows_of_a_timid_model(seed):
    random = np.random.default_rng(seed)
    chances = random.beta(0.5, 2, (4000, 4))
    marks = random.random(chances.shape) < chances
    timid = chances * [0.3, 0.5, 0.7, 1]
    decided = apply_thresholds(timid[2000:], best_thresholds(timid[:2000], marks[:2000]))
    tuned = f1_score(marks[2000:], decided, average="micro")
    assert tuned > f1_score(marks[2000:], timid[2000:] >= 0.5, average="micro") + 0.2
    assert MultiLabelTask().main_score(np.stack([marks[2000:], decided], axis=1)) == pytest.approx(tuned)
