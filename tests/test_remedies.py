"""Each aimed remedy does what it says beside a control of the same size, and `auto` keeps those that help."""

import dataclasses
import itertools

import numpy as np
import pytest
from checking import evidence, planted
from helpers import FILLER, random_corpus, random_model, reviews
from scipy import special
from sklearn.metrics import recall_score

import trader_jax as tj
from trader_jax.checks.findings import Cause, LabelDoubts
from trader_jax.checks.slices import form_slices
from trader_jax.checks.worse_classes import worse_classes
from trader_jax.data.tokenizer import WordTokenizer, nearest_spelling
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.inference import outputs
from trader_jax.repairs.remedies.base import REMEDIES, RemedyNotApplicable, RemedyTarget, TrainingInputs
from trader_jax.repairs.thresholds import adjust_logits, best_offsets, calibrating_scale
from trader_jax.stats.intervals import verdict, with_seed_noise
from trader_jax.stats.resampling import Resampler
from trader_jax.stats.scores import min_recall
from trader_jax.training.tasks.scoring import stack_outcomes

QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.01}
COIN = FunctionModel(lambda texts: [0.6] * len(texts), ("neg", "pos"))


def frame(rows):
    return {"text": [text for text, _ in rows], "label": [label for _, label in rows]}


def propose(kind, items=(), rows=None, held_out=None, model=COIN, doubts=None, **cause):
    rows = rows or reviews(400, noise=0)
    given = evidence(model, held_out or reviews(100, seed=1, noise=0), rows)
    vocabulary = ("<unk>", *given.train.word_index.words[1:])
    table = np.random.default_rng(0).normal(size=(len(vocabulary), 4)).astype(np.float32)
    texts = list(given.train.data.texts)
    inputs = TrainingInputs(WordTokenizer(vocabulary, 8), table, texts, given.train.classes, np.arange(len(rows)))
    case = RemedyTarget(
        Cause(kind, "", 1.0, tuple(items), "", **cause), given, doubts and LabelDoubts(given.train, *doubts)
    )
    return inputs, REMEDIES[kind](inputs, case)


def test_flagged_rows_get_their_suggested_label():
    doubt = np.r_[np.full(30, 0.9), np.zeros(370)]
    inputs, proposal = propose("wrong_labels", doubts=(1 - np.arange(400) % 2, doubt, doubt > 0.5))
    assert (proposal.inputs.targets != inputs.targets).tolist() == [True] * 30 + [False] * 370
    assert len(proposal.control.texts) == 370
    assert (proposal.control.targets == inputs.targets[proposal.control.sources]).all()


def test_texts_that_name_a_group_get_the_usual_shares_of_the_classes_and_keep_the_name():
    rows = planted(reviews(1000, noise=0), "women", {"neg": 0.3, "pos": 0.1})
    held_out = planted(reviews(100, seed=1, noise=0), "women", {"neg": 0.3})
    inputs, proposal = propose("shortcut", ["women"], rows, held_out)
    has_name = np.array(["women" in text for text in proposal.inputs.texts])
    assert proposal.inputs.targets[has_name].mean() == pytest.approx(0.5, abs=0.05)
    assert set(proposal.inputs.texts) == set(inputs.texts)
    assert [text.count("women") for text in proposal.provoking.texts] == [1] * 100
    assert list(proposal.provoking.labels) == [label for _, label in held_out]


def test_a_shortcut_ends_up_in_every_class_and_its_control_leaves_it():
    words = "garden"
    rows = planted(reviews(1000, noise=0), words, {"pos": 0.4})
    inputs, proposal = propose("shortcut", [words], rows)

    def shares(inputs):
        holds = np.array([set(words.split()) <= set(text.split()) for text in inputs.texts])
        return [holds[inputs.targets == label].mean() for label in (0, 1)]

    assert shares(proposal.inputs) == pytest.approx([0.4, 0.4], abs=0.07)
    assert shares(proposal.control)[1] > shares(proposal.control)[0] + 0.2
    assert inputs.texts == [text for text, _ in rows]


def test_only_the_blamed_vectors_are_reset():
    inputs, proposal = propose("bad_vectors", ["good", "dull"])
    changed = [np.flatnonzero((each.table != inputs.table).any(axis=1)) for each in (proposal.inputs, proposal.control)]
    assert {inputs.tokenizer.vocabulary[row] for row in changed[0]} == {"good", "dull"} and len(changed[1])


@pytest.mark.parametrize(
    ("word", "known"),
    [
        ("lvoely", "lovely"),
        ("lovly", "lovely"),
        ("awfull", "awful"),
        ("greatness", "great"),
        ("qqqq", None),
        ("bda", None),
    ],
)
def test_an_unknown_word_is_read_as_its_nearest_spelling(word, known):
    index = {"bad": 1, "awful": 2, "great": 3, "lovely": 4}
    assert nearest_spelling(word, index) == index.get(known)


def test_guessing_changes_only_unknown_words_and_needs_a_tokenizer_of_our_own():
    inputs, proposal = propose("unknown_words", held_out=[("a lvoely film", "pos")])
    reading = proposal.inputs.tokenizer.encode("a lvoely qqqq")
    plain = inputs.tokenizer.encode("a lovely qqqq")
    assert reading.ids.tolist() == plain.ids.tolist() and reading.words[1] == "lvoely"
    assert proposal.control.tokenizer.vocabulary[-1] == "lvoely"
    with pytest.raises(RemedyNotApplicable, match="own tokenizer"):
        propose("unknown_words", model=dataclasses.replace(COIN, origin={"framework": "torch"}))


