"""Models that are known only by their answers, and the ways to name a model."""

import types

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier, OutputCodeClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from trader_jax import UserError, wrap
from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models import answer_cache
from trader_jax.models.function_model import BudgetSpent, FunctionModel
from trader_jax.storage.opening import open_model

LABELS = ("neg", "pos")
TEXTS = ["a good film", "a bad film", "good good", "bad and dull", "so so", "so and so"]
CLASSES = ["pos", "neg", "pos", "neg", "mid", "mid"]


def words(text):
    return [text[start:end] for start, end in word_spans(text)]


def likes_good(texts):
    return [0.9 if "good" in text else 0.2 for text in texts]


def test_words_are_as_written():
    assert words("Don't pay $3.50, OK?") == ["Don't", "pay", "$", "3.50", ",", "OK", "?"]
    assert words(f"很好 film{PAIR_MARK}हिन्दी 👍🏽") == ["很", "好", "film", "हिन्दी", "👍🏽"]
    assert rewrite("很不好", [1, 0, 1]) == "很好"
    assert rewrite("well,made", [1, 0, 1]) == "well made"


def test_rewriting_keeps_exactly_the_chosen_words():
    random = np.random.default_rng(0)
    pieces = ["good", "Don't", "3.5", "7", ",", "(", "好", "é", "👍🏽", " ", " ", "\n", PAIR_MARK]
    for _ in range(500):
        text = "".join(random.choice(pieces, random.integers(12)))
        keep = random.random(len(words(text))) < 0.5
        assert rewrite(text, np.ones_like(keep)) == text
        deleted = rewrite(text, keep)
        replaced = rewrite(text, keep, "UNK")
        assert words(deleted) == [word for word, kept in zip(words(text), keep, strict=True) if kept]
        assert words(replaced) == [word if kept else "UNK" for word, kept in zip(words(text), keep, strict=True)]
        assert deleted.count(PAIR_MARK) == replaced.count(PAIR_MARK) == text.count(PAIR_MARK)


def test_calls_are_batched_cached_and_bounded(monkeypatch):
    monkeypatch.setattr(answer_cache, "CACHED_TEXTS", 4)
    batches = []
    model = FunctionModel(lambda texts: batches.append(texts) or likes_good(texts), LABELS, batch_size=4)
    assert model.probabilities(TEXTS * 2)[:, 1].tolist() == likes_good(TEXTS * 2)
    assert [len(batch) for batch in batches] == [4, 2] and model.calls == 6
    model.probabilities(TEXTS)
    assert model.calls == 8


def test_a_budget_is_never_passed():
    model = FunctionModel(likes_good, LABELS)
    model.probabilities(TEXTS[:2])
    limited = model.with_budget(3)
    with pytest.raises(BudgetSpent):
        limited.probabilities(TEXTS)
    limited.probabilities(TEXTS[:5])
    assert (limited.calls, limited.remaining, model.calls, model.remaining) == (3, 0, 5, None)
    assert limited.with_budget(10).remaining == 0


@pytest.mark.parametrize(
    "answer",
    [[0.75], [[0.75]], [(0.25, 0.75)], pd.DataFrame({"pos": [0.75], "neg": [0.25]}), [{"pos": 0.75, "neg": 0.25}]],
)
def test_forms_of_answer(answer):
    assert wrap(lambda texts: answer, LABELS).probabilities("text").tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: 1 / 0, "raised ZeroDivisionError"),
        (lambda texts: [[0.2, 0.3, 0.5]], r"shape \(1, 3\)"),
        (lambda texts: [[np.nan, 1]], "NaN"),
        (lambda texts: [[-2.0, 3.0]], "softmax"),
        (lambda texts: [2.5], "sigmoid"),
        (lambda texts: [[0.9, 0.8]], "multi_label=True"),
        (lambda texts: ["pos", "neg"], "2 answers for 1 text"),
        (lambda texts: "pos", "must return a list"),
        (lambda texts: None, "must return a list"),
    ],
)
def test_a_bad_answer_is_explained(function, message):
    with pytest.raises(UserError, match=message):
        wrap(function, LABELS).probabilities("text")


