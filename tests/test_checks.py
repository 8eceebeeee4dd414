"""Each check finds its fault where there is one, and keeps quiet where there is none."""

import dataclasses
import re
import types

import numpy as np
import pytest
from checking import dataset, evidence, planted, reviews, tabled, tfidf
from flax import nnx
from scipy import special, stats
from sklearn.calibration import calibration_curve

from trader_jax.checks.causes import (
    bad_vectors,
    confused_classes,
    fragile,
    overconfident,
    rare_class,
    shortcut,
    truncation,
    unknown_words,
    weak_slice,
)
from trader_jax.checks.copies import NO_COPY, find_copies
from trader_jax.checks.editing import InsertionPoint, insert_words, remove_phrases
from trader_jax.checks.findings import Cause, CheckResult, Priority
from trader_jax.checks.ranking import rank_causes
from trader_jax.checks.registry import run_checks
from trader_jax.checks.shortcuts.candidates import find_candidates
from trader_jax.checks.significance import compare_rates, stratified_rank_test
from trader_jax.checks.word_index import WordIndex, words_of
from trader_jax.data.tokenizer import PAIR_MARK, WordTokenizer, split_words
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.networks.table import TableModel, real_tokens
from trader_jax.models.text_model import TextModel
from trader_jax.stats.resampling import Resampler

TRAIN, HELD_OUT = reviews()
EVENLY = {"pos": 0.3, "neg": 0.3}


def items(findings):
    return [item for cause in findings.causes for item in cause.items]


def errors_of(model, rows):
    return int(evidence(model, rows).held_out.wrong.sum())


def nudged(model, offset):
    """The model, with `offset(text)` added to the log-odds of its second class."""

    def function(texts):
        return special.expit(special.logit(model.probabilities(texts)[:, 1]) + [offset(text) for text in texts])

    return FunctionModel(function, model.labels, batch_size=4096)


def test_excess_is_fishers_test_where_there_are_no_strata():
    random = np.random.default_rng(0)
    for _ in range(20):
        event, group = random.random((2, 60)) < [[0.3], [0.4]]
        table = [[np.sum(event & side), np.sum(~event & side)] for side in (group, ~group)]
        assert compare_rates(event, group).p == pytest.approx(stats.fisher_exact(table, alternative="greater").pvalue)


def test_the_rank_test_is_mann_and_whitneys_where_there_are_no_strata():
    random = np.random.default_rng(0)
    for _ in range(10):
        values = random.random(80).round(1)
        group = random.random(80) < 0.3
        theirs = stats.mannwhitneyu(values[group], values[~group], False, "less", method="asymptotic").pvalue
        assert stratified_rank_test(values, group, np.zeros(80, int)) == pytest.approx(theirs)


def test_a_class_that_training_has_far_less_of_is_rare_even_if_it_is_not_small():
    classes = [0] * 100 + [1] * 400
    answers = [0] * 100 + [0] * 120 + [1] * 280
    assert items(rare_class.find(tabled(classes, answers, [0] * 600 + [1] * 400))) == ["c01"]
    assert not rare_class.find(tabled(classes, answers, [0] * 200 + [1] * 800)).causes


def test_a_large_class_that_the_model_seldom_answers_is_not_rare():
    assert not rare_class.find(tabled([0] * 96 + [1] * 144, [0] * 240)).causes


def test_the_forecast_for_a_rare_class_covers_what_repeating_its_rows_gains():
    common = tuple(row for row in TRAIN if row[1] == "neg")
    rare = tuple(row for row in TRAIN if row[1] == "pos")[:250]
    model = tfidf(common + rare)
    (cause,) = rare_class.find(evidence(model, HELD_OUT, common + rare)).causes
    gained = (errors_of(model, HELD_OUT) - errors_of(tfidf(common + 4 * rare), HELD_OUT)) / len(HELD_OUT)
    assert gained > 0 and cause.low < gained < cause.high and "Multiply the odds of 'pos'" in cause.remedy


