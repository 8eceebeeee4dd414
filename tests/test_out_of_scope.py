"""Held-out texts that belong to no class of the model: by their label, or because training has nothing like them."""

import numpy as np
import pandas as pd
import pytest
from checking import tfidf
from sklearn.metrics import roc_auc_score

import trader_jax as tj
from trader_jax.checks.declining import threshold_for_rate
from trader_jax.errors import UserError
from trader_jax.models.declining import DecliningModel

TOPICS = {
    "billing": "invoice charge refund payment price receipt fee card",
    "delivery": "parcel courier tracking late address package depot driver",
    "account": "password login profile email username locked reset access",
    "other": "weather football recipe holiday music garden poem joke",
}
KNOWN = ("billing", "delivery", "account")
FILLER = [
    "please",
    "help",
    "my",
    "the",
    "with",
    "about",
    "today",
    "again",
    "now",
    "thanks",
    "why",
    "is",
    "when",
    "can",
    "you",
]


def rows(labels, count, seed, topics=TOPICS):
    random = np.random.default_rng(seed)

    def text(label):
        return " ".join(random.permutation([*random.choice(topics[label].split(), 3), *random.choice(FILLER, 4)]))

    return tuple((text(label), label) for _ in range(count) for label in labels)


def frame(pairs):
    return pd.DataFrame(pairs, columns=["text", "label"])


def scope_causes(result):
    return [cause for cause in result["causes"] if cause["kind"] == "out_of_scope"]


def accuracy_when_declining(cause, judge, model, pairs):
    texts = [text for text, _ in pairs]
    answers = np.array(model.labels, object)[model.classify(texts).decisions]
    answers[judge.probabilities(texts).max(axis=1) < cause["threshold"]] = "other"
    return np.mean(answers == [label for _, label in pairs])


TRAIN = rows(KNOWN, 70, 0)
VALIDATION = rows(TOPICS, 30, 1)
NEW = rows(TOPICS, 100, 2)


@pytest.fixture(scope="module")
def checked():
    return tj.check(tfidf(TRAIN), frame(TRAIN), validation_data=frame(VALIDATION), other_model=tfidf(NEW))


def test_a_label_that_the_model_lacks_is_the_first_cause_and_counts_in_every_score(checked):
    assert (checked["causes"][0]["kind"], checked["causes"][0]["items"]) == ("out_of_scope", ["other"])
    assert (checked["texts"], checked["errors"], checked["held_out"]["accuracy"]) == (120, 30, 0.75)
    assert checked["reference"]["accuracy"] == 0.75
    assert checked["reasons"] == [{"reason": "out_of_scope", "errors": 30}]
    assert set(checked.table("errors")["label"]) == {"other"}
    assert checked["classes"][0] == {"label": "other", "texts": 30, "precision": None, "recall": 0, "f1": 0}
    assert checked["labels"] == sorted(KNOWN) and np.shape(checked["held_out"]["confusion"]) == (3, 3)
    assert "other" in checked.report()


def test_a_second_model_that_has_the_label_gets_credit_for_it(checked):
    assert checked["other"]["fixed"] == 30 and checked["other"]["gain"]["value"] == 0.25


def test_the_threshold_gains_what_was_forecast_on_new_texts(checked):
    cause = checked["causes"][0]
    assert cause["declined_by"] == "model" and str(cause["threshold"]) in cause["remedy"]
    gain = accuracy_when_declining(cause, tfidf(TRAIN), tfidf(TRAIN), NEW) - 0.75
    assert 0.1 < cause["low"] <= gain <= cause["high"]


def test_the_reference_declines_for_a_model_that_is_always_sure():
    sure = tj.wrap(lambda texts: np.eye(3)[tfidf(TRAIN).classify(texts).decisions], tfidf(TRAIN).labels)
    result = tj.check(sure, frame(TRAIN), validation_data=frame(VALIDATION))
    (cause,) = scope_causes(result)
    assert cause["declined_by"] == "reference"
    assert accuracy_when_declining(cause, result.reference, sure, NEW) > 0.95


