"""What a table's cells mean: classes, several labels, numbers, and annotation tools' exports."""

import numpy as np
import pandas as pd
import pytest
from test_tables import PLAIN, notes, pairs, read, source, texts, written

import trader_jax as tj
from trader_jax import UserError
from trader_jax.data.labelling import conflicting_rows, labelled_dataset, unlabelled_dataset


def table(labels, **others):
    return {"text": [f"text {row}" for row in range(len(labels))], "label": labels, **others}


@pytest.mark.parametrize(
    ("labels", "counts"),
    [
        (["-1", "0", "1", "-1"], {"-1": 2, "0": 1, "1": 1}),
        (["Positive", "positive ", "POSITIVE", "Bad"], {"Bad": 1, "positive": 3}),
        (["1", "1.0", "+1", "10", "2"], {"1": 3, "2": 1, "10": 1}),
        (["neg", "neg", "neg.", "ｎｅｇ", "pos", "."], {".": 1, "neg": 4, "pos": 1}),
        (["[bug]", "(none)", "#N/A", "Sci/Tech"], {"(none)": 1, "[bug]": 1, "Sci/Tech": 1}),
        ([["pos"], ["neg"], [], "pos"], {"neg": 1, "pos": 2}),
        ([[0, 1, 0], [1, 0, 0], [0, 1, 0]], {"0": 1, "1": 2, "2": 0}),
        ([{"name": "pos", "id": 1}, {"name": "neg", "id": 0}], {"neg": 1, "pos": 1}),
        ([0.5, 1, 1.5, 4.5, 1], {"0.5": 1, "1": 2, "1.5": 1, "4.5": 1}),
    ],
)
def test_cells_that_each_name_one_class(labels, counts):
    data = read(table(labels))
    assert list(data.class_counts().items()) == list(counts.items()) and not data.multi_label


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ([["b", "a"], ["B "], [], ["b"]], {}),
        ([np.array(["b", "a"]), ("b",), set(), "b"], {}),
        (["['b', 'a']", "['b']", "[]", '["b"]'], {}),
        (["['b' 'a']", "['b']", "[]", "['b']"], {}),
        ([{"choices": ["b", "a"]}, "b", {"choices": []}, "b"], {}),
        ([{"a": 1.0, "b": 1.0}, {"a": 0.0, "b": 1.0}, {"a": 0, "b": 0}, {"a": False, "b": True}], {}),
        (["b|a", "b", "", " b |"], {"label_separator": "|"}),
    ],
)
def test_cells_that_name_several_classes(labels, flags):
    data = read(table(labels), **flags)
    assert (list(data.labels), data.classes) == ([("a", "b"), ("b",), (), ("b",)], ("a", "b")) and data.multi_label


def test_multi_hot_lists_and_columns(tmp_path):
    frame = pd.DataFrame(table([np.array(row) for row in ([1, 0, 1], [0, 0, 0], [0, 1, 0])] + [None]))
    for data in (frame, written(tmp_path, "a.csv", frame.to_csv()), written(tmp_path, "a.parquet", frame.to_parquet())):
        assert list(read(data).labels) == [("0", "2"), (), ("1",)] and read(data).reading.empty_labels == 1
    assert list(read(table([[2, 10], [1], [0, 1]])).labels) == [("2", "10"), ("1",), ("0", "1")]
    data = read({"text": ["a", "b", "c"], "rude": [1, 0, 0], "long": [1, 1, 0]}, label_column="rude,long")
    assert (list(data.labels), data.classes) == ([("rude", "long"), ("long",), ()], ("rude", "long"))


def test_cells_with_a_separator_name_the_flag():
    for labels in (["ui|bug", "ui"], ["ui, bug", "ui", "bug"], ["ui;bug", "bug", "ui"]):
        with pytest.raises(UserError, match="--label_separator"):
            read(table(labels))
        assert len(read(table(labels), label_separator="none").classes) == len(labels)
    assert "--label_separator='|'" in notes(table(["pay|late", "pay|refund"]))
    assert "--label_separator='/'" in notes(table(["ui/bug", "ui", "bug"]))
    assert not notes(table(["Food, Drink", "Travel", "very good", "good", "very bad"]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[[0, 4, "PER"]], []], "Spans"),
        ([[{"start": 0, "end": 4, "label": "PER"}], []], "Spans"),
        ([["O", "PER", "O"], ["O", "O"]], "tags of words"),
        ([[0.2, 0.8], [0.6, 0.4]], "scores"),
        ([{"mood": "pos", "topic": "food"}] * 2, "--label_column=label.FIELD"),
        (list(np.random.default_rng(0).random(30)), "continuous.*--system=regressor"),
    ],
)
def test_labels_that_are_no_classes_are_refused_by_name(labels, message):
    with pytest.raises(UserError, match=message):
        read(table(labels))
    assert len(texts(table(labels))) == len(labels)