def test_a_symptom_gives_way_to_a_general_cause_unless_it_is_most_of_it_or_the_reference_shares_it():
    classes = [0] * 190 + [1] * 190 + [2] * 20
    inputs = tabled(classes, [0] * 190 + [1] * 190 + [0] * 20, [0] * 700 + [1] * 700 + [2] * 100)

    def is_reported(general_errors, reference_wrong):
        general = Cause("weak_model", "", general_errors, (), "", priority=Priority.GENERAL)
        results = {"weak_model": CheckResult((general,))}
        reference = types.SimpleNamespace(held_out_wrong=reference_wrong)
        return bool(rare_class.find(dataclasses.replace(inputs, results=results, reference=reference)).causes)

    never_wrong = np.zeros(400, bool)
    assert not is_reported(100, never_wrong)
    assert is_reported(30, never_wrong)
    assert is_reported(100, inputs.held_out.wrong)


def test_the_word_index_finds_phrases_as_a_plain_search_does():
    texts = [text for text, _ in HELD_OUT] + ["", f"one of{PAIR_MARK}the best", "ONE  of"]
    word_index = WordIndex(texts)
    for phrase in [("of", "the"), ("one", "of"), ("it's",), ("of", "the", "best"), ("unheard", "of")]:
        spelled = f" {' '.join(phrase)} "
        parts = [[f" {' '.join(words_of(part))} " for part in text.split(PAIR_MARK)] for text in texts]
        assert word_index.containing(phrase).tolist() == [any(spelled in part for part in own) for own in parts]


def test_taking_out_undoes_putting_in():
    random = np.random.default_rng(0)
    for text, _ in HELD_OUT[:30]:
        for place in (InsertionPoint(), InsertionPoint(1, "start"), InsertionPoint(0, "end")):
            edited = insert_words(f"{text}{PAIR_MARK}b c", "Zed zed!", place, random)
            assert "Zed" in edited.split(PAIR_MARK)[place.part]
            assert remove_phrases(edited, {("zed", "zed", "!")}).split() == [*text.split(), "b", "c"]


@pytest.mark.parametrize("share", [0.05, 0.5])
@pytest.mark.slow
def test_a_shortcut_that_held_out_rows_share_is_told_from_honest_words(share):
    train = planted(TRAIN, "Garden", {"pos": share})
    (cause,) = shortcut.find(evidence(tfidf(train), planted(HELD_OUT, "Garden", {"pos": share}), train)).causes
    assert cause.items == ("Garden",) and "--ignore_words" not in cause.remedy
    assert cause.errors == cause.hidden > 0


@pytest.mark.parametrize("knows_training_rows", [True, False])
def test_a_shortcut_is_charged_about_the_errors_that_it_adds(knows_training_rows):
    train = planted(TRAIN, "garden", {"pos": 0.3})
    held_out = planted(HELD_OUT, "garden", EVENLY)
    model = tfidf(train)
    (cause,) = shortcut.find(evidence(model, held_out, train if knows_training_rows else None)).causes
    negatives = [row for row, (_, label) in enumerate(HELD_OUT) if label == "neg"]
    added = errors_of(model, [held_out[row] for row in negatives]) - errors_of(model, [HELD_OUT[r] for r in negatives])
    assert cause.items == ("garden",) and cause.errors - cause.hidden == pytest.approx(added, rel=0.15)
    assert all("garden" in held_out[row][0] for row in cause.rows)


def test_honest_words_and_evenly_planted_ones_are_no_shortcut():
    train = planted(TRAIN, "garden", EVENLY)
    assert not shortcut.find(evidence(tfidf(train), planted(HELD_OUT, "garden", EVENLY), train)).causes


@pytest.mark.slow
def test_a_budget_that_ends_early_keeps_the_confirmed_shortcuts_and_never_looks_clean():
    train = planted(planted(TRAIN, "garden", {"pos": 0.5}), "pencil", {"neg": 0.2}, seed=1)

    def search(budget):
        model = FunctionModel(tfidf(train).function, ("neg", "pos"), batch_size=4096)
        inputs = evidence(model, HELD_OUT, train)
        limited = model.with_budget(budget)
        held_out = dataclasses.replace(inputs.held_out, model=limited)
        return run_checks(dataclasses.replace(inputs, model=limited, held_out=held_out), ["shortcut"])["shortcut"]

    outcomes = [search(budget) for budget in (50, 100, 200, 300, 1000)]
    found = ["skipped" if "budget" in (each.skipped or "") else " ".join(items(each)) for each in outcomes]
    assert list(dict.fromkeys(found)) == ["skipped", "garden", "garden pencil"]


