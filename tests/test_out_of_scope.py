"""Held-out texts that belong to no class of the model: by their label, or because training has nothing like them."""

import numpy as np
import pandas as pd
import pytest
from checking import tfidf

import trader_jax as tj
from trader_jax.errors import UserError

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


@pytest.mark.slow
def test_a_new_model_is_trained_without_the_label_and_checked_with_it():
    result = tj.check(data=frame(TRAIN), validation_data=frame(VALIDATION), steps=100, hidden=8)
    assert result.model.labels == tuple(sorted(KNOWN)) and result["texts"] == len(VALIDATION)
    assert scope_causes(result)[0]["errors"] == 30
    untouched = tj.check(result.model, frame(TRAIN), test_data=frame(VALIDATION))
    assert not scope_causes(untouched) and "30 test rows have a label that the model lacks" in str(untouched)
    with pytest.raises(UserError, match="another name for 'billing'"):
        tj.check(data=frame(TRAIN), validation_data=frame([*VALIDATION, ("my invoice", "biling")]))