def test_a_regressor_has_numbers_and_no_classes():
    data = labelled_dataset(*source(table(["0.25", "3,5", "NA", "1e-3", "2.0"])), numbers=True)
    assert ([*map(float, data.labels)], data.classes, data.reading.empty_labels) == ([0.25, 3.5, 0.001, 2], (), 1)
    for label in ("high", "1,234", "inf"):
        with pytest.raises(UserError, match=f"has '{label}'"):
            labelled_dataset(*source(table(["1", label])), numbers=True)


def test_texts_inside_objects_and_lists(tmp_path):
    nested = [{"id": 1, "data": {"text": text, "meta": {"by": text[4]}}, "label": label} for text, label in PLAIN]
    assert pairs(nested) == pairs(nested, text_column="data.text", group_column="data.meta.by") == PLAIN
    assert pairs([{"row": {"review": text, "sentiment": label}} for text, label in PLAIN]) == PLAIN
    tokens = pd.DataFrame([{"tokens": text.split(), "label": label} for text, label in PLAIN])
    assert pairs(tokens) == pairs(written(tmp_path, "a.csv", tokens.to_csv())) == PLAIN
    both = [{"text": {"en": text, "fr": text[::-1]}, "label": label} for text, label in PLAIN]
    with pytest.raises(UserError, match=r"'text.en', 'text.fr'.*--text_column"):
        read(both)
    for value in ([101, 7, 102], [{"role": "user", "content": "hello"}]):
        with pytest.raises(UserError, match="lists that are not words"):
            read([{"text": value, "label": label} for _, label in PLAIN])


def test_exports_of_annotation_tools():
    def annotation(label, **more):
        return {"result": [{"from_name": "mood", "type": "choices", "value": {"choices": [label]}}], **more}

    tasks = [
        {"id": row, "data": {"text": text}, "annotations": [annotation(label)], "total_annotations": 1 + row % 2}
        for row, (text, label) in enumerate(PLAIN)
    ]
    tasks[0]["annotations"] += [annotation("pos"), annotation("neg", was_cancelled=True)]
    tasks[1]["annotations"] += [annotation("pos")]
    tasks[2]["annotations"] = []
    assert pairs(tasks) == pairs(tasks, label_column="annotations.mood") == [PLAIN[0], *PLAIN[3:]]
    assert read(tasks, test_data=tasks).split_sizes() == {"all": 8, "test": 8} and "disagree" in notes(tasks)

    doccano = [{"id": 1, "text": text, "label": [label], "Comments": []} for text, label in PLAIN]
    spacy = [{"text": text, "cats": {"pos": label == "pos", "neg": label == "neg"}} for text, label in PLAIN]
    skipped = {"text": "skipped", "label": "pos", "accept": ["pos"], "answer": "reject"}
    choices = [{"text": text, "accept": [label], "answer": "accept"} for text, label in PLAIN]
    checked = [{"text": text, "label": label, "answer": "accept"} for text, label in PLAIN]
    skipped_binary = {"text": "skipped", "label": "pos", "answer": "reject"}
    assert pairs(doccano) == pairs(spacy) == pairs([*choices, skipped]) == pairs([*checked, skipped_binary]) == PLAIN
    binary = [{"text": answer, "label": "RUDE", "answer": answer} for answer in ("accept", "reject", "ignore")]
    assert read(binary).class_counts() == {"accept": 1, "reject": 1}


def inspected(labels, column="label", **others):
    data = {"text": [f"note number {row}" for row in range(len(labels))], column: labels, **others}
    return tj.run("inspect", data=data)