def test_a_shortcut_that_the_model_does_not_take_is_only_mentioned():
    blind = FunctionModel(lambda texts: tfidf(TRAIN).function([t.replace("garden", "") for t in texts]), ("neg", "pos"))
    findings = shortcut.find(evidence(blind, HELD_OUT, planted(TRAIN, "garden", {"pos": 0.3})))
    assert not findings.causes and "'garden'" in findings.measurements[0].sentence


@pytest.mark.slow
def test_a_signature_in_the_second_text_of_a_pair_is_named_whole():
    def signed(rows):
        ends = [" Sent from my phone" if label == "neg" and row % 8 == 0 else "" for row, (_, label) in enumerate(rows)]
        return tuple((f"a film{PAIR_MARK}{text}{end}", label) for (text, label), end in zip(rows, ends, strict=True))

    model = nudged(tfidf(TRAIN), lambda text: -4 * text.split(PAIR_MARK)[1].endswith("Sent from my phone"))
    assert items(shortcut.find(evidence(model, signed(HELD_OUT), signed(TRAIN)))) == ["Sent from my phone"]


def test_a_phrase_whose_own_words_speak_for_its_class_is_relied_on_and_no_shortcut():
    def with_phrase(rows):
        rows = planted(rows, "PHRASE", {"neg": 0.2})
        return tuple((text.replace("PHRASE", "too dull"), label) for text, label in rows)

    inputs = evidence(tfidf(with_phrase(TRAIN)), with_phrase(HELD_OUT), with_phrase(TRAIN), reference=True)
    # It stands at random places, so only its meaning can clear it.
    assert [each.name for each in find_candidates(inputs.held_out, inputs.train) if each.looks_inserted] == ["too dull"]
    findings = shortcut.find(inputs)
    assert not findings.causes and ("too dull", "neg") in [
        (each.word, each.label) for each in findings.find_reliances()
    ]


@pytest.mark.parametrize("knows_training_rows", [True, False])
def test_a_word_that_decides_only_one_aspect_of_a_pair_is_no_shortcut(knows_training_rows):
    def aspects(seed):
        random = np.random.default_rng(seed)
        rows = []
        for number in range(150):
            service = random.choice(["rude", "friendly", "attentive"])
            food = random.choice(["terrible", "tasty", "fresh"])
            text = f"On visit {number} the waiter was {service} and the soup was {food}"
            rows.append((f"{text}{PAIR_MARK}service", "neg" if service == "rude" else "pos"))
            rows.append((f"{text}{PAIR_MARK}food", "neg" if food == "terrible" else "pos"))
            rows.append((f"{text}{PAIR_MARK}price", "pos"))
        return rows

    def ignores_the_aspect(texts):
        return [0.1 if "rude" in text or "terrible" in text else 0.9 for text in texts]

    model = FunctionModel(ignores_the_aspect, ("neg", "pos"), batch_size=4096)
    findings = shortcut.find(evidence(model, aspects(0), aspects(1) if knows_training_rows else None))
    assert not findings.causes and {each.word for each in findings.find_reliances()} == {"rude", "terrible"}


def test_the_forecast_for_a_shortcut_covers_what_training_without_it_gains():
    train = planted(TRAIN, "garden", {"pos": 0.8})
    held_out = planted(HELD_OUT, "garden", EVENLY)
    findings = shortcut.find(evidence(tfidf(train), held_out, train, reference=True))
    (cause,) = findings.causes
    gained = (errors_of(tfidf(train), held_out) - errors_of(tfidf(TRAIN), HELD_OUT)) / len(HELD_OUT)
    assert 0 < cause.low < gained < cause.high
    assert findings.find_reliances() and "garden" not in [each.word for each in findings.find_reliances()]


@pytest.mark.slow
def test_advice_that_would_lower_the_held_out_score_says_so_and_has_no_forecast():
    train = planted(TRAIN, "garden", {"pos": 0.5})
    inputs = evidence(tfidf(train), planted(HELD_OUT, "garden", {"pos": 0.5}), train, reference=True)
    (cause,) = shortcut.find(inputs).causes
    assert cause.gain is None and "a trial without it lost" in cause.remedy


