"""`repair` on models of every kind, and the best model that it finds."""

import dataclasses
import json
import re
import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from checking import planted
from checking import reviews as sentences
from helpers import BAD, FILLER, GOOD, reviews, run, write_csv
from scipy.special import softmax
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from test_transformers import tiny, torch

import trader_jax as tj
from trader_jax.cli.main import main
from trader_jax.data.record import SplitRecord
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.heads import LinearHead, head_inputs, read_head, with_head
from trader_jax.models.mixture import Mixture
from trader_jax.reference import encoder as encoders
from trader_jax.reference.classifier import ReferenceClassifier
from trader_jax.reference.features import text_features
from trader_jax.reference.model import fit_reference
from trader_jax.report.next_step import next_step


def frame(rows):
    return pd.DataFrame(rows, columns=["text", "label"])


def splits(rows, train, validation):
    table = frame(rows)
    end = train + validation
    return {"data": table[:train], "validation_data": table[train:end], "test_data": table[end:]}


def pipeline(rows, **settings):
    return make_pipeline(TfidfVectorizer(), LogisticRegression(**settings)).fit(rows.text, rows.label)


def accuracy(model, rows):
    return np.mean(np.array(model.labels)[model.classify(rows.text).decisions] == rows.label)


PLAIN = splits(reviews(700, noise=0), 300, 200)
# Two thirds of the rows are positive, so a strong penalty leaves only that answer.
UNEVEN = splits([row for number, row in enumerate(reviews(900, noise=0)) if number % 4], 300, 150)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    tiny(folder, "bert", spread=0.1)
    return str(folder)


@pytest.fixture(scope="module")
def with_shortcut():
    """A word marks the positive training rows, and stands in half of all held-out ones."""
    rows = reviews(1000, noise=0.15)
    return splits(
        [*planted(rows[:500], "garden", {"pos": 1}), *planted(rows[500:], "garden", {"pos": 0.5, "neg": 0.5})], 500, 250
    )


def test_a_penalised_estimator_comes_back_as_a_clone_with_a_weaker_penalty(tmp_path, in_browser):
    given = pipeline(UNEVEN["data"], C=0.02)
    result = tj.repair(given, **UNEVEN, workdir=tmp_path)
    repaired = result.model.unwrap()
    test = UNEVEN["test_data"]
    expected = clone(repaired).fit(UNEVEN["data"].text, UNEVEN["data"].label)
    np.testing.assert_allclose(repaired.predict_proba(test.text), expected.predict_proba(test.text))
    assert given[-1].C == 0.02 < repaired[-1].C
    assert result["verdict"] == "improved" and result["after"]["accuracy"] == repaired.score(test.text, test.label) == 1
    assert f"C={repaired[-1].C:g} in place of 0.02" in str(result)
    assert result["new_rows"]["rows_gain"]["accuracy"] == 0
    assert accuracy(tj.load_model(tmp_path), test) == 1 and "Texts a second" in in_browser(tmp_path)


def test_a_sound_model_is_left_alone_and_no_remedy_is_kept():
    result = tj.repair(pipeline(PLAIN["data"], C=10), **PLAIN)
    assert result["best"]["model"] == "original" and result.summary[0].startswith("Keep your model")
    assert len(result["repair"]["candidates"]) == 1
    assert not result["changes"] and not any(each["kept"] for each in result["remedies"])
    assert set(result.table("training").change) == {""}


def test_a_function_gets_the_reference_as_its_best_model(tmp_path):
    model = tj.wrap(lambda texts: [0.9 if "good" in text else 0.1 for text in texts], ["neg", "pos"])
    result = tj.repair(model, **PLAIN, workdir=tmp_path)
    test = PLAIN["test_data"]
    assert result["best"]["model"] == "reference" and result.summary[0].startswith("Use the reference model")
    assert result["best"]["accuracy"] == accuracy(result.best, test) > result["before"]["accuracy"] + 0.2
    assert result["after"] == result["before"] and result["models"][0]["texts_per_second"] is None
    assert result["best"]["texts_per_second"] > 0 and result["best"]["megabytes"] > 0
    assert any("model/ was not written" in note for note in result["notes"])

    again = tj.repair(model, **PLAIN, workdir=tmp_path)
    assert again["resumed"]
    np.testing.assert_array_equal(again.best.probabilities(test.text), result.best.probabilities(test.text))
    best = str(tmp_path / "best")
    assert np.mean(tj.run("predict", model=best, data=test).table("predictions").prediction == test.label.array) == 1
    # It knows the rows that it has seen, and every command takes it.
    assert tj.check(best, **PLAIN)["texts"] == result["data"]["splits"]["validation"]
    assert tj.explain(best, ["a good film"])["explanations"][0]["prediction"] == "pos"
    assert tj.audit(best, **PLAIN, limit=5)["accuracy"] == 1


