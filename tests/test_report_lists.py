"""In a browser, a report's searches and filters agree with its tables, and its corrections reach their rows."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import trader_jax as tj
from trader_jax.checks.error_words import parse_word_weights

TOPICS = ("balance", "card|lost", "-1", "ok")
WORDS = {"balance": "money", "card|lost": "stolen", "-1": "angry", "ok": "thanks"}
EXTRAS = ("my balance", "I’ve asked", "i've  waited", "a (b+c)", "=1+1", 'say "hi"\r\nthen\x07', "and " * 200 + "zebra")
SEARCHES = ("balance", "I've", "i've waited", "(b+c)", "zebra", "stolen")


def rows(count, seed):
    random = np.random.default_rng(seed)
    labels = random.choice(TOPICS, count)
    said = np.where(random.random(count) < 0.6, labels, random.choice(TOPICS, count))
    extras = random.choice(EXTRAS, count, p=[0.16] * 6 + [0.04])
    texts = [f"{extra} {WORDS[topic]} n{seed}x{n}" for n, (extra, topic) in enumerate(zip(extras, said, strict=True))]
    return pd.DataFrame({"text": texts, "label": labels, "channel": random.choice(["web", "app", ""], count)})


TRAIN, VALIDATION, TEST = rows(160, 0), rows(120, 1), rows(120, 2)
SPLITS = {"data": TRAIN, "validation_data": VALIDATION, "test_data": TEST}


@pytest.fixture(scope="module")
def model():
    return make_pipeline(TfidfVectorizer(), MultinomialNB()).fit(TRAIN.text[:30], TRAIN.label[:30])


@pytest.fixture(scope="module")
def checked(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    return folder, tj.check(model, **SPLITS, workdir=folder)


def opened(browser, folder, width=1280, scheme="light"):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.goto((folder / "report.html").as_uri())
    return page


def read(file):
    table = pd.read_csv(file, dtype=str, keep_default_na=False)
    return table.replace(r"^'(?=[=-])", "", regex=True).replace("", "(none)")


def matches(texts):
    return int(texts.locator("output").inner_text().rpartition(" ")[2])


def choose(texts, title, value):
    select = texts.locator(f'[data-title="{title}"]')
    select.select_option(select.evaluate("(s, v) => [...s.options].find(o => o.dataset.value === v).value", value))


def counts(texts, title):
    options = texts.locator(f'[data-title="{title}"] [data-value]:not([hidden])')
    pairs = options.evaluate_all("all => all.map(option => [option.dataset.value, option.textContent])")
    return {value: int(re.search(r"\((\d+)\)$", text)[1]) for value, text in pairs}


def assert_agrees(page, texts, table, columns):
    """Each filter's counts are the table's: alone, under the commonest value of each other filter, and in a search."""
    assert matches(texts) == len(table)
    left = table
    for title, column in columns.items():
        for other, name in list(columns.items())[list(columns).index(title) :]:
            assert counts(texts, other) == left[name].value_counts().to_dict()
        value = left[column].mode()[0]
        choose(texts, title, value)
        left = left[left[column] == value]
        assert matches(texts) == len(left)
    texts.get_by_text("Clear").click()
    plain = table.text.str.lower().str.replace("’", "'").str.replace(r"\s+", " ", regex=True)
    for wanted in SEARCHES:
        texts.locator("[type=search]").fill(wanted)
        found = table[plain.str.contains(wanted.lower(), regex=False)]
        assert matches(texts) == len(found), wanted
        assert counts(texts, "Label") == found.label.value_counts().to_dict()
        marked = page.evaluate("[...CSS.highlights.get('match')].map(range => range.toString())")
        assert len(marked) >= min(len(found), 12)
        assert {re.sub(r"\s", "", each.lower().replace("’", "'")) for each in marked} <= {
            wanted.lower().replace(" ", "")
        }


def every_view(browser, folder):
    """The page at both widths, in both colour schemes."""
    for width, scheme in itertools.product((1280, 390), ("light", "dark")):
        with opened(browser, folder, width, scheme) as page:
            yield page


def test_a_checks_filters_combine_and_count_as_its_table_does(checked, browser):
    errors = read(checked[0] / "errors.csv")
    assert errors.text.str.contains("zebra").any() and (errors.label == "balance").any()
    columns = {"Label": "label", "Answer": "prediction", "Reason": "reason", "channel": "channel"}
    for page in every_view(browser, checked[0]):
        assert_agrees(page, page.locator(".list:has([data-section=errors])"), errors, columns)


def test_an_errors_word_weights_are_what_deleting_each_word_costs_and_are_coloured(model, checked, browser):
    errors = checked[1].table("errors")
    errors = errors[errors.text.str.fullmatch(r"my balance \w+ \w+")]
    assert len(errors) > 3
    for error in errors.itertuples():
        words = error.text.split()
        texts = [error.text, *(" ".join(other for other in words if other != word) for word in words)]
        log_odds = logit(model.predict_proba(texts)[:, list(model.classes_).index(error.prediction)])
        expected = dict(zip(words, log_odds[0] - log_odds[1:], strict=True))
        weights = parse_word_weights(error.word_weights)
        assert max(expected, key=lambda word: abs(expected[word])) in weights
        assert weights == pytest.approx({word: expected[word] for word in weights}, abs=0.006)
    page = opened(browser, checked[0])
    page.locator("[type=search]").first.fill(error.text)
    shown = page.locator(".errors .text:not([hidden]) .said").first
    assert shown.inner_text() == error.text
    assert set(shown.locator(".toward").all_inner_texts()) == {word for word in weights if weights[word] > 0}


def test_a_function_is_not_paid_for_word_weights(model):
    checked = tj.check(tj.wrap(model.predict_proba, list(model.classes_)), VALIDATION[:40])
    assert len(checked.table("errors")) and not checked.table("errors").word_weights.any()


def test_a_repair_lists_every_text_that_changed(model, browser, tmp_path):
    repaired = tj.repair(model, **SPLITS, remedies="none", workdir=tmp_path)
    changed = read(tmp_path / "changed.csv")
    answers = {"before": model.predict(TEST.text), "after": repaired.model.unwrap().predict(TEST.text)}
    answers["best"] = np.array(repaired.best.labels)[repaired.best.probabilities(TEST.text).argmax(axis=1)]
    is_right = {name: each == TEST.label for name, each in answers.items()}
    assert list(changed.row.astype(int)) == list(np.flatnonzero(~np.all(list(is_right.values()), axis=0)))
    assert list(changed.after) == list(answers["after"][changed.row.astype(int)])
    for kind, was, now in (("fixed", False, True), ("broken", True, False)):
        expected = ((is_right["before"] == was) & (is_right["after"] == now)).sum()
        assert (changed.change == kind).sum() == expected == repaired[kind]
    for page in every_view(browser, tmp_path):
        assert_agrees(page, page.locator(".list"), changed, {"Repaired model": "change", "Label": "label"})


def test_an_audit_searches_its_texts_and_takes_a_threshold_that_half_of_them_reach(model, browser, tmp_path):
    short = TEST[TEST.text.str.len() < 100][:40]
    audited = tj.audit(model, short, workdir=tmp_path)
    median = np.median(model.predict_proba(short.text).max(axis=1))
    assert median < 0.9 and audited["sis"]["threshold"] == max(np.floor(100 * median) / 100, 0.4)
    assert tj.audit(model, short[:5], threshold=0.9)["sis"]["threshold"] == 0.9
    subsets = pd.read_json(tmp_path / "subsets.jsonl", lines=True, dtype=False)
    for page in every_view(browser, tmp_path):
        assert_agrees(page, page.locator(".list"), subsets[subsets.subsets.map(bool)], {"Label": "label"})


def test_a_class_leads_to_what_it_is_taken_for_and_the_list_survives_going_back(checked, browser):
    page = opened(browser, checked[0])
    errors = read(checked[0] / "errors.csv")
    worst = errors[errors.label == checked[1]["classes"][0]["label"]].prediction.value_counts()
    link = page.locator("tr:has(.meter) td.left a").first
    assert worst[link.inner_text()] == worst.max()
    link.click()
    texts = page.locator(".list:has([data-section=errors])")
    assert matches(texts) == worst.max()
    page.goto("about:blank")
    page.go_back()
    texts.locator("output", has_text=re.compile(f" of {worst.max()}$")).wait_for(timeout=5000)

    texts.get_by_text("Clear").click()
    texts.locator("[type=search]").fill("zebra")
    assert texts.locator(".text:not([hidden]) .said").first.evaluate("p => p.scrollHeight <= p.clientHeight + 1")


def test_labels_that_are_reviewed_on_the_page_reach_their_rows_round_after_round(model, checked, browser, tmp_path):
    folder = checked[0]
    wanted = {}
    for number, searches in enumerate([("=1+1", 'say "hi"'), ("zebra", "asked")]):
        page = opened(browser, folder)
        review = page.locator(".review")
        for search, typed in zip(searches, ("-1", "card|lost"), strict=True):
            review.locator("[type=search]").fill(search)
            first, second, *_ = review.locator(".text:not([hidden])").all()
            first.locator("input").fill(typed)
            second.get_by_text("Keep").click()
            names = [re.search(r"n\dx\d+", row.locator(".said").inner_text())[0] for row in (first, second)]
            wanted |= dict(zip(names, (typed, second.locator("button b").first.inner_text()), strict=True))
        with page.expect_download() as download:
            review.get_by_text("Save 4 corrections").click()
        download.value.save_as(tmp_path / f"{number}.csv")
        folder = tmp_path / f"round{number}"
        again = tj.check(model, **SPLITS, corrections=tmp_path / f"{number}.csv", workdir=folder)
        labels = again.table("labels").query("correction != ''")
        assert dict(zip(labels.text.str.rpartition(" ")[2], labels.label, strict=True)) == wanted
        assert not any("correction" in note for note in again["notes"])