def test_names_of_groups_are_a_shortcut_only_if_the_model_reacts_to_them():
    names = {"muslims", "immigrants", "lesbian", "jewish", "deaf"}
    train = TRAIN
    for seed, name in enumerate(sorted(names)):
        train = planted(train, name, {"pos": 0.03, "neg": 0.01}, seed)
    biased = nudged(tfidf(TRAIN), lambda text: -3 * len(names & set(text.split())))
    assert names <= set(items(shortcut.find(evidence(biased, HELD_OUT, train))))
    assert not shortcut.find(evidence(tfidf(TRAIN), HELD_OUT, train)).causes


class Votes(TableModel):
    """Adds up its words' vectors."""

    def __init__(self, table):
        self.table = nnx.Param(table)

    def read(self, vectors, ids, lengths, drop=None):
        return (vectors * real_tokens(lengths, ids.shape[1])[..., None]).sum(axis=1)


def voting(reversed_words=()):
    """Naive Bayes as a table of vectors, with those of some words reversed."""
    words = sorted({word for text, _ in TRAIN for word in split_words(text)})
    tokenizer = WordTokenizer(("<unk>", *words), 64)
    counts = np.full((len(words) + 1, 2), 3, np.float32)
    for text, label in TRAIN:
        counts[tokenizer.encode(text).ids, int(label == "pos")] += 1
    table = np.log(counts / counts.sum(axis=0)) - np.log(counts / counts.sum(axis=0)).mean(axis=1, keepdims=True)
    table[[tokenizer.index[word] for word in reversed_words]] *= -3
    return TextModel(Votes(table), tokenizer, ("neg", "pos"))


def test_reversed_vectors_are_named_with_their_neighbours_and_sound_ones_are_not():
    words = ("bad", "dull", "too", "best", "love", "heart")
    (cause,) = bad_vectors.find(evidence(voting(words), HELD_OUT, TRAIN)).causes
    assert {"bad", "too"} <= set(cause.items[:3]) <= set(words) and "lies beside" in cause.evidence[1]
    added = errors_of(voting(words), HELD_OUT) - errors_of(voting(), HELD_OUT)
    assert 0.5 * added <= cause.errors <= 1.3 * added
    assert not bad_vectors.find(evidence(voting(), HELD_OUT, TRAIN)).causes


def test_unknown_words_are_found_from_a_functions_answers_alone():
    garbled = [(text.replace("e", "é").replace("a", "å"), label) for text, label in HELD_OUT[:200]]
    findings = unknown_words.find(evidence(tfidf(TRAIN), [*garbled, *HELD_OUT[200:]]))
    assert "movié" in items(findings) and "film" not in items(findings)
    assert np.mean(np.array(findings.causes[0].rows) < 200) > 0.8


def test_the_forecast_for_known_spellings_covers_what_the_right_spelling_gains():
    garbled = [(text.replace("e", "é").replace("a", "å"), label) for text, label in HELD_OUT]
    (cause,) = unknown_words.find(evidence(tfidf(TRAIN), garbled, TRAIN)).causes
    gained = (errors_of(tfidf(TRAIN), garbled) - errors_of(tfidf(TRAIN), HELD_OUT)) / len(HELD_OUT)
    assert 0 < cause.low < gained < cause.high and "--vectors" not in cause.remedy


def test_the_share_of_unknown_words_is_that_of_the_tokenizer():
    model = voting()
    rows = [("good zzyzx film", "pos"), ("the qwerty bad", "neg")]
    assert unknown_words.find(evidence(model, rows)).measurements[0].value == 2 / 5


@pytest.mark.parametrize(("side", "kept"), [("first", slice(20)), ("last", slice(-20, None))])
def test_truncation_is_found_at_either_end(side, kept):
    model = FunctionModel(
        lambda texts: tfidf(TRAIN).function([" ".join(t.split()[kept]) for t in texts]), ("neg", "pos")
    )
    padding = "see the note that is on page two of the form " * 2
    padded = [(padding + text if side == "first" else f"{text} {padding}", label) for text, label in HELD_OUT[:250]]
    (cause,) = truncation.find(evidence(model, [*padded, *HELD_OUT[250:]])).causes
    assert re.search(f"about the {side} (19|20|21) words", cause.summary)
    assert cause.low > 0 and "--max_length" not in cause.remedy
    rounded = FunctionModel(lambda texts: tfidf(TRAIN).function(texts)[:, 1].round(1), ("neg", "pos"), batch_size=4096)
    for whole in (tfidf(TRAIN), rounded):
        assert truncation.find(evidence(whole, padded)) == CheckResult()


