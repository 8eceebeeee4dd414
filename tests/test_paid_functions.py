"""Functions that answer with label names, and whose calls cost money."""

import collections
import enum

import numpy as np
import pandas as pd
import pytest
from checking import planted, reviews, tfidf
from sklearn.metrics import f1_score

import trader_jax as tj
from trader_jax.models.model import NO_LABEL

LABELS = ["neg", "pos"]
REFUSAL = "I cannot <b>judge</b> that."
# What every function here was sent. It is no part of their state, which a job would hash.
SENT = collections.deque()


def frame(rows):
    return pd.DataFrame(rows, columns=["text", "label"])


@pytest.fixture(scope="module")
def splits():
    train, held_out = reviews()
    return planted(train[:600], "garden", {"pos": 0.5}), planted(held_out[:200], "garden", {"pos": 0.3, "neg": 0.3})


@pytest.fixture
def prompted(splits):
    """A model with a shortcut that replies in words, and refuses texts that have a question mark or a dash."""
    inner = tfidf(splits[0]).function
    SENT.clear()

    def reply(texts):
        SENT.extend(texts)
        names = np.array(["Neg.", "**pos**"])[inner(texts).argmax(axis=1)]
        return [REFUSAL if "?" in text or "--" in text else name for text, name in zip(texts, names, strict=True)]

    return reply


class Mood(enum.Enum):
    GLAD = "pos"


@pytest.mark.parametrize(
    ("answer", "labels", "decisions"),
    [
        (["pos", " NEG.\n", '"Pos"', "not pos", None, ""], LABELS, [1, 0, 1, NO_LABEL, NO_LABEL, NO_LABEL]),
        (pd.Series(["neg", np.nan]), LABELS, [0, NO_LABEL]),
        (np.array(["Card lost", "top-up"]), ["card_lost", "top_up"], [0, 1]),
        (["C", "C++", "c#"], ["C", "C++", "C#"], [0, 1, 2]),
        (["-1", "1"], [-1, 0, 1], [0, 2]),
        ([3, 1, 0], [1, 2, 3], [2, 0, NO_LABEL]),
        (np.array([2, 0]), ["a", "b", "c"], [2, 0]),
        ([Mood.GLAD], LABELS, [1]),
    ],
)
def test_replies_are_matched_to_labels(answer, labels, decisions):
    model = tj.wrap(lambda texts: answer, labels)
    assert model.classify([str(row) for row in range(len(decisions))]).decisions.tolist() == decisions


def test_replies_with_several_labels():
    model = tj.wrap(lambda texts: [["a"], "a, B", [], "b|z"], ["a", "b"], multi_label=True)
    answers = model.classify(list("1234"))
    assert answers.decisions.tolist() == [[1, 0], [1, 1], [0, 0], [0, 1]]
    assert answers.replies.tolist() == [None, None, None, "b|z"]


def test_no_finding_rests_on_a_confidence(prompted, splits, tmp_path, capsys):
    train, held_out = map(frame, splits)
    found = tj.check(tj.wrap(prompted, LABELS), train, validation_data=held_out, workdir=tmp_path)
    assert found["calls"]["sent"] == len(SENT) == len(set(SENT))
    assert "Sending the function about" in capsys.readouterr().err

    replies = pd.Series(prompted(held_out.text.tolist()))
    answers = replies.str.strip("*.").str.lower()
    refused = int((replies == REFUSAL).sum())
    assert found["errors"] == (answers != held_out.label).sum()
    assert found["held_out"]["macro_f1"] == pytest.approx(
        f1_score(held_out.label, answers, labels=LABELS, average="macro")
    )
    assert found["invalid_replies"] == {"texts": refused, "commonest": [{"reply": REFUSAL, "texts": refused}]}
    assert {"reason": "invalid_reply", "errors": refused} in found["reasons"]
    assert [cause["items"] for cause in found["causes"] if cause["kind"] == "shortcut"] == [["garden"]]
    assert {"overconfident", "truncation", "unknown_words"} <= found["skipped"].keys()
    errors = found.table("errors")
    assert errors.confidence.isna().all() and (errors.prediction == REFUSAL).sum() == refused
    page = (tmp_path / "report.html").read_text()
    assert "<b>judge" not in page and "&lt;b&gt;judge" in page


def test_a_budget_is_kept_and_no_text_is_sent_twice(prompted, splits, tmp_path, capsys):
    train, held_out = map(frame, splits)

    def check(budget):
        return tj.check(tj.wrap(prompted, LABELS), train, validation_data=held_out, budget=budget, workdir=tmp_path)

    small = check(100)
    assert "at most 100 texts" in capsys.readouterr().err
    assert small["texts"] == 80 and len(SENT) <= 100 and "budget" in small["skipped"]["shortcut"]
    before = len(SENT)
    larger = check(700)
    assert larger["texts"] == 200 and len(SENT) - before == larger["calls"]["sent"] <= 700
    assert "shortcut" in [cause["kind"] for cause in larger["causes"]]
    # The replies of the first run come from the folder.
    assert larger["invalid_replies"]["texts"] == held_out.text.str.contains(r"\?|--").sum()
    assert check(700)["resumed"] and len(SENT) == len(set(SENT))


def test_a_function_that_never_names_a_label_is_refused():
    with pytest.raises(tj.UserError, match=r"None of the model's replies.*'It is nice'"):
        tj.check(tj.wrap(lambda texts: ["It is nice"] * len(texts), LABELS), frame(reviews()[1][:30]))


def test_predict_leaves_a_reply_that_is_no_label_out_of_its_answers():
    model = tj.wrap(lambda texts: ["POS" if text == "fine" else "hm" for text in texts], LABELS)
    table = tj.run("predict", model=model, data={"text": ["fine", "other"]}).table("predictions")
    assert table.fillna("").to_numpy().tolist() == [["fine", "pos", ""], ["other", "", "hm"]]