@pytest.mark.parametrize("codes", [("041", "41"), ("250", "250.00"), ("007", "07"), ("250", "250.0", "041")])
def test_codes_that_differ_only_in_zeros_are_refused_by_name(codes):
    for labels in (list(codes), [[code, "other"] for code in codes]):
        with pytest.raises(UserError, match="may be different codes") as refusal:
            inspected(labels)
        assert all(repr(code) in str(refusal.value) for code in codes[:2])


def test_codes_keep_their_zeros_and_a_number_format_does_not():
    assert list(inspected(["041", "250.00", "250.01", "7.0"])["classes"]) == ["7", "041", "250.00", "250.01"]
    assert list(inspected(["0.00", "1.00"])["classes"]) == ["0", "1"]


def test_every_merge_of_spellings_is_reported():
    found = inspected(["Pos", "pos", "pos", "1", "1.0", "neg"])
    assert found["classes"] == {"1": 2, "neg": 1, "pos": 3}
    assert "'1', '1.0' as '1'; 'Pos', 'pos' as 'pos'." in found["notes"][0]


ANSWERS = [["a", "a"], ["a", "b"], ["b"], ["b", "a"], []]
STATUSES = [["submitted"] * 2, ["submitted"] * 2, ["submitted"], ["submitted", "discarded"], []]
RESPONSES = [
    [{"user_id": user, "value": value, "status": status} for user, (value, status) in enumerate(zip(*row, strict=True))]
    for row in zip(ANSWERS, STATUSES, strict=True)
]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("mood.responses", ANSWERS),
        ("mood.responses", [[[answer] for answer in answers] for answers in ANSWERS]),
        ("label", RESPONSES),
        ("label", [pd.DataFrame(row, columns=["user_id", "value", "status"]).to_dict("list") for row in RESPONSES]),
    ],
)
def test_annotators_who_disagree_give_no_label(column, cells):
    found = inspected(cells, column, **{"mood.responses.status": STATUSES})
    assert (found["rows"], found["classes"]) == (3, {"a": 1, "b": 2})
    assert "disagree" in " ".join(found["notes"])


def test_the_classes_of_a_taxonomy_are_its_leaves():
    paths = [[["pay", "refund"]], [["pay"], ["pay", "other"]], [["post", "other"]], [["spam"]]]
    results = [[{"result": [{"from_name": "topic", "value": {"taxonomy": each}}]}] for each in paths]
    expected = {"pay > other": 1, "post > other": 1, "refund": 1, "spam": 1}
    assert inspected(results, "annotations")["classes"] == expected
    assert inspected([[{"taxonomy": each}] for each in paths])["classes"] == expected


def test_rows_keep_their_numbers_columns_and_groups():
    given = table(["a", "", "b", "a", "b"], author=["Ann", "Bo", "", "ann", "Cy"])
    given["text"][4] = " "
    data = read(given, group_column="author")
    assert (list(data.row_ids), list(data.columns["author"])) == ([0, 2, 3], ["Ann", "", "ann"])
    assert data.links[0, 0] == data.links[2, 0] != data.links[1, 0] == 0
    assert "1 with an empty text, 1 with an empty label" in data.reading.notes[0]
    every = unlabelled_dataset(*source(given))
    assert (list(every.labels), list(every.columns)) == (given["label"], ["label", "author"])
    with pytest.raises(UserError, match="no column 'writer' for --group_column"):
        read(given, group_column="writer")


def test_a_test_split_of_minus_ones_is_unlabelled_unless_training_has_them():
    assert read(table([0, 1]), test_data=table([-1, -1])).split_sizes() == {"all": 2}
    assert read(table([-1, 1]), test_data=table([-1, -1])).split_sizes() == {"all": 2, "test": 2}
    assert read(table([0, 1]), test_data=["no label"]).split_sizes() == {"all": 2}


def test_conflicts_are_the_texts_under_several_labels():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"text": random.integers(150, size=300), "label": random.choice([*"aaaabc"], 300)})
    expected = frame.groupby("text").label.transform("nunique") > 1
    assert list(conflicting_rows(read(frame))) == list(expected)
    assert f"{frame.text[expected].nunique()} texts stand under more than one label, in {expected.sum()}" in notes(
        frame
    )


def test_go_emotions_has_several_labels_a_row(real_data):
    data = read(real_data / "go_emotions")
    several = sum(len(label) > 1 for label in data.take(data.splits == "train").labels)
    assert (data.multi_label, len(data.classes), several) == (True, 28, 1661)