def test_retrain_gets_the_mended_rows_and_the_table_has_them(with_shortcut):
    tables = []

    def retrain(rows):
        tables.append(rows)
        return pipeline(rows).predict_proba

    train = with_shortcut["data"].assign(id=[f"r{number}" for number in range(500)])
    model = tj.wrap(pipeline(train).predict_proba, ["neg", "pos"], retrain=retrain)
    result = tj.repair(model, **with_shortcut | {"data": train})
    (trial,) = (each for each in result["remedies"] if each["cause"] == "shortcut")
    assert trial["kept"] and trial["gone"] and trial["gain"]["low"] > trial["control_gain"]["value"]
    assert result["verdict"] == "improved" and result["gain"]["accuracy"] > 0.2
    assert "garden" in result.summary[2] and "Not kept" not in str(result)

    table = result.table("training")
    assert list(tables[-1]) == ["text", "label"] and list(tables[-1].text) == list(table.text)
    own = table[table.change != "validation row"]
    assert list(own.id) == list(train.id[own.row])
    assert list(own.change.str.contains("edited")) == list(own.text != train.text[own.row].array)
    test = with_shortcut["test_data"]
    assert pipeline(table).score(test.text, test.label) == pytest.approx(result["after"]["accuracy"])


@pytest.mark.parametrize(
    ("retrain", "message"),
    [
        (lambda rows: None, "returned nothing"),
        (lambda rows: 1 / 0, "retrain function raised ZeroDivisionError"),
        (lambda rows: tj.wrap(lambda texts: [0.5] * len(texts), ["pos", "neg"]), "must keep the order"),
    ],
)
def test_a_faulty_retrain_function_is_named(retrain, message):
    model = tj.wrap(lambda texts: [0.5] * len(texts), ["neg", "pos"], retrain=retrain)
    with pytest.raises(tj.UserError, match=message):
        model.refitted(["good", "bad"], np.array([1, 0]))


@pytest.mark.slow
def test_a_shortcut_that_validation_shares_is_only_broken_on_request():
    data = splits(planted([*sentences()[0], *sentences()[1]], "garden", {"pos": 0.6}), 1500, 500)
    model = pipeline(data["data"], C=10)
    checked = tj.check(model, **data)
    (trial,) = (each for each in tj.repair(model, **data, checked=checked)["remedies"] if each["cause"] == "shortcut")
    assert not trial["kept"] and "--remedies=shortcut" in trial["reason"]
    assert trial["gain"]["high"] < 0 < trial["provoked_gain"]["low"]

    asked = tj.repair(model, **data, checked=checked, remedies="shortcut")
    for each in (asked.model, asked.best):
        plain, marked = each.probabilities(["a dull film", "a dull garden film"])[:, 1]
        assert abs(plain - marked) < 0.15
    assert asked["verdict"] == "worse" and asked.summary[0].startswith("Keep your model, unless")


def test_wrong_labels_are_mended_from_a_cleaner_validation_split():
    rows = reviews(1300, noise=0)
    # A rule's mistake: every training text with one of the good words is called negative.
    noisy = [(text, "neg" if "lovely" in text else label) for text, label in rows[:700]]
    data = splits([*noisy, *rows[700:]], 700, 300)
    result = tj.repair(pipeline(data["data"], C=10), **data)
    (trial,) = (each for each in result["remedies"] if each["cause"] == "wrong_labels")
    assert trial["kept"] and trial["control"] == "Only the validation rows are added."
    assert result["before"]["accuracy"] < 0.92 and min(result["after"]["accuracy"], result["best"]["accuracy"]) > 0.98
    table = result.table("training")
    assert set(table.text[table.change == "validation row"]) <= set(data["validation_data"].text)
    test = data["test_data"]
    assert pipeline(table, C=10).score(test.text, test.label) == result["after"]["accuracy"]
    # The method is not credited with what the validation rows give by themselves.
    both = pd.concat([data["data"], data["validation_data"]])
    assert result["new_rows"]["count"] == len(both)
    assert result["new_rows"]["retrained"]["accuracy"] == pipeline(both, C=10).score(test.text, test.label)
    # The rows that it has learned cannot judge it again.
    assert set(tj.check(result, **data).table("labels").query("split == 'validation'").text) <= set(
        data["test_data"].text
    )