@pytest.mark.parametrize("classifier", [LogisticRegression(), LinearSVC(), OutputCodeClassifier(LinearSVC())])
@pytest.mark.parametrize("rows", [4, 6])
def test_an_estimator_answers_as_itself(classifier, rows):
    pipeline = make_pipeline(CountVectorizer(), classifier).fit(TEXTS[:rows], CLASSES[:rows])
    for model in (open_model(pipeline), wrap(pipeline, labels=pipeline.classes_[::-1])):
        predicted = np.array(model.labels)[model.probabilities(TEXTS[:rows]).argmax(axis=1)]
        assert predicted.tolist() == pipeline.predict(TEXTS[:rows]).tolist()
        assert bool(model.origin["notes"]) != hasattr(pipeline, "predict_proba")
    assert type(model.unwrap()) is type(pipeline) and model.unwrap() is not pipeline


@pytest.mark.parametrize("strategy", [OneVsRestClassifier, MultiOutputClassifier])
def test_a_multi_label_estimator_is_recognised(strategy):
    marks = np.array([["good" in text, "film" in text] for text in TEXTS], int)
    pipeline = make_pipeline(CountVectorizer(), strategy(LogisticRegression(C=100))).fit(TEXTS, marks)
    model = wrap(pipeline, labels=["praise", "film"])
    assert model.task_name == "multi_label" and np.array_equal(model.probabilities(TEXTS) > 0.5, marks)


def test_a_model_is_opened_from_a_file_or_a_result(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path.parent)
    (tmp_path / "its_neighbour.py").write_text("def score(texts): return [0.75] * len(texts)")
    script = tmp_path / "mine.py"
    script.write_text(
        "from its_neighbour import score\nfrom trader_jax.models.wrap import wrap\n"
        "def load(): return wrap(score, ['neg', 'pos'])\ndef broken(): return {}['key']\n"
        "def bare(): return score\ndef nothing(): pass\n"
    )
    model = open_model(f"{script}:load")
    assert model.probabilities("text").tolist() == [[0.25, 0.75]]
    assert open_model(model) is open_model(types.SimpleNamespace(model=model)) is model
    faults = {":broken": "KeyError at line 4", ":lod": "'load'", "": "Name the function", ":bare": "labels="}
    for suffix, message in (faults | {":nothing": "returned nothing", "x.py:load": "does not exist"}).items():
        with pytest.raises(UserError, match=message):
            open_model(f"{script}{suffix}")


@pytest.mark.parametrize("answer", [pd.DataFrame({"POS": [0.75], "NEG": [0.25]}), [{"Pos": 0.75, "Neg": 0.25}]])
def test_renaming_never_swaps_the_classes(answer):
    model = wrap(lambda texts: answer, LABELS)
    for names, expected in (
        (["Pos", "Neg"], {"Neg": 0.25, "Pos": 0.75}),
        (["bad", "good"], {"bad": 0.25, "good": 0.75}),
    ):
        renamed = wrap(lambda texts: answer, LABELS).with_labels(names)
        assert dict(zip(renamed.labels, renamed.probabilities("text")[0], strict=True)) == expected
    with pytest.raises(UserError, match="another place"):
        model.with_labels(["pos", "other"])


@pytest.mark.parametrize(
    ("own", "declared", "expected"),
    [
        (["LABEL_0", "LABEL_1"], ["spam", "ham"], ("spam", "ham")),
        (["1", "0"], ["spam", "ham"], ("ham", "spam")),
        (["0", "1"], ["1", "0"], ("0", "1")),
        (["LABEL_0", "LABEL_1"], ["a", "b", "c"], ("LABEL_0", "LABEL_1")),
        (["neg", "pos"], ["spam", "ham"], ("neg", "pos")),
    ],
)
def test_numbered_classes_take_the_names_that_a_table_declares(own, declared, expected):
    assert wrap(likes_good, own).for_table("text", declared).labels == expected


@pytest.mark.parametrize(("error", "blames_text"), [(ConnectionError("503"), False), (IndexError("no word"), True)])
def test_an_empty_text_is_blamed_only_for_what_it_can_cause(error, blames_text):
    def function(texts):
        raise error

    with pytest.raises(UserError, match=str(error)) as failure:
        wrap(function, LABELS).probabilities(["", "a film"])
    assert ("empty" in str(failure.value)) == blames_text