def test_no_threshold_is_offered_where_confidence_says_nothing():
    relabelled = [(text, "other" if row % 10 == 0 else label) for row, (text, label) in enumerate(rows(KNOWN, 50, 1))]
    (cause,) = scope_causes(tj.check(tfidf(TRAIN), frame(TRAIN), validation_data=frame(relabelled)))
    assert cause["gain"] is None and "threshold" not in cause and "Add training rows" in cause["remedy"]


def test_a_model_with_a_few_rows_of_the_declared_label_gets_a_threshold_too():
    unrelated = rows(["other"], 3, 0, {"other": "tennis opera volcano"})
    train = TRAIN + unrelated
    splits = {"data": frame(train), "validation_data": frame(VALIDATION)}
    (cause,) = scope_causes(tj.check(tfidf(train), **splits, out_of_scope="Other"))
    assert cause["low"] > 0.1 and cause["remedy"].startswith("Answer 'other' where")
    with pytest.raises(UserError, match="Did you mean 'other'"):
        tj.check(tfidf(train), **splits, out_of_scope="others")


@pytest.mark.parametrize(
    ("known", "given"),
    [
        ("billing delivery", "billing delivery biling"),
        ("card_lost card_found", "card_lost card_found card-lost"),
        ("neg pos", "bad good"),
        ("neg neutral pos", "negative neutral positive"),
        ("0 1 2", "1 2 3"),
        ("LABEL_0 LABEL_1 LABEL_2", "1 2 3"),
        ("bad fair good", "1 2 3"),
    ],
)
def test_a_mistake_in_naming_is_refused(known, given):
    model = tj.wrap(lambda texts: np.eye(len(known.split()))[[0] * len(texts)], known.split())
    with pytest.raises(UserError, match="--labels"):
        tj.check(model, frame([(f"text {label}", label) for label in given.split()]))


@pytest.mark.parametrize(
    ("known", "given", "declared"),
    [
        ("neg pos", "neg pos neutral", None),
        ("activate cancel", "activate cancel deactivate", None),
        ("class_10 class_11", "class_10 class_11 class_12", None),
        ("0 1", "0 1 -1", None),
        ("other billing", "other billing others", "others"),
    ],
)
def test_a_label_of_its_own_is_no_mistake_in_naming(known, given, declared):
    model = tj.wrap(lambda texts: [0.9] * len(texts), known.split())
    data = frame([(f"text {row}", label) for row, label in enumerate(given.split())])
    assert scope_causes(tj.check(model, data, out_of_scope=declared))[0]["items"] == given.split()[-1:]


def test_a_declared_label_is_never_read_as_the_start_of_another():
    model = tj.wrap(lambda texts: [0.9] * len(texts), ["other_fees", "billing"])
    data = frame([("a", "other_fees"), ("b", "billing"), ("c", "other")])
    with pytest.raises(UserError, match="starts differently"):
        tj.check(model, data, out_of_scope="other")


def test_with_several_labels_a_row_with_a_missing_one_is_wrong():
    def function(texts):
        return np.array(
            [[0.9 if set(TOPICS[name].split()) & set(text.split()) else 0.1 for name in KNOWN] for text in texts]
        )

    model = tj.wrap(function, KNOWN, multi_label=True)
    train = frame([(text, [label]) for text, label in TRAIN])
    validation = frame([(text, [label]) for text, label in VALIDATION])
    result = tj.check(model, train, validation_data=validation)
    assert result["reasons"] == [{"reason": "out_of_scope", "errors": 30}] and result["labels"] == list(KNOWN)
    assert result.reference.multi_label