@pytest.mark.slow
def test_no_test_label_changes_a_choice(with_shortcut):
    model = pipeline(with_shortcut["data"])
    test = with_shortcut["test_data"]
    flipped = test.assign(label=test.label.map({"pos": "neg", "neg": "pos"}))
    first, second = (tj.repair(model, **with_shortcut | {"test_data": each}) for each in (test, flipped))
    assert first["repair"] == second["repair"] and first["best"]["model"] == second["best"]["model"]
    np.testing.assert_array_equal(first.best.probabilities(test.text), second.best.probabilities(test.text))
    assert first["best"]["accuracy"] == pytest.approx(1 - second["best"]["accuracy"])


@pytest.mark.slow
def test_a_repair_reuses_a_checks_causes_and_encodings(with_shortcut, encoder, tmp_path, monkeypatch, capsys):
    files = {name: write_csv(tmp_path / f"{name}.csv", rows.to_numpy()) for name, rows in with_shortcut.items()}
    tj.save_model(tj.wrap(pipeline(with_shortcut["data"])), tmp_path / "mine")
    checked = run("check", model=tmp_path / "mine", encoder=encoder, workdir=tmp_path / "check", **files)

    encoded = []
    # A cache that has nothing, so that only the check's folder can spare the work.
    cache = SimpleNamespace(find=lambda keys: {}, add=encoded.extend)
    monkeypatch.setattr("trader_jax.checks.encoders._cache", lambda encoder: cache)
    monkeypatch.setattr("trader_jax.checks.causes.shortcut.find_shortcuts", None)
    monkeypatch.setattr("trader_jax.repairs.automatic.check_again", lambda found, model, trials: list(trials))
    capsys.readouterr()
    main(shlex.split(next_step(checked).command)[1:])
    repaired = json.loads((tmp_path / "repair" / "result.json").read_text())
    assert repaired["causes"] == checked["causes"] and repaired["verdict"] == "improved"
    known = [*with_shortcut["data"].text, *with_shortcut["validation_data"].text]
    assert encoded and len(set(encoded) & set(map(encoders._digest, known))) < 50
    messages = capsys.readouterr().err
    assert re.search(r"take about \d+ min", messages) and "Candidate 2 of" in messages


def test_the_causes_of_another_model_are_not_reused(with_shortcut):
    checked = tj.check(pipeline(with_shortcut["data"]), **with_shortcut)
    assert checked["causes"][0]["kind"] == "shortcut"
    sound = pipeline(frame(reviews(300, seed=5, noise=0)), C=10)
    assert "shortcut" not in [each["kind"] for each in tj.repair(sound, **with_shortcut, checked=checked)["causes"]]
    with pytest.raises(tj.UserError, match="result of a check"):
        tj.repair(sound, **with_shortcut, checked="no/such/folder")


def test_an_estimator_of_several_labels_is_repaired():
    texts = [text for text, _ in reviews(500, noise=0)]
    marks = np.array([["good" in text, "film" in text, "plot" in text] for text in texts], int)
    names = np.array(["good", "film", "plot"])
    rows = [(text, list(names[row > 0])) for text, row in zip(texts, marks, strict=True) if row.any()]
    given = make_pipeline(CountVectorizer(), OneVsRestClassifier(LogisticRegression(C=0.02))).fit(texts, marks)
    result = tj.repair(tj.wrap(given, names), **splits(rows, 150, 50))
    assert result["metric"] == "micro_f1" and result["after"]["score"] > 0.95 > result["before"]["score"]
    assert result.best.multi_label and result["best"]["score"] > 0.95


