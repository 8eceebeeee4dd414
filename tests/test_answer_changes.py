"""`explain` and `audit` of functions that return label names, against brute force on known rules."""

import collections
import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest

import trader_jax as tj
from trader_jax.probes import answer_changes
from trader_jax.report.explanations import terminal_lines

LABELS = ["bug", "billing", "other"]


class Prompt:
    """Answers each text by a rule on its set of words, and counts how often it was sent."""

    def __init__(self, rule):
        self.rule = rule
        self.sent = collections.Counter()

    def wrapped(self, labels=LABELS, **options):
        def ask(texts):
            self.sent.update(texts)
            return [self.rule(set(text.split())) for text in texts]

        return tj.wrap(ask, labels, **options)


def router(words):
    if "password" in words:
        return "I cannot help with that."
    if "crash" in words or {"not", "working"} <= words:
        return "Bug."
    return "billing" if words & {"refund", "invoice"} else "other"


def random_rule(seed, words):
    """A decision list: the first of four random sets of words that the text holds gives the answer."""
    random = np.random.default_rng(seed)
    rules = [(set(random.choice(words, random.integers(1, 4), replace=False)), LABELS[n % 2]) for n in range(4)]
    return lambda present: next((label for needed, label in rules if needed <= present), "other")


def all_sets(words):
    return [set(some) for size in range(len(words) + 1) for some in itertools.combinations(words, size)]


def shapley(holds, words):
    count = len(words)
    return [
        sum(
            (holds(rest | {word}) - holds(rest)) / (count * math.comb(count - 1, len(rest)))
            for rest in all_sets([other for other in words if other != word])
        )
        for word in words
    ]


def tickets(count):
    random = np.random.default_rng(0)
    keys = [("crash", "bug"), ("not working", "bug"), ("refund", "billing"), ("hello", "other"), ("password", "bug")]
    rows = []
    for key, label in itertools.islice(itertools.cycle(keys), count):
        words = [f"w{number}" for number in random.choice(300, 15, replace=False)]
        rows.append((" ".join(random.permutation([*words, "the", "my", *key.split()])), label))
    return pd.DataFrame(rows, columns=["text", "label"])


@pytest.mark.parametrize("seed", range(20))
def test_subset_and_flip_are_the_smallest_of_all_and_idle_words_have_no_weight(seed):
    words = [f"w{number}" for number in range(10)]
    rule = random_rule(seed, words)
    prompt = Prompt(rule)
    (entry,) = tj.explain(prompt.wrapped(), [" ".join(words)])["explanations"]
    answer = rule(set(words))
    sets = all_sets(words)
    assert entry["prediction"] == rule(set(entry["subset"])) == answer
    assert len(entry["subset"]) == min(len(some) for some in sets if rule(some) == answer)
    assert entry["flip_trial"]["prediction"] == rule(set(words) - set(entry["flip"])) != answer
    assert len(entry["flip"]) == min(len(words) - len(some) for some in sets if rule(some) != answer)
    for word in entry["words"]:
        matters = any((rule(some) == answer) != (rule(some - {word["word"]}) == answer) for some in sets)
        assert matters or word["weight"] == 0
    assert sum(word["weight"] for word in entry["words"]) == 1
    assert max(prompt.sent.values()) == 1 and len(prompt.sent) < 130


@pytest.mark.parametrize("text", ["crash x not y working z refund", "refund a invoice b c d", "not a crash working"])
def test_weights_approach_the_shapley_values(text, monkeypatch):
    monkeypatch.setattr(answer_changes, "ORDERS", 2000)
    (entry,) = tj.explain(Prompt(router).wrapped(), [text])["explanations"]
    expected = shapley(lambda some: int(router(some) == router(set(text.split()))), text.split())
    np.testing.assert_allclose([word["weight"] for word in entry["words"]], expected, atol=0.03)