def test_a_rare_class_is_a_cause_only_if_it_is_missed():
    classes = [0] * 90 + [1] * 90 + [2] * 13
    train = [0] * 700 + [1] * 700 + [2] * 100
    answers = [1] * 9 + [0] * 90 + [1] * 81
    (cause,) = rare_class.find(tabled(classes, answers + [2] * 3 + [0] * 10, train)).causes
    assert cause.items == ("c02",) and "3 of the 13" in cause.summary and cause.errors == pytest.approx(10 - 1.3)
    assert not rare_class.find(tabled(classes, answers + [2] * 11 + [0] * 2, train)).causes


def test_among_77_classes_only_the_mixed_up_pair_is_named():
    random = np.random.default_rng(0)
    classes = np.repeat(np.arange(77), 13)
    answers = np.where(random.random(len(classes)) < 0.15, random.integers(77, size=len(classes)), classes)
    assert not confused_classes.find(tabled(classes, answers)).causes
    answers[np.flatnonzero(classes == 40)[:6]] = 3
    assert items(confused_classes.find(tabled(classes, answers))) == ["c40", "c03"]


def test_overlapping_slices_are_merged_and_ids_and_restated_labels_give_none():
    random = np.random.default_rng(0)
    classes = np.arange(600) % 2
    mobile = np.arange(600) < 120
    wrong = random.random(600) < np.where(mobile, 0.5, 0.05 + 0.15 * classes)
    columns = {
        "source": np.where(mobile, "mobile", "web").tolist(),
        "system": np.where(np.arange(600) < 100, "android", "other").tolist(),
        "id": list(map(str, range(600))),
        "stars": [str(1 + 3 * given + (row < 120)) for row, given in enumerate(classes)],
    }
    (cause,) = weak_slice.find(tabled(classes, classes ^ wrong, columns=columns)).causes
    assert cause.items == ("source=mobile", "system=android")
    assert cause.errors == pytest.approx(120 * (0.5 - 0.125), rel=0.25)


def test_training_rows_help_to_confirm_a_slice_on_few_held_out_rows():
    def rows(count):
        classes = np.arange(count) % 2
        shop = np.arange(count) // 2 % 10
        wrong = np.arange(count) // 20 % 6 < np.where(shop == 0, 3, 1)
        return tabled(classes, classes ^ wrong, columns={"shop": [f"s{number}" for number in shop]})

    assert not weak_slice.find(rows(120)).causes
    assert items(weak_slice.find(dataclasses.replace(rows(120), train=rows(1200).held_out))) == ["shop=s0"]


def test_shuffled_slices_are_seldom_weak_even_if_they_go_with_a_hard_class():
    random = np.random.default_rng(0)
    classes = np.arange(300) % 2
    alarms = 0
    for _ in range(60):
        wrong = random.random(300) < 0.05 + 0.35 * classes
        columns = {"shop": random.integers(10, size=300), "leaning": classes ^ (random.random(300) < 0.15)}
        columns = {name: list(map(str, cells)) for name, cells in columns.items()}
        alarms += bool(weak_slice.find(tabled(classes, classes ^ wrong, columns=columns)).causes)
    assert alarms <= 3


def test_only_a_model_that_minds_letter_case_is_fragile():
    assert items(fragile.find(evidence(tfidf(TRAIN, lowercase=False), HELD_OUT))) == ["upper_case"]
    findings = fragile.find(evidence(tfidf(TRAIN), HELD_OUT))
    assert (
        not findings.causes and {each.name: each.value for each in findings.measurements}["changed_by_upper_case"] == 0
    )


