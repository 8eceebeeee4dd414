"""`check --unlabelled_data`: drift, its words and topics, and the texts to label."""

import numpy as np
import pandas as pd
import pytest
from checking import dataset, reviews, tfidf
from scipy.stats import fisher_exact
from sklearn.metrics import roc_auc_score
from test_out_of_scope import KNOWN, TOPICS, TRAIN, frame, rows

import trader_jax as tj
from trader_jax.checks import live_texts
from trader_jax.checks.drift import auroc, separability, shifted_words
from trader_jax.checks.selection import choose_texts, uncertainty
from trader_jax.checks.text_samples import TextSamples
from trader_jax.checks.topics import find_topics
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.reference.features import text_features
from trader_jax.stats.resampling import Resampler

VALIDATION = rows(KNOWN, 30, 1)
TEST = rows(KNOWN, 10, 2)
FRESH = [text for text, _ in rows(TOPICS, 60, 3)]
COPIES = [TRAIN[0][0].upper(), f"{VALIDATION[0][0]} !", *(text for text, _ in TEST), FRESH[3], f"{FRESH[7]}?", ""]


def table(pairs):
    return frame(pairs).set_axis(["message", "intent"], axis=1)


SPLITS = {"data": table(TRAIN), "validation_data": table(VALIDATION), "test_data": table(TEST)}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    live = pd.DataFrame({"message": FRESH + COPIES})
    live.assign(ticket=[f"{row:05}" for row in live.index]).to_csv(folder / "live.csv", index=False)
    sent = []

    def function(texts):
        sent.extend(texts)
        return tfidf(TRAIN).probabilities(texts)

    model = tj.wrap(function, tfidf(TRAIN).labels)
    result = tj.check(model, **SPLITS, unlabelled_data=folder / "live.csv", workdir=folder / "run")
    return result, folder, sent


def test_a_new_topic_shows_in_the_drift_the_words_and_the_topics(checked):
    live = checked[0]["live"]
    other = set(TOPICS["other"].split())
    assert live["drifted"] and live["control"]["low"] < 0.5 < live["control"]["high"]
    assert live["texts"] == len(FRESH + COPIES) - 1 and not live["less_common"]
    assert live["more_common"] and {each["word"] for each in live["more_common"]} <= other
    for topics in (live["topics"], live["declined"]["topics"]):
        assert 45 <= sum(topic["texts"] for topic in topics) <= 70
        assert all(topic["words"][0] in other for topic in topics)
    assert "have drifted" in str(checked[0])


def test_the_model_is_sent_no_live_text(checked):
    assert checked[2] and set(FRESH).isdisjoint(checked[2])


def test_the_file_to_label_leads_back_to_the_users_rows_and_has_no_copies(checked):
    result, folder, _ = checked
    chosen = pd.read_csv(folder / "run" / "to_label.csv", dtype={"ticket": str})
    assert list(chosen) == ["message", "intent", "row", "file", "line", "ticket"] and chosen.intent.isna().all()
    assert len(chosen) == result["live"]["chosen"] >= 20
    lines = (folder / "live.csv").read_text().splitlines()
    assert [lines[line - 1] for line in chosen.line] == list(chosen.message + "," + chosen.ticket)
    plain = chosen.message.str.rstrip("?")
    assert plain.is_unique and set(plain) <= set(FRESH)
    assert list(result.table("to_label").message) == list(chosen.message)


def test_the_report_shows_them(checked, in_browser):
    page = in_browser(checked[1] / "run")
    assert "Topics that are more common" in page and "to_label.csv" in page


def test_many_live_texts_are_sampled_and_few_are_only_listed(monkeypatch):
    monkeypatch.setattr(live_texts, "MAX_COMPARED", 50)
    monkeypatch.setattr(live_texts, "MAX_POOL", 30)
    live = tj.check(tfidf(TRAIN), table(VALIDATION), unlabelled_data=FRESH)["live"]
    assert (live["texts"], live["compared"], live["known"]) == (240, 50, "held-out") and 20 < live["pool"] <= 30
    result = tj.check(tfidf(TRAIN), table(VALIDATION[:9]), unlabelled_data=FRESH[:1])
    assert result["live"]["drift"] is None and list(result.table("to_label").message) == FRESH[:1]
    assert "too few" in result.report()
    result = tj.check(tfidf(TRAIN), table(VALIDATION[:9]), unlabelled_data=table(VALIDATION[:9]))
    assert result.table("to_label").empty and "No live text is worth labelling" in str(result)
    with pytest.raises(UserError, match="no text"):
        tj.check(tfidf(TRAIN), table(VALIDATION), unlabelled_data=pd.DataFrame({"message": [" ", ""]}))