def test_a_word_against_the_answer_has_a_negative_weight_and_a_default_is_named():
    prompt = Prompt(lambda words: "billing" if "refund" in words and "no" not in words else "other")
    result = tj.explain(prompt.wrapped(), "no need for a refund thanks")
    (entry,) = result["explanations"]
    assert np.sign([word["weight"] for word in entry["words"]]).tolist() == [1, 0, 0, 0, -1, 0]
    assert entry["flip"] == entry["subset"] == ["no"] and entry["is_default"]
    assert "So does a text without words" in "\n".join(terminal_lines(result, colour=False))


def test_calls_grow_slowly_with_the_length_of_a_text():
    for count, most in [(20, 150), (600, 260), (3000, 480)]:
        words = [f"w{number}" for number in range(count)]
        words[3], words[-2] = "not", "working"
        prompt = Prompt(router)
        (entry,) = tj.explain(prompt.wrapped(), [" ".join(words[:-2] if count > 1000 else words) + " crash"])[
            "explanations"
        ]
        assert entry["subset"] == ["crash"] and len(entry["flip"]) == (1 if count > 1000 else 2)
        assert prompt.sent.total() < most


def test_replies_that_are_no_label_are_explained_counted_and_shown(tmp_path):
    prompt = Prompt(lambda words: router(words) if len(words) > 1 else "<b>Say more")
    result = tj.explain(prompt.wrapped(), ["my password is lost", "a refund now"], workdir=tmp_path)
    refused, refund = result["explanations"]
    assert (refused["prediction"], refused["reply"]) == ("(no label)", "I cannot help with that.")
    assert refused["flip"] == ["password"] and refund["subset_trial"]["prediction"] == "billing"
    whole = [{"reply": "I cannot help with that.", "texts": 1}]
    assert result["replies"]["invalid_whole"] == {"texts": 1, "commonest": whole}
    edited = {text.strip() for text in prompt.sent} - {entry["text"] for entry in result["explanations"]}
    counted = {each["reply"]: each["texts"] for each in result["replies"]["invalid_edited"]["commonest"]}
    assert counted["<b>Say more"] == sum(len(text.split()) < 2 for text in edited)
    page = (tmp_path / "report.html").read_text()
    shown = "\n".join(terminal_lines(result, colour=False))
    assert "Replied 'I cannot help with that.', which is no label" in shown and "&lt;b&gt;Say more" in page
    assert refund["confidence"] is None and refund["flip_trial"]["confidence"] is None
    assert "log-odds" not in page and "100.0%" not in shown


def test_a_function_that_names_several_labels():
    prompt = Prompt(lambda words: [label for key, label in [("crash", "bug"), ("refund", "billing")] if key in words])
    model = prompt.wrapped(multi_label=True)
    (entry,) = tj.explain(model, ["a crash and a refund"], label="billing")["explanations"]
    assert entry["prediction"] == ["bug", "billing"] and entry["flip"] == entry["subset"] == ["refund"]
    data = {"text": ["a crash now", "hello there"], "label": [["bug"], ["other", "billing"]]}
    assert tj.audit(model, data).table("subsets")["status"].tolist() == ["found", "no_label"]


def test_a_function_that_names_labels_at_random_is_noticed():
    random = np.random.default_rng(0)
    prompt = Prompt(lambda words: router(words) if random.random() > 0.2 else random.choice(LABELS))
    result = tj.explain(prompt.wrapped(), ["please send the refund to my new account"])
    (entry,) = result["explanations"]
    assert "answers at random" in result["notes"][0] and entry["flip"] == entry["subset"] == ["refund"]
    assert [word["word"] for word in entry["words"] if word["weight"]] == ["refund"]
    assert 0.6 < entry["words"][3]["weight"] < 1