def test_unfamiliar_texts_are_a_cause_only_if_they_are_many_and_can_be_learned():
    elsewhere = {
        "billing": "factura cobro pago",
        "delivery": "paquete envio reparto",
        "account": "clave cuenta usuario",
    }
    familiar = rows(KNOWN, 40, 1)
    foreign = rows(KNOWN, 30, 2, elsewhere)
    noise = rows(KNOWN, 30, 2, dict.fromkeys(KNOWN, TOPICS["other"]))

    def causes(validation):
        return scope_causes(tj.check(tfidf(TRAIN), frame(TRAIN), validation_data=frame(validation)))

    (cause,) = causes(familiar + foreign)
    assert cause["gain"] > 0.1 and "threshold" not in cause
    assert not causes(familiar + foreign[:6])
    assert not causes(familiar + noise)


def test_the_table_of_the_trade_has_the_counts_of_its_thresholds(checked):
    trade = checked["trade"]
    texts, labels = frame(VALIDATION).text, frame(VALIDATION).label.to_numpy()
    probabilities = tfidf(TRAIN).probabilities(texts)
    answers = np.array(tfidf(TRAIN).labels)[probabilities.argmax(axis=1)]
    assert trade["chosen"]["threshold"] == checked["causes"][0]["threshold"] and trade["chosen"] in trade["table"]
    assert len(trade["table"]) > 5
    for row in trade["table"]:
        declined = probabilities.max(axis=1) < row["threshold"]
        assert row["declined"] == declined.mean() and row["misrouted"] == np.mean(~declined & (answers != labels))
        assert row["caught"] == declined[labels == "other"].mean() and row["lost"] == declined[labels != "other"].mean()
    expected = roc_auc_score(labels != "other", probabilities.max(axis=1))
    assert trade["curves"][0]["auroc"]["value"] == pytest.approx(expected)


def test_declined_texts_are_grouped_into_the_classes_that_are_missing(checked):
    topics = checked["trade"]["topics"]
    assert topics and sum(topic["texts"] for topic in topics) >= 20
    for topic in topics:
        assert set(topic["words"][:2]) <= set(TOPICS["other"].split()) and topic["label"] == "other"
        assert all(VALIDATION[each["row"]] == (each["text"], "other") for each in topic["examples"])
    assert "Topics that may be missing classes" in checked.report() and "<polyline" in checked.report()


def test_without_labelled_texts_the_trade_declines_a_twentieth():
    mislabelled = [(text, "billing" if label == "other" else label) for text, label in VALIDATION]
    trade = tj.check(tfidf(TRAIN), frame(TRAIN), validation_data=frame(mislabelled), out_of_scope="none")["trade"]
    assert (trade["out_of_scope"], trade["is_best"], trade["chosen"]["declined"]) == (0, False, 0.05)
    assert trade["chosen"]["misrouted"] < trade["table"][0]["misrouted"] and "caught" not in trade["chosen"]


@pytest.mark.parametrize("seed", range(20))
def test_a_threshold_for_a_rate_declines_as_many_as_it_may(seed):
    random = np.random.default_rng(seed)
    confidence = random.random(random.integers(1, 60)).round(random.integers(0, 4))
    rate = random.random()
    counts = [(confidence < value).sum() for value in confidence]
    most = max(count for count in counts if count <= rate * len(confidence))
    assert (confidence < threshold_for_rate(confidence, rate)).sum() == most


def logged(pairs):
    """A system that answers `other` itself, but for too few texts."""
    table = frame(pairs)
    probabilities = tfidf(TRAIN).probabilities(table.text)
    confidence = probabilities.max(axis=1)
    answers = np.array(tfidf(TRAIN).labels, object)[probabilities.argmax(axis=1)]
    answers[np.flatnonzero(table.label == "other")[::2]] = "other"
    return table.assign(answer=answers, sure=confidence)