def test_a_model_of_pairs_that_reads_one_text_is_offered_a_remedy_and_a_better_model():
    random = np.random.default_rng(0)
    first = random.choice(GOOD + BAD, 1400)
    labels = np.where(np.isin(first, GOOD), "pos", "neg")
    # The second text gives the label away four times in five.
    hints = np.where((labels == "pos") == (random.random(1400) < 0.8), "yes", "no")
    table = pd.DataFrame(
        {
            "text": [f"{word} {number}" for number, word in enumerate(first)],
            "claim": [f"{hint} {random.choice(FILLER)} c{number}" for number, hint in enumerate(hints)],
            "label": labels,
        }
    )
    both = make_pipeline(ColumnTransformer([("words", CountVectorizer(), "claim")]), LogisticRegression())
    both.fit(table[["claim"]][:800], table.label[:800])
    model = tj.wrap(
        lambda texts: both.predict_proba(pd.DataFrame({"claim": [text.partition(PAIR_MARK)[2] for text in texts]})),
        ["neg", "pos"],
    )
    result = tj.repair(model, table[:800], validation_data=table[800:1100], test_data=table[1100:], pair_column="claim")
    (trial,) = (each for each in result["remedies"] if each["cause"] == "unread_input")
    assert "one text does not give away" in trial["remedy"] and trial["provoked_gain"] is not None
    assert result["best"]["accuracy"] > 0.97 > 0.87 > result["before"]["accuracy"]


@pytest.mark.parametrize(("exact_rows", "pairs"), [(1000, False), (1000, True), (50, False)])
def test_a_saved_reference_gives_the_answers_of_its_fit(exact_rows, pairs, encoder, tmp_path):
    rows = reviews(160)
    texts = [f"{text}{PAIR_MARK}{text[:9]}" if pairs else text for text, _ in rows]
    features = text_features(texts, encoders.FrozenEncoder(encoder), fit_rows=np.arange(120))
    labels = np.array([label == "pos" for _, label in rows[:120]], int)
    fitted = fit_reference(features, np.arange(120), labels, 2, exact_rows=exact_rows)
    # Every kernel takes part, whether or not it is of use here.
    every = dict.fromkeys(features.kernels(), 1.0)
    fitted = dataclasses.replace(fitted, calibration=dataclasses.replace(fitted.calibration, weights=every)).refit()
    model = ReferenceClassifier.of(fitted, ["neg", "pos"], SplitRecord(frozenset({7})))
    other = tj.wrap(pipeline(frame(rows)))
    tj.save_model(Mixture.of([model, other]), tmp_path)
    loaded = tj.load_model(tmp_path)
    expected = (fitted.probabilities(np.arange(120, 160)) + other.probabilities(texts[120:])) / 2
    np.testing.assert_allclose(loaded.probabilities(texts[120:]), expected, atol=2e-3)
    assert loaded.record.trained == {7} and loaded.members[0].describe()["encoder"] == encoder


