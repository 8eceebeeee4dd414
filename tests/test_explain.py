import dataclasses
import importlib
import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import BAD, GOOD, reviews, run
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from test_deletion import Quadratic, spelled

import trader_jax as tj
from trader_jax.cli.main import main
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.probes.examined_words import words_read
from trader_jax.report.explanations import terminal_lines


def weights_of(entry):
    return np.array([word["weight"] for word in entry["words"]])


def test_a_word_count_model_is_explained_by_its_coefficients():
    texts, labels = zip(*reviews(300), strict=True)
    pipeline = make_pipeline(CountVectorizer(token_pattern=r"\w+"), LogisticRegression()).fit(texts, labels)
    coefficients = dict(zip(pipeline[0].get_feature_names_out(), pipeline[1].coef_[0], strict=True))
    asked = [*texts[:20], "Good, good... but a DULL plot!", " ".join(texts[:9])]
    for text, entry in zip(asked, tj.explain(tj.wrap(pipeline), asked)["explanations"], strict=True):
        assert entry["text"] == text and entry["prediction"] == pipeline.predict([text])[0]
        sign = 1 if entry["prediction"] == "pos" else -1
        expected = [sign * coefficients.get(word["word"].lower(), 0) for word in entry["words"]]
        np.testing.assert_allclose(weights_of(entry), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(15))
def test_subset_and_flip_are_the_smallest_of_all(seed):
    function = Quadratic(8, seed, interaction=2, bias=seed % 5 - 2)
    (entry,) = tj.explain(function.model, [spelled(range(8))])["explanations"]
    masks = np.array(list(itertools.product([False, True], repeat=8)))
    holds = np.array([function.odds(mask) > 0 for mask in masks]) == (entry["prediction"] == "yes")
    assert len(entry["subset"]) == masks[holds & masks.any(axis=1)].sum(axis=1).min()
    assert len(entry["flip"] or ()) == min((~masks[~holds]).sum(axis=1), default=0)
    assert ("no", "yes")[function([" ".join(entry["subset"])]).argmax()] == entry["prediction"]
    if entry["flip"]:
        rest = " ".join(word for word in entry["text"].split() if word not in entry["flip"])
        assert rest == entry["flip_trial"]["text"]
        assert ("no", "yes")[function([rest]).argmax()] == entry["flip_trial"]["prediction"] != entry["prediction"]


def test_a_long_flip_has_no_word_to_spare():
    function = Quadratic(120, interaction=0)
    function.linear /= 4
    (entry,) = tj.explain(function.model, [spelled(range(120))])["explanations"]
    assert (
        len(entry["flip"]) == np.searchsorted(np.sort(function.linear)[::-1].cumsum(), function.linear.sum()) + 1 > 10
    )


def test_words_that_stand_in_for_each_other_all_get_weight():
    model = tj.wrap(lambda texts: [float("good" in text or "fine" in text) for text in texts], ["neg", "pos"])
    (entry,) = tj.explain(model, ["a good plot and a fine cast"])["explanations"]
    assert set(np.argsort(-weights_of(entry))[:2]) == {1, 5} and entry["flip"] == ["good", "fine"]


def test_a_text_without_words_and_a_prediction_that_nothing_flips():
    constant = tj.wrap(lambda texts: [0.6] * len(texts), ["neg", "pos"])
    empty, worded = tj.explain(constant, ["", "any words"])["explanations"]
    assert (empty["words"], empty["subset"], empty["flip"], empty["prediction"]) == ([], [], None, "pos")
    assert worded["flip"] is None and len(worded["subset"]) == 1 and np.allclose(weights_of(worded), 0)


def test_multi_label_models_explain_one_label_or_its_absence():
    def emotions(texts):
        return expit([[4 * ("happy" in text) - 2, 3 * ("thanks" in text) - 4 * ("no" in text) - 1] for text in texts])

    model = tj.wrap(emotions, ["joy", "gratitude"], multi_label=True)
    frame = pd.DataFrame({"text": ["happy no thanks"], "label": [["gratitude", "joy"]]})
    (entry,) = tj.explain(model, frame)["explanations"]
    assert (entry["prediction"], entry["explained"], entry["flip"], entry["right"]) == (
        ["joy"],
        "joy",
        ["happy"],
        False,
    )
    (entry,) = tj.explain(model, frame, label="gratitude")["explanations"]
    np.testing.assert_allclose(weights_of(entry), [0, 4, -3], atol=1e-6)
    assert entry["flip"] == ["no"] and entry["flip_trial"]["prediction"] == ["joy", "gratitude"]