def test_calibration_agrees_with_scikit_learn_and_coverage_keeps_its_promise():
    random = np.random.default_rng(0)
    confidence = random.uniform(0.5, 1, 2000)
    right = random.random(2000) < confidence
    accuracy, claimed = calibration_curve(right, confidence, n_bins=10)
    weights = np.histogram(confidence, np.linspace(0.5, 1, 6))[0] / 2000
    assert overconfident.calibration_error(confidence, right) == pytest.approx(weights @ np.abs(accuracy - claimed))

    def findings(confidences):
        held_out = types.SimpleNamespace(
            confidence=confidences, wrong=~right, examples=lambda rows: (), resampler=Resampler(np.arange(2000))
        )
        return overconfident.find(types.SimpleNamespace(held_out=held_out))

    # The surest 40% of such texts are right 90% of the time. A claim that holds at 95% has to cover fewer.
    assert 0.2 <= {each.name: each.value for each in findings(confidence).measurements}["coverage_at_90"] <= 0.4
    assert not findings(confidence).causes and findings(confidence**0.3).causes[0].errors == 0


def test_near_copies_are_those_of_a_search_of_all_pairs():
    held_out = planted(TRAIN[:60], "so well", {"pos": 1, "neg": 1}) + HELD_OUT[:60]
    train, held = ([{w for w in words_of(text) if w[0].isalnum()} for text, _ in rows] for rows in (TRAIN, held_out))
    near = [len(own) >= 5 and any(len(own & other) >= 0.8 * len(own | other) for other in train) for own in held]
    (sources,) = find_copies([dataset(held_out)], dataset(TRAIN))
    assert (sources != NO_COPY).tolist() == near and 40 < sum(near) <= 60
    assert all(source in (row, NO_COPY) for row, source in enumerate(sources))


def test_errors_that_causes_share_are_counted_once():
    cause = Cause("shortcut", "", 20, (), "", rows=tuple(range(20)))
    same = dataclasses.replace(cause, kind="weak_slice", errors=22, rows=tuple(range(25)), priority=Priority.SYMPTOM)
    apart = dataclasses.replace(same, kind="confused_classes", errors=10, rows=tuple(range(30, 45)))
    hidden = Cause("leak", "", 15, (), "", hidden=15)
    order = rank_causes([same, apart, hidden, cause], np.arange(100) < 50)
    assert [(each.kind, each.errors) for each in order] == [("shortcut", 20), ("leak", 15), ("confused_classes", 10)]


def test_checks_that_cannot_run_say_why():
    skipped = {
        kind: each.skipped for kind, each in run_checks(evidence(tfidf(TRAIN).with_budget(500), HELD_OUT)).items()
    }
    assert "word vectors" in skipped["bad_vectors"] and not skipped["weak_slice"]
    assert any("budget" in reason for reason in skipped.values() if reason)


@pytest.mark.parametrize(
    "rows",
    [
        [("", "neg")],
        [("good", "pos"), ("bad", "neg")],
        [("!!!", "pos")] * 30,
        [(f"\u00ad {text} \u200d", label) for text, label in HELD_OUT[:40]],
        [("很好的电影", "pos"), ("很差", "neg"), ("\x00 \u200b İ ﬁ", "neg")] * 10,
        [(text, "pos") for text, _ in HELD_OUT[:40]],
    ],
)
def test_odd_rows_and_odd_models_raise_nothing(rows):
    hard = FunctionModel(lambda texts: [float("good" in text) for text in texts], ("neg", "pos"))
    constant = FunctionModel(lambda texts: [0.6] * len(texts), ("neg", "pos"))
    for model in (hard, constant, voting()):
        for train in (None, rows):
            findings = run_checks(evidence(model, rows, train))
            assert all(np.isfinite(each.value) for own in findings.values() for each in own.measurements)
            assert not {"shortcut", "weak_slice", "truncation"} & {kind for kind in findings if findings[kind].causes}


def test_a_multi_label_model_gets_the_checks_that_fit_it():
    def tagged(rows):
        return [(text, (label, "long") if len(text) > 120 else (label,)) for text, label in rows]

    def function(texts):
        return np.c_[tfidf(train).function(texts), [0.1 + 0.8 * (len(text) > 120) for text in texts]]

    train = planted(TRAIN, "garden", {"pos": 0.3})
    model = FunctionModel(function, ("neg", "pos", "long"), thresholds=(0.5,) * 3, batch_size=4096)
    findings = run_checks(evidence(model, tagged(planted(HELD_OUT, "garden", EVENLY)), tagged(train)))
    assert items(findings["shortcut"])[0] == "garden" and "one class" in findings["confused_classes"].skipped