def test_an_audit_finds_the_words_of_the_rules_in_few_calls(tmp_path):
    prompt = Prompt(router)
    result = tj.audit(prompt.wrapped(), tickets(50), workdir=tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "subsets.jsonl").read_text().splitlines()]
    found = collections.Counter((row["status"], *sorted(w for s in row["subsets"] for w in s["words"])) for row in rows)
    expected = [("found", "crash"), ("found", "not", "working"), ("found", "refund"), ("empty",), ("no_label",)]
    assert found == dict.fromkeys(expected, 10)
    sis = result["sis"]
    assert result["accuracy"] == 0.8 and result["findings"] == [] and sis["no_label"] == 10
    assert result["replies"]["invalid_whole"]["texts"] == 10 and "I cannot help" in " ".join(result["summary"])
    assert sis["threshold"] is sis["confident"] is sis["mean_confidence"] is sis["random"]["mean_confidence"] is None
    assert {row["confidence"] for row in rows} == {None}
    page = (tmp_path / "report.html").read_text().partition("<body")[2]
    assert "confiden" not in page.lower() and "Answered with no label" in page
    assert max(prompt.sent.values()) == 1 and sis["passes"] < 12 * 40


@pytest.mark.parametrize("seed", range(5))
def test_every_word_of_an_audits_subsets_is_needed(seed):
    words = [f"w{number}" for number in range(25)]
    rule = random_rule(seed, words)
    answer = rule(set(words))
    result = tj.audit(Prompt(rule).wrapped(), {"text": [" ".join(words)], "label": [answer]}, max_subsets=0)
    subsets = [set(subset["words"]) for subset in result["examples"][0]["subsets"]]
    assert all(rule(subset) == answer != rule(subset - {word}) for subset in subsets for word in subset)
    assert rule(set(words).difference(*subsets)) != answer


def test_stop_words_are_a_finding_only_where_the_other_words_do_not_suffice():
    data = tickets(25)
    any_word = tj.audit(Prompt(lambda words: "bug" if words else "other").wrapped(), data)
    only_the = tj.audit(Prompt(lambda words: "bug" if "the" in words else "other").wrapped(), data)
    assert "stop_words" not in any_word["findings"] and any_word["sis"]["random"]["sufficient"] == 1
    assert "stop_words" in only_the["findings"]


def test_a_budget_holds_and_models_with_and_without_confidence_are_compared():
    def scores(texts):
        return [
            [0.96 if label in router(set(t.split()) - {"password"}).lower() else 0.02 for label in LABELS]
            for t in texts
        ]

    data = tickets(60)
    prompt = Prompt(router)
    result = tj.audit(prompt.wrapped(), data, other_model=tj.wrap(scores, LABELS), budget=400)
    assert prompt.sent.total() <= 400 and result["sis"]["count"] > 5
    assert result["other"]["accepts"] == 1 and result["other"]["size_change"] is None and result.report()
    swapped = tj.audit(tj.wrap(scores, LABELS), data[:10], other_model=prompt.wrapped())
    assert swapped["other"]["accepts"] == 1 and swapped["other"]["mean_confidence"] is None and swapped.report()
    prompt.sent.clear()
    result = tj.explain(prompt.wrapped(), data, budget=500)
    assert prompt.sent.total() <= 500 and len(result["explanations"]) >= 3 and result["not_reached"]


def test_a_function_that_never_names_a_label_is_told_so():
    result = tj.audit(Prompt(lambda words: "Sure! Let me think.").wrapped(), tickets(5))
    assert "no_label" in result["findings"] and "Let me think" in " ".join(result["summary"])


@pytest.mark.parametrize("command", [tj.explain, tj.audit])
def test_logged_answers_are_refused(command):
    from trader_jax.commands.inputs import Inputs
    from trader_jax.config import CheckConfig

    data = tickets(10).assign(logged="bug")
    logged = Inputs(CheckConfig(data=data, text_column="text", label_column="label", prediction_column="logged")).load()
    with pytest.raises(tj.UserError, match="a log has no answers for those"):
        command(logged.model, data)