def test_both_texts_of_a_pair_are_explained():
    def overlap(texts):
        return [
            0.2 + 0.7 * bool(set.intersection(*(set(part.split()) for part in text.split(PAIR_MARK)))) for text in texts
        ]

    frame = pd.DataFrame({"premise": ["a dog runs"], "hypothesis": ["the dog sleeps"]})
    result = tj.explain(tj.wrap(overlap, ["no", "yes"]), frame, text_column="premise", pair_column="hypothesis")
    assert result["explanations"][0]["subset_trial"]["text"] == "dog\ndog"


def test_a_budget_is_kept_and_the_rest_reported():
    function = Quadratic(40)
    texts = [spelled(range(start, start + 12)) for start in range(20)]
    result = tj.explain(function.model, texts, budget=2500)
    rows = [entry["row"] for entry in result["explanations"]]
    assert function.model.calls <= result["passes"] <= 2500 and len(rows) > 3
    assert result["not_reached"] and sorted(rows + result["not_reached"]) == list(range(20))
    assert result["explanations"][2] | {"row": 0} == tj.explain(function.model, texts[2:3])["explanations"][0]
    with pytest.raises(tj.UserError, match="does not cover"):
        tj.explain(function.model, texts, budget=5)


def test_words_that_a_model_cuts_off_are_not_examined(trained):
    model = tj.load_model(trained)
    assert words_read(model, "good film " * 200).tolist() == [True] * 256 + [False] * 144
    assert words_read(model, "isn't it good").all()


def test_the_command_explains_mistakes_and_shows_training_texts(trained, reviews_csv, tmp_path, in_browser, overflow):
    entries = run("explain", model=trained, data=reviews_csv, limit=40, workdir=tmp_path)["explanations"]
    model = tj.load_model(trained)
    table = pd.read_csv(reviews_csv)
    assert len(entries) == 40 and not all(entry["right"] for entry in entries)
    assert np.mean([entry["words"][weights_of(entry).argmax()]["word"] in GOOD + BAD for entry in entries]) > 0.8
    for entry in entries:
        assert model.labels[model.probabilities(" ".join(entry["subset"])).argmax()] == entry["prediction"]
        assert entry["label"] == table.label[entry["row"]] and len(entry["neighbours"]) == 3
        for near in entry["neighbours"]:
            assert (near["text"], near["label"]) == tuple(table.iloc[near["row"]]) and near["row"] != entry["row"]
    assert in_browser(tmp_path).count("Enough alone") == 40
    assert not overflow(tmp_path)


def test_a_text_stays_text_in_the_terminal_and_the_page(trained, tmp_path, capsys):
    text = "awful, <script>x</script> \x1b[2J \u202e film"
    main(["explain", f"--model={trained}", f"--text={text}", f"--workdir={tmp_path}"])
    printed = capsys.readouterr().out
    result = json.loads((tmp_path / "result.json").read_text())
    assert "Predicted neg" in printed and "awful +" in printed and not {"\x1b", "\u202e"} & set(printed)
    assert result["explanations"][0]["text"] == text and "<script>x" not in (tmp_path / "report.html").read_text()
    coloured = "\n".join(terminal_lines(result, colour=True))
    assert "48;5;75mawful" in coloured and "\x1b" not in re.sub(r"\x1b\[[\d;]+m", "", coloured)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ensemble", "multi_label", "transformer", "wrapped"])
def test_every_kind_of_network_is_explained_and_audited(kind, trained, tmp_path):
    model = tj.load_model(trained)
    if kind == "ensemble":
        members = [model.classifier.network] * 2
        model = dataclasses.replace(model, classifier=Ensemble(model.classifier.table[...], members))
    elif kind == "multi_label":
        model = dataclasses.replace(model, thresholds=(0.5, 0.5))
    elif kind == "transformer":
        importlib.import_module("test_transformers").tiny(tmp_path, "bert")
        model = dataclasses.replace(tj.load_model(tmp_path), labels=model.labels)
    else:
        # This network has room for 50 positions, and its encode cuts nothing off.
        make, encode, _ = importlib.import_module("test_wrapped_pytorch").NETWORKS["self_attention"]
        model = tj.wrap(make(), ["neg", "pos"], encode)

    def prediction(text):
        answer = model.probabilities(text)[0]
        return np.array(model.labels)[answer >= 0.5].tolist() if model.thresholds else model.labels[answer.argmax()]

    texts, labels = zip(*reviews(6, seed=3), strict=True)
    for entry in tj.explain(model, list(texts))["explanations"]:
        assert entry["prediction"] == prediction(entry["text"]) and weights_of(entry).any()
        for trial in filter(None, [entry["subset_trial"], entry["flip_trial"]]):
            assert trial["prediction"] == prediction(trial["text"])
    assert tj.audit(model, {"text": texts, "label": labels}, threshold=0.7)["sis"]["empty"] == 0