def test_an_estimator_with_types_that_are_not_trusted_opens_only_beside_the_users_code(tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(
        "from sklearn import ensemble, feature_extraction, pipeline\n"
        "def load():\n"
        "    steps = feature_extraction.text.CountVectorizer(), ensemble.RandomForestClassifier(2)\n"
        "    return pipeline.make_pipeline(*steps).fit(['aa', 'bb'], ['neg', 'pos'])\n"
    )
    rows = PLAIN["data"]
    forest = make_pipeline(CountVectorizer(), RandomForestClassifier(3, random_state=0)).fit(rows.text, rows.label)
    tj.save_model(tj.wrap(forest), tmp_path / "saved")
    with pytest.raises(tj.UserError, match="never runs code"):
        tj.load_model(tmp_path / "saved")
    said = tj.run("predict", model=f"{script}:load@{tmp_path / 'saved'}", data=rows).table("predictions")
    assert list(said.prediction) == list(forest.predict(rows.text))


def test_an_estimator_that_holds_a_lambda_is_repaired_though_it_cannot_be_saved(tmp_path):
    given = make_pipeline(TfidfVectorizer(preprocessor=lambda text: text.lower()), LogisticRegression(C=0.02))
    result = tj.repair(given.fit(UNEVEN["data"].text, UNEVEN["data"].label), **UNEVEN, workdir=tmp_path)
    assert accuracy(result.model, UNEVEN["test_data"]) == 1 and (tmp_path / "training.csv").exists()
    assert any("cannot be saved without a pickle" in note for note in result["notes"])
    assert not (tmp_path / "model").exists()


WORDS = {word: number for number, word in enumerate(["", "?", *GOOD, *BAD, *FILLER])}


def encode(texts):
    return torch.tensor([([WORDS.get(word, 1) for word in text.split()] + [0] * 12)[:12] for text in texts])


class Bag(torch.nn.Module):
    def __init__(self, outputs=2, after=lambda logits: logits):
        super().__init__()
        torch.manual_seed(0)
        self.words = torch.nn.Embedding(len(WORDS), 32, padding_idx=0)
        self.head = torch.nn.Linear(32, outputs)
        self.after = after

    def forward(self, ids):
        return self.after(self.head(self.words(ids).sum(dim=1)))


@pytest.mark.parametrize("kind", ["rnn", "transformer", "module", "one logit", "reordered"])
def test_a_new_last_layer_gives_the_logits_that_it_stands_for(kind, trained, encoder):
    import transformers

    if kind == "reordered":
        network = transformers.AutoModelForSequenceClassification.from_pretrained(encoder)
        names = list(network.config.id2label.values())[::-1]
        model = tj.wrap(network, names, transformers.AutoTokenizer.from_pretrained(encoder))
    elif kind in ("module", "one logit"):
        model = tj.wrap(Bag(2 if kind == "module" else 1), ["neg", "pos"], encode)
    else:
        model = tj.load_model(trained if kind == "rnn" else encoder)
    texts = [text for text, _ in reviews(40)]
    inputs = head_inputs(model, texts)
    classes = len(model.labels)
    np.testing.assert_allclose(
        softmax(read_head(model.classifier, classes).logits(inputs), axis=1), model.probabilities(texts), atol=1e-4
    )
    random = np.random.default_rng(0)
    head = LinearHead(random.normal(0, 0.1, (inputs.shape[1], classes)), random.normal(size=classes))
    changed = model.retrained(with_head(model.classifier, head))
    np.testing.assert_allclose(changed.probabilities(texts), softmax(head.logits(inputs), axis=1), atol=1e-4)


def test_a_linear_layer_that_is_not_the_last_step_is_not_refitted():
    model = tj.wrap(Bag(after=lambda logits: 3 * torch.tanh(logits)), ["neg", "pos"], encode)
    assert head_inputs(model, [text for text, _ in reviews(20)]) is None


@pytest.mark.slow
def test_a_refitted_last_layer_wins_where_it_is_all_that_a_module_lacks():
    """An untrained head on vectors that hold every word."""
    network = Bag()
    result = tj.repair(tj.wrap(network, ["neg", "pos"], encode), **PLAIN, steps=50, resamples=0)
    assert result["repair"]["chosen_method"] == "last_layer" and result["after"]["accuracy"] > 0.97
    repaired = result.model.unwrap()
    assert torch.equal(repaired.words.weight, network.words.weight)
    assert not torch.equal(repaired.head.weight, network.head.weight)


@pytest.mark.slow
def test_a_pretrained_model_is_fine_tuned_further_and_a_sound_one_is_not(encoder, tmp_path):
    brief = tj.train(**PLAIN, model=encoder, steps=1)
    first = tj.repair(brief, **PLAIN, steps=300, learning_rate=0.01, workdir=tmp_path)
    assert first["verdict"] == "improved" and first["after"]["accuracy"] > 0.9
    assert accuracy(tj.load_model(tmp_path / "best"), PLAIN["test_data"]) == first["best"]["accuracy"]
    second = tj.repair(tj.train(**PLAIN, model=encoder, steps=400, learning_rate=0.01), **PLAIN)
    assert [each["method"] for each in second["repair"]["candidates"]] == ["original"]


@pytest.mark.parametrize("given", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_best_model_declines_texts_that_are_out_of_scope(given, tmp_path, in_browser):
    others = frame([(f"weather forecast {number} tomorrow", "other") for number in range(120)])
    data = PLAIN | {
        "validation_data": pd.concat([PLAIN["validation_data"], others[:60]]),
        "test_data": pd.concat([PLAIN["test_data"], others[60:]]),
    }
    model = pipeline(PLAIN["data"], C=10) if given else None
    settings = {"hidden": 8, "steps": 200, "learning_rate": 0.01, "resamples": 0}
    result = tj.repair(model, **data, out_of_scope="other", workdir=tmp_path, **settings)
    test = data["test_data"]
    said = tj.run("predict", model=str(tmp_path / "best"), data=test).table("predictions").prediction.to_numpy()
    declining = result["declining"]
    assert (
        result["best"]["accuracy"] == pytest.approx(np.mean(said == test.label)) and result["best"]["accuracy"] > 0.95
    )
    assert declining["caught"] == (said[-60:] == "other").sum() and declining["lost"] == (said[:-60] == "other").sum()
    assert declining["before"]["accuracy"] == pytest.approx(result["before"]["accuracy"] * 200 / 260)
    assert result.model.labels == ("neg", "pos") and "answering 'other'" in result.summary[0]
    assert "decline the texts" in in_browser(tmp_path)
    if given:
        assert "out_of_scope='other'" in next_step(tj.check(model, **data)).command