def test_pairs_with_several_labels_are_served_and_no_held_out_side_is_chosen():
    def pairs(some):
        texts = [text for text, _ in some]
        return pd.DataFrame({"ask": texts, "reply": [f"re {text}" for text in texts], "tags": [[y] for _, y in some]})

    model = tj.wrap(lambda texts: tfidf(TRAIN).probabilities(texts), tfidf(TRAIN).labels, multi_label=True)
    live = pairs(rows(TOPICS, 10, 3)).drop(columns="tags")
    live.loc[:29, "ask"] = [text for text, _ in VALIDATION[:30]]
    columns = {"text_column": "ask", "pair_column": "reply", "label_column": "tags"}
    result = tj.check(model, pairs(VALIDATION), **columns, unlabelled_data=live)
    chosen = result.table("to_label")
    assert list(chosen)[:3] == ["ask", "reply", "tags"] and sorted(chosen.row) == list(range(30, 40))
    assert "declined" not in result["live"] and "trade" not in result and PAIR_MARK not in result.report()


@pytest.mark.parametrize("seed", range(6))
def test_texts_from_the_same_source_raise_no_alarm_even_with_copies(seed):
    sentences = [reviews()[0][row] for row in np.random.default_rng(seed).permutation(2000)[:300]]
    samples = TextSamples(dataset(sentences[:150] + sentences[:10] * 8), dataset(sentences[150:]))
    assert separability(samples, seed).low < 0.5
    assert shifted_words(samples) == ([], []) and find_topics(samples) == []


def test_a_shifted_word_has_the_shares_of_the_distinct_texts():
    new = [f"text {row}" + " refund" * (row < 30) + " hello" * (row < 3) for row in range(100)]
    known = [f"other text {row}" + " refund" * (row < 4) for row in range(200)]
    assert fisher_exact([[3, 97], [0, 200]]).pvalue > 0.01
    risen, fallen = shifted_words(TextSamples(Dataset.of(new + new[:1] * 50), Dataset.of(known)))
    assert [(each.word, each.share, each.known_share) for each in risen] == [("refund", 0.3, 0.02)]
    assert [each.word for each in fallen] == ["other"]


def test_the_auroc_is_scikit_learns_and_its_interval_holds_the_true_one():
    random = np.random.default_rng(0)
    positive = np.arange(120) < 50
    held = 0
    for _ in range(200):
        scores = random.normal(size=120).round(1)
        found = auroc(scores, positive, Resampler(np.arange(120)))
        held += found.low <= 0.5 <= found.high
    assert found.value == pytest.approx(roc_auc_score(positive, scores)) and 180 <= held <= 198


def test_the_choice_spreads_over_the_uncertain_texts():
    texts = [*(f"lost card {word}" for word in "abcdef"), *(f"late parcel {word}" for word in "ghijkl"), "lost card a!"]
    texts += [f"reset password {word}" for word in "mnopqr"]
    doubts = np.array([0.9] * 6 + [0.8] * 6 + [0.9] + [0.01] * 6)
    chosen = [texts[row] for row in choose_texts(texts, text_features(texts), doubts, 12)]
    assert {text.split()[0] for text in chosen[:2]} == {"lost", "late"}
    assert {text.rstrip("!") for text in chosen} == set(texts[:12])
    probabilities = np.array([[0.5, 0.4, 0.1], [0.9, 0.1, 0.0]])
    assert uncertainty(probabilities, multi_label=False) == pytest.approx([0.9, 0.2])
    assert uncertainty(probabilities, multi_label=True) == pytest.approx([1.0, 0.2])