@pytest.mark.parametrize("form", ["bayes", "logistic", "rounding function"])
def test_a_very_sure_model_is_explained_by_its_coefficients(form):
    texts, labels = zip(*reviews(300), strict=True)
    classifier = MultinomialNB() if form == "bayes" else LogisticRegression(C=10)
    pipeline = make_pipeline(CountVectorizer(token_pattern=r"\w+"), classifier).fit(texts, labels)
    own = np.diff(classifier.feature_log_prob_, axis=0) if form == "bayes" else classifier.coef_
    coefficients = dict(zip(pipeline[0].get_feature_names_out(), own[0], strict=True))
    words = [*GOOD * (60 // len(GOOD)), *BAD, "film"]
    expected = [coefficients[word] for word in words]
    assert sum(expected) > 40
    is_function = form == "rounding function"
    model = tj.wrap(lambda texts: pipeline.predict_proba(texts)[:, 1], ["neg", "pos"]) if is_function else pipeline
    (entry,) = tj.explain(model, [" ".join(words)])["explanations"]
    np.testing.assert_allclose(weights_of(entry), expected, atol=0.01)


def test_a_very_sure_network_keeps_its_weights(trained):
    model = tj.load_model(trained)

    class Sure(type(model)):
        def _logits(self, texts):
            return np.array([[0, 50 * text.count("good")] for text in texts], np.float32)

    sure = Sure(model.classifier, model.tokenizer, model.labels)
    (entry,) = tj.explain(sure, ["good good film good"])["explanations"]
    np.testing.assert_allclose(weights_of(entry), [50, 50, 0, 50], atol=1e-4)


def test_a_long_text_costs_in_step_with_its_length_and_a_late_word_is_found():
    def run(verb, count):
        read = []

        def function(texts):
            read.append(sum(map(len, texts)))
            return [0.95 if "good" in text else 0.1 for text in texts]

        text = " ".join([*["a"] * count, "good", *["b"] * 20])
        return verb(tj.wrap(function, ["neg", "pos"]), {"text": [text], "label": ["pos"]}), sum(read)

    result, characters = run(tj.explain, 12_000)
    (entry,) = result["explanations"]
    assert entry["subset"] == entry["flip"] == ["good"] and weights_of(entry).argmax() == 12_000
    assert characters < 5_000_000
    result, characters = run(tj.audit, 12_000)
    assert result["examples"][0]["subsets"][0]["words"] == ["good"] and characters < 5_000_000


def test_words_that_a_function_cuts_off_get_no_weight():
    def first_words(texts):
        return [expit(sum({"good": 1.0, "dull": -0.3}.get(word, 0) for word in text.split()[:20])) for text in texts]

    model = tj.wrap(first_words, ["neg", "pos"])
    (entry,) = tj.explain(model, ["film dull good good " * 10])["explanations"]
    np.testing.assert_allclose(weights_of(entry), [0, -0.3, 1, 1] * 5 + [0] * 20, atol=1e-6)
    assert [word["examined"] for word in entry["words"]] == [True] * 20 + [False] * 20


def test_an_explanation_and_its_neighbours_name_their_file_and_line(tmp_path):
    (tmp_path / "train.csv").write_text("text,label\n\ndull plot,neg\ngood film,pos\n")
    (tmp_path / "test.csv").write_text("text,label,id\n,,\ngood film indeed,pos,007\n")
    model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], ["neg", "pos"])
    result = tj.explain(model, tmp_path / "train.csv", test_data=tmp_path / "test.csv", neighbours=1)
    entry = result["explanations"][-1]
    assert (entry["row"], entry["file"], entry["line"]) == (1, str(tmp_path / "test.csv"), 3)
    assert entry["columns"] == {"id": "007"}
    assert f"training row 1 ({tmp_path / 'train.csv'}, line 4)" in "\n".join(terminal_lines(result, colour=False))


def test_numbered_classes_are_matched_with_a_class_label_column():
    import datasets

    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["spam", "ham"])}
    )
    data = datasets.Dataset.from_dict({"text": ["good news"], "label": [1]}, features)
    model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], ["LABEL_0", "LABEL_1"])
    (entry,) = tj.explain(model, data)["explanations"]
    assert (entry["prediction"], entry["label"], entry["right"]) == ("ham", "ham", True)


@pytest.mark.parametrize("seed", range(5))
def test_the_top_words_lower_a_prediction_about_as_fast_as_any_order_does(seed):
    function = Quadratic(9, seed, interaction=2, bias=2)
    (entry,) = tj.explain(function.model, [spelled(range(9))])["explanations"]
    sign = 1 if entry["prediction"] == "yes" else -1

    def left(order):
        return np.mean([expit(sign * function.odds(~np.isin(np.arange(9), order[:count]))) for count in (1, 2, 3)])

    assert left(np.argsort(-weights_of(entry))) < min(map(left, itertools.permutations(range(9), 3))) + 0.05