def test_a_log_that_answers_a_label_without_training_rows_is_checked_and_repaired_for_it(tmp_path):
    data = {"data": frame(TRAIN), "validation_data": logged(VALIDATION), "test_data": logged(NEW)}
    (cause,) = scope_causes(tj.check(**data, prediction_column="answer", confidence_column="sure"))
    assert (cause["errors"], cause["items"], cause["declined_by"]) == (15, ["other"], "model")
    without_confidence = tj.check(**data, prediction_column="answer")
    assert [curve["by"] for curve in without_confidence["trade"]["curves"]] == ["reference"]
    assert without_confidence["trade"]["table"][0]["declined"] == 15 / 120

    result = tj.repair(**data, prediction_column="answer", out_of_scope="other", workdir=tmp_path)
    said = tj.run("predict", model=str(tmp_path / "best"), data=frame(NEW)).table("predictions").prediction
    assert result["declining"]["before"]["accuracy"] == 350 / 400 and sorted(result.best.labels) == sorted(TOPICS)
    assert result["best"]["accuracy"] == pytest.approx(np.mean(said == frame(NEW).label))
    assert result["best"]["accuracy"] > 0.95


def test_a_repair_declines_where_no_row_is_labelled_out_of_scope():
    data = {"data": frame(TRAIN), "validation_data": frame(rows(KNOWN, 40, 1)), "test_data": frame(rows(KNOWN, 40, 2))}
    result = tj.repair(tfidf(TRAIN), **data, out_of_scope="none")
    assert result["declining"]["rate"] == 0.05 and result["declining"]["out_of_scope"] == 0
    predicted = tj.run("predict", model=result.best, data=frame(NEW))
    declined = (predicted.table("predictions").prediction == "none").groupby(frame(NEW).label == "other").mean()
    assert declined[True] > 0.9 and 0 < declined[False] < 0.15 and "Declined as 'none'" in str(predicted)
    wider = tj.repair(tfidf(TRAIN), **data, out_of_scope="none", decline_rate=0.3)
    assert 0.15 < wider["declining"]["lost"] / 120 < 0.45
    with pytest.raises(UserError, match="needs --out_of_scope"):
        tj.repair(tfidf(TRAIN), **data, decline_rate=0.3)


def test_a_class_for_such_texts_gets_a_threshold_only_where_that_gains():
    held_out = {"validation_data": frame(VALIDATION), "test_data": frame(NEW)}
    few = TRAIN + rows(["other"], 3, 0, {"other": "tennis opera volcano"})
    result = tj.repair(tfidf(few), frame(few), **held_out, out_of_scope="other")
    assert result["declining"]["is_learned"] and result["declining"]["gain"]["accuracy"] > 0.15
    assert result.best.labels == tfidf(few).labels
    enough = rows(TOPICS, 50, 0)
    assert "declining" not in tj.repair(tfidf(enough), frame(enough), **held_out, out_of_scope="other")


@pytest.mark.parametrize("label", ["none", "billing"])
def test_the_answer_of_a_declining_model_is_its_likeliest_class(label):
    model = DecliningModel.of(tfidf(TRAIN), label, 0.9)
    answers = model.classify(frame(NEW).text)
    assert (answers.probabilities.argmax(axis=1) == answers.decisions).all()
    assert (answers.decisions[3::4] == model.labels.index(label)).all()
    np.testing.assert_allclose(answers.probabilities.sum(axis=1), 1)


@pytest.mark.slow
def test_a_new_model_is_trained_without_the_label_and_checked_with_it():
    result = tj.check(data=frame(TRAIN), validation_data=frame(VALIDATION), steps=100, hidden=8)
    assert result.model.labels == tuple(sorted(KNOWN)) and result["texts"] == len(VALIDATION)
    assert scope_causes(result)[0]["errors"] == 30
    untouched = tj.check(result.model, frame(TRAIN), test_data=frame(VALIDATION))
    assert not scope_causes(untouched) and "30 test rows have a label that the model lacks" in str(untouched)
    with pytest.raises(UserError, match="another name for 'billing'"):
        tj.check(data=frame(TRAIN), validation_data=frame([*VALIDATION, ("my invoice", "biling")]))