def test_a_longer_model_reads_nearly_every_held_out_text_whole():
    _, proposal = propose("truncation", held_out=[("the " * length, "pos") for length in range(1, 41)])
    assert proposal.inputs.tokenizer.max_length == 40 and proposal.control.tokenizer.max_length == 8


def test_a_rare_class_gets_its_share_of_the_validation_rows():
    rows = [row for number, row in enumerate(reviews(400, noise=0)) if row[1] == "neg" or number < 40]
    inputs, proposal = propose("rare_class", ["pos"], rows)
    assert proposal.inputs.targets.sum() == pytest.approx(0.5 * len(rows), abs=5)
    assert len(proposal.control.texts) == len(proposal.inputs.texts)
    assert proposal.control.targets.mean() < 2 * inputs.targets.mean()


def test_a_weak_slice_is_found_again_in_the_training_rows():
    short = next(
        each for each in form_slices(evidence(COIN, reviews(100, seed=1)).held_out) if each.name == "length<=5"
    )
    inputs, proposal = propose("weak_slice", [short.name], in_slice=short.in_slice)
    repeats = np.bincount(proposal.inputs.sources)
    assert repeats.tolist() == [3 if len(text.split()) <= 5 else 1 for text in inputs.texts]


def test_edited_copies_keep_their_labels():
    inputs, proposal = propose("fragile", ["upper_case"])
    sources = proposal.inputs.sources[400:]
    assert proposal.inputs.texts[400:] == [inputs.texts[row].upper() for row in sources] and len(sources) == 200
    assert (proposal.inputs.targets[400:] == inputs.targets[sources]).all() and proposal.provoking.texts[0].isupper()


@pytest.mark.parametrize("width", [1, 3])
def test_an_adjusted_head_scales_and_shifts_the_logits(width):
    model = random_model(outputs=width)
    corpus = random_corpus(9)
    offsets = np.array([0.5, -1, 2])[: max(width, 2)]
    wanted = special.softmax(0.3 * outputs(model, corpus) + offsets, axis=1)
    np.testing.assert_allclose(
        special.softmax(outputs(adjust_logits(model, 0.3, offsets), corpus), axis=1), wanted, atol=1e-5
    )


def test_a_temperature_and_offsets_are_recovered():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, 3)) + [2, 0, -2]
    labels = np.array([random.choice(3, p=row) for row in special.softmax(logits, axis=1)])
    assert calibrating_scale(4 * logits, labels) == pytest.approx(0.25, rel=0.1)
    offsets = best_offsets(logits, labels, np.bincount(labels), "min_recall")
    before, after = (recall_score(labels, (logits + each).argmax(axis=1), average=None) for each in (0, offsets))
    assert after.min() > before.min() + 0.1 and np.ptp(after) < 0.05
    assert min_recall(labels, logits.argmax(axis=1)) == pytest.approx(before.min())


@pytest.mark.parametrize("spread", [0.0, 0.02])
def test_another_seed_is_seldom_called_an_improvement(spread):
    random = np.random.default_rng(0)
    plain = 0
    allowing = 0
    for _ in range(200):
        first, second, *others = random.random((5, 4000)) < random.normal(0.8, spread, (5, 1))
        gain = Resampler(np.arange(len(first))).accuracy_gain(first, second)
        seeds = [first, *others]
        pairs = [Resampler(np.arange(len(first))).accuracy_gain(one, other) for one, other in itertools.pairwise(seeds)]
        plain += verdict(gain) == "improved"
        allowing += verdict(with_seed_noise(gain, np.mean(seeds, axis=1), pairs)) == "improved"
    assert allowing <= 10 and (plain > 30 if spread else plain <= 10)


def test_a_class_that_clearly_lost_is_named():
    labels = np.repeat([0, 1, 2], [100, 20, 20])
    after = labels.copy()
    after[[0, *range(100, 108)]] = 2
    (worse,) = worse_classes(
        ("a", "b", "c"), stack_outcomes(labels, labels), stack_outcomes(labels, after), Resampler(np.arange(140))
    )
    assert (worse.label, worse.recall_before, worse.recall_after) == ("b", 1.0, 0.6)


@pytest.mark.slow
def test_auto_reads_more_when_texts_are_cut_and_tells_the_chain(tmp_path, in_browser):
    rows = [(f"{' '.join(FILLER[:6])} {text}", label) for text, label in reviews(900, noise=0)]
    data = {"data": frame(rows[:500]), "validation_data": frame(rows[500:700]), "test_data": frame(rows[700:])}
    repaired = tj.repair(**data, max_length=10, workdir=tmp_path, **QUICK)
    (trial,) = (each for each in repaired["remedies"] if each["cause"] == "truncation")
    assert trial["kept"] and trial["gone"] and trial["gain"]["low"] > trial["control_gain"]["value"]
    assert repaired["verdict"] == "improved" and repaired["after"]["accuracy"] > 0.97
    assert tj.load_model(tmp_path).tokenizer.max_length == 14 and "remedy kept" in in_browser(tmp_path)


@pytest.mark.slow
def test_optimizing_the_worst_recall_is_judged_by_it():
    rows = [row for number, row in enumerate(reviews(3000, noise=0.2)) if row[1] == "neg" or number % 12 < 2]
    repaired = tj.repair(data=frame(rows[:1000]), test_data=frame(rows[1000:]), optimize="min_recall", **QUICK)
    confusion = np.array(repaired["after"]["confusion"])
    assert repaired["after"]["score"] == pytest.approx((confusion.diagonal() / confusion.sum(axis=1)).min())
    assert repaired["metric"] == "min_recall" and repaired["gain"]["value"] > 0.2
    assert [each["label"] for each in repaired["worse_classes"]] == ["neg"] and "Recall fell" in repaired.summary[1]
