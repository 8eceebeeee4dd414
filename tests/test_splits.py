from collections import Counter

import numpy as np
import pytest
from helpers import reviews, run, write_csv

from trader_jax import UserError, load_model
from trader_jax.commands.inputs import Inputs
from trader_jax.commands.inspect import shared_texts
from trader_jax.config import InspectConfig
from trader_jax.data.splits import Splitter
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint, split_words

ROWS = reviews(300)


def dataset(rows, validation=None, test=None, header=("text", "label"), **flags):
    given = {"data": rows, "validation_data": validation, "test_data": test}
    objects = {flag: dict(zip(header, zip(*own, strict=True), strict=True)) for flag, own in given.items() if own}
    return Inputs(InspectConfig(**flags, **objects)).task_and_data()[1]


def parts_of(splits):
    return splits.train, splits.validation, splits.test


@pytest.mark.parametrize("seed", range(8))
def test_automatic_splits_are_stratified_and_keep_copies_together(seed):
    rare = [(f"rare text {number}", "rare") for number in range(3)]
    rows = ROWS + rare + [(f" {text.upper()} ", label) for text, label in ROWS[:60]]
    parts = parts_of(Splitter(seed).split(dataset(rows)))
    assert sorted(np.concatenate([part.row_ids for part in parts])) == list(range(len(rows)))
    assert sum(len(set(part.fingerprints)) for part in parts) == len({fingerprint(text) for text, _ in rows})
    totals = Counter(label for _, label in rows)
    for part, share in zip(parts, [0.8, 0.1, 0.1], strict=True):
        counts = part.class_counts()
        assert counts["rare"] == 1 and all(abs(counts[name] - share * totals[name]) <= 3 for name in ("pos", "neg"))


def test_phrases_stay_with_their_sentence():
    sentences = [[f"w{number}x{place}" for place in range(6)] for number in range(100)]
    rows = [(" ".join(words[cut:]), str(n % 2)) for n, words in enumerate(sentences) for cut in (0, 2, 5)]
    train, validation, test = parts_of(Splitter().split(dataset(rows)))
    assert not any(text in other for text in (*validation.texts, *test.texts) for other in train.texts)


def test_a_test_premise_is_never_trained_on(tmp_path):
    rows = [
        (premise, f"claim {n} {kind}", kind) for n, (premise, _) in enumerate(ROWS[:130]) for kind in ("a", "b", "c")
    ]
    data = write_csv(tmp_path / "pairs.csv", rows, header=("text", "hypothesis", "label"))
    run("train", data=data, pair_column="hypothesis", workdir=tmp_path / "work", hidden=8, steps=1)
    record = load_model(tmp_path / "work").record
    trained, tested = (
        {premise for premise, claim, _ in rows if fingerprint(premise + PAIR_MARK + claim) in keys}
        for keys in (record.trained, record.test)
    )
    assert len(tested) >= 10 and trained.isdisjoint(tested)


def test_a_side_that_is_a_template_does_not_tie_all_pairs_together():
    rows = [(text, f"this is about {topic}", topic) for text, _ in ROWS[:100] for topic in ("sport", "money")]
    parts = parts_of(Splitter().split(dataset(rows, header=("text", "claim", "label"), pair_column="claim")))
    assert [len(part) for part in parts] == [160, 20, 20]
    assert sum(len({text.split(PAIR_MARK)[0] for text in part.texts}) for part in parts) == 100


@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_in_one_split(seed):
    authors = np.random.default_rng(seed).integers(60, size=len(ROWS))
    rows = [(*row, f"author {author}") for row, author in zip(ROWS, authors, strict=True)]
    parts = parts_of(Splitter(seed).split(dataset(rows, header=("text", "label", "by"), group_column="by")))
    assert sum(len(set(part.columns["by"])) for part in parts) == len(set(authors))
    assert sum(map(len, parts)) == len(rows) and min(map(len, parts)) > 15


def test_a_text_in_two_given_splits_is_reported_and_not_scored():
    data = dataset(ROWS[:200], test=ROWS[195:])
    splits = Splitter().split(data)
    assert shared_texts(data) == {"train/test": 5} and len(splits.test) == 100 and "5 test rows" in splits.notes[0]
    assert len(Splitter(allow_seen=True).split(data).test) == 105
    protected = Splitter(protect_test=True).split(data)
    assert (len(protected.test), len(protected.train) + len(protected.validation)) == (105, 195)


def test_an_unlabelled_test_split_gives_way_to_the_validation_split(tmp_path):
    write_csv(tmp_path / "train.csv", ROWS[:200])
    write_csv(tmp_path / "dev.csv", ROWS[200:250])
    write_csv(tmp_path / "test.csv", [(text, "-1") for text, _ in ROWS[250:]])
    splits = Splitter().split(Inputs(InspectConfig(data=str(tmp_path))).task_and_data()[1])
    assert list(splits.test.texts) == [text for text, _ in ROWS[200:250]]
    assert any("unlabelled" in note and "validation split" in note for note in splits.notes)


def test_a_models_splits_survive_another_seed_and_row_order():
    first = Splitter().split(dataset(ROWS))
    record = first.record()
    shuffled = dataset(ROWS[::-1])
    splitter = Splitter(5)
    again = splitter.split(shuffled, record)
    assert [set(part.texts) for part in parts_of(again)] == [set(part.texts) for part in parts_of(first)]
    assert set(splitter.held_out(shuffled, record, "validation")[0].texts) == set(first.validation.texts)
    refitted = first.record(used_validation=True)
    assert set(splitter.held_out(shuffled, refitted, "validation")[0].texts) == set(first.test.texts)
    assert set(splitter.outside_test(shuffled, record).texts) == {*first.train.texts, *first.validation.texts}
    with pytest.raises(UserError, match="--allow_seen"):
        splitter.held_out(first.train, record, "test")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"rows": [(text, "pos") for text, _ in ROWS]}, "Every row has the class 'pos'"),
        ({"rows": [*ROWS, ("so so", "meh"), ("SO SO", "meh"), ("fair", "meh")]}, "Too small to split: class 'meh'"),
        ({"rows": ROWS, "test": [("so so", "meh")]}, "label 'meh', which no training row has"),
    ],
)
def test_unusable_classes_are_named(parts, message):
    with pytest.raises(UserError, match=message):
        Splitter().split(dataset(**parts))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("I DON’T like it's<br />3.5 stars...", "i do n't like it 's 3.5 stars ..."),
        ("cafe\u0301\u00a0FILE_NAME!", "café file_name !"),
        ("很好 नमस्ते", "很 好 नमस्ते"),
    ],
)
def test_words(text, words):
    assert split_words(text) == words.split()


@pytest.mark.slow
def test_sst2_tuning_rows_mostly_lie_outside_training_rows(real_data):
    splits = Splitter().split(Inputs(InspectConfig(data=str(real_data / "glue_sst2"))).task_and_data()[1])
    training = "\n".join(f" {text} " for text in splits.train.texts)
    longer = [text for text in splits.validation.texts if len(text.split()) >= 5][::10]
    assert len(splits.test) == 872 and np.mean([f" {text}" in training for text in longer]) < 0.05
