"""A row's location, text and own columns, from the user's file to every output."""

import re

import openpyxl
import pandas as pd
import pytest
from helpers import reviews, run

import trader_jax as tj

MODEL = tj.wrap(lambda texts: [0.97 if "good" in text or "great" in text else 0.03 for text in texts], ["neg", "pos"])
LOCATION = "row,file,line"


def predicted(data, **flags):
    return tj.run("predict", model=MODEL, data=data, **flags).table("predictions")


@pytest.mark.parametrize(
    ("name", "content", "lines", "options"),
    [
        ("a.csv", "text,id\nfirst,1\n,\n,\nsecond,2\n", [2, 5], {}),
        ("a.csv", "text,id\r\n\r\nfirst,1\r\n  \r\nsecond,2\r\n", [3, 5], {}),
        ("a.csv", 'text,id\n"first\n\nmore",1\n,\nsecond,2\n', [2, 4], {}),
        ("a.csv", "My reviews\n\ntext,id\nfirst,1\n,\nsecond,2\n", [4, 6], {"skiprows": 2}),
        ("a.csv", "sep=;\ntext;id\nfirst;1\n;\nsecond;2\n", [2, 4], {"skiprows": 1, "sep": ";"}),
        ("a.csv", "text,id\nfirst,1\ntext,id\nsecond,2\n", [2, 4], {}),
        ("a.csv", "text\nfirst\n\n \nsecond\n", [2, 5], {}),
        ("a.csv", "a fine warm film,1\n,\nso dull a plot,0\n", [1, 3], {"names": ["text", "id"]}),
        ("a.tsv", "text\tid\nfirst\t1\n\t\n\nsecond\t2\n", [2, 5], {"sep": "\t"}),
        ("a.jsonl", '\n{"text": "first"}\n\n{"text": "second"}\n', [2, 4], None),
    ],
)
def test_row_is_as_pandas_counts_and_line_as_a_spreadsheet_shows(tmp_path, name, content, lines, options):
    path = tmp_path / name
    path.write_bytes(content.encode())
    theirs = pd.read_json(path, lines=True) if options is None else pd.read_csv(path, **options)
    ours = predicted(path, keep_columns=LOCATION)
    assert list(theirs.text[ours.row]) == list(ours.text)
    assert (list(ours.line), set(ours.file)) == (lines, {str(path)})


def test_a_workbook_gives_the_sheet_and_ids_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.create_sheet("Empty")
    for row in (["Reviews"], [], ["text", "id"], ["first", 123], [], ["second", 7]):
        book.active.append(row)
    book.active["B4"].number_format = "00000"
    book.save(tmp_path / "a.xlsx")
    ours = predicted(tmp_path / "a.xlsx", keep_columns="id")
    assert list(pd.read_excel(tmp_path / "a.xlsx", header=2).text[ours.row]) == ["first", "second"]
    assert ours[["sheet", "line", "id"]].to_numpy().tolist() == [["Sheet", 4, "00123"], ["Sheet", 6, "7"]]


def test_predictions_have_a_location_where_their_position_does_not_give_it(tmp_path):
    for number in (1, 2):
        (tmp_path / f"test-{number}.csv").write_text(f"text,line\nfilm {number},00{number}\n")
    assert list(predicted(tmp_path / "test-1.csv")) == ["text", "prediction", "p_neg", "p_pos"]
    ours = predicted(tmp_path, keep_columns="all").iloc[1, 4:].to_dict()
    assert ours == {"row": 0, "file": str(tmp_path / "test-2.csv"), "source_line": 2, "line": "002"}


def test_each_text_of_a_class_folder_has_its_file(tmp_path):
    for label in ("neg", "pos"):
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.txt").write_text(f"a {label} film")
    assert list(predicted(tmp_path, keep_columns="file").file) == ["neg/1.txt", "pos/1.txt"]
    found = tj.audit(MODEL, tmp_path).table("subsets")
    assert list(found.source_file) == [str(tmp_path / label / "1.txt") for label in ("neg", "pos")]


OWN = {"row": "007", "data_row": "1.50", "doubt": "NA", "confidence": "", "line": "12", "=sum": "'-1", "words": "True"}


def frame(rows=60):
    given = pd.DataFrame(reviews(rows), columns=["text", "label"])
    return given.assign(second=[f"=part {row}\nend" for row in range(rows)], id=[f"{row:05}" for row in range(rows)])


@pytest.mark.parametrize(("command", "names"), [("check", ["errors", "labels"]), ("audit", ["subsets"])])
def test_every_table_has_the_users_cells_as_typed_also_when_read_back(tmp_path, command, names):
    given = frame().assign(**OWN)
    given.loc[5, "text"] = ""
    given.loc[6, "label"] = ""
    given.loc[7] = ""
    given.to_csv(tmp_path / "a.csv", index=False)
    flags = {"model": MODEL, "data": tmp_path / "a.csv", "pair_column": "second", "workdir": tmp_path / "job"}
    first = tj.run(command, **flags)
    again = tj.run(command, **flags)
    assert again["resumed"]
    for name in names:
        table = first.table(name)
        theirs = given.iloc[table.row]
        assert len(table) > 5 and list(table.source_line) == list(table.row + 2)
        assert (
            table[["text", "text_pair", "id"]].to_numpy().tolist() == theirs[["text", "second", "id"]].values.tolist()
        )
        assert list(table.iloc[0])[-len(OWN) :] == list(OWN.values())
        assert (table.data_row[0], table.data_data_row[0]) == ("1.50", "007")
        pd.testing.assert_frame_equal(again.table(name), table, check_exact=True)
    row = first.table(names[0]).row[0] if command == "check" else first["examples"][0]["row"]
    assert re.search(rf"Row {row}\s+· file \S+a.csv · source_line {row + 2} · id {row:05}", first.report())


def test_a_data_frame_with_numbered_columns_and_an_index(tmp_path):
    given = frame()[["text", "label"]].set_axis([0, 1], axis=1).assign(file="a.py", line="3").sample(50, random_state=0)
    flags = {"text_column": 0, "label_column": 1, "workdir": tmp_path}
    errors = tj.check(MODEL, given, **flags).table("errors")
    assert list(given[0].iloc[errors.row]) == list(given[0].loc[errors["index"].astype(int)]) == list(errors.text)
    assert errors.source_file.isna().all() and set(errors.line) == {"3"}
    pd.testing.assert_frame_equal(tj.check(MODEL, given, **flags).table("errors"), errors)


def test_a_table_without_rows_keeps_its_columns(tmp_path):
    given = {"text": ["good film", "dull film"], "label": ["pos", "neg"], "id": ["a", "b"]}
    for _ in range(2):
        errors = tj.check(MODEL, given, workdir=tmp_path).table("errors")
        findings = "label prediction confidence reason causes reference similar_training_rows similar_training_text"
        assert list(errors) == ["row", "text", *findings.split(), "word_weights", "file", "line", "id"]


@pytest.mark.slow
def test_the_examples_of_a_repair_name_their_rows(trained):
    given = pd.DataFrame(reviews(200, seed=7), columns=["text", "label"]).assign(kind="mine")
    examples = tj.repair(trained, given, method="original", steps=2).table("examples")
    assert len(examples) and list(examples.text) == list(given.text[examples.row])
    assert set(examples.data_kind) == {"mine"}


def test_diverged_texts_name_their_rows(trained):
    given = pd.DataFrame(reviews(120, seed=7), columns=["text", "label"]).assign(words=range(120))
    texts = tj.run("diagnose", model=trained, data=given)["diagnosis"]["diverged_texts"]
    assert texts and all(" ".join(each["words"]) == given.text[each["row"]] for each in texts)
    assert all(each["data_words"] == str(each["row"]) for each in texts)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "label,text\nbug,    return x\nok,  pass\nok, one\n", ["    return x", "  pass", " one"]),
        ("a.csv", 'label,text\nbug,"    f(a, ""b"")"\nok,  pass\n', ['    f(a, "b")', "  pass"]),
        ("a.csv", "text,label\n    return x,bug\npass,ok\n", ["    return x", "pass"]),
        ("a.csv", "label, text\nbug, it fails\nok, it works\n", ["it fails", "it works"]),
        ("a.csv", 'label,text\nbug, "it fails, often"\nok, it works\n', ["it fails, often", "it works"]),
        ("a.tsv", 'text\tlabel\n"great"\tpos\nso dull\tneg\n', ['"great"', "so dull"]),
        ("a.tsv", 'text\tlabel\n"well, yes"\tpos\noh, no\tneg\n', ['"well, yes"', "oh, no"]),
        ("a.tsv", 'text\n"great"\nso dull\n', ['"great"', "so dull"]),
        ("a.tsv", 'text\tlabel\n"well, yes"\tpos\nso dull\tneg\n', ["well, yes", "so dull"]),
        ("a.tsv", '"text"\t"label"\n"great"\t1\n"so dull"\t0\n', ["great", "so dull"]),
        ("a.tsv", 'text\tlabel\n"""great"""\tpos\nso dull\tneg\n', ['"great"', "so dull"]),
        ("a.csv", "text,label\n'@ann said',pos\nso dull,neg\n", ["'@ann said'", "so dull"]),
    ],
)
def test_a_text_is_read_as_its_writer_meant_it(tmp_path, name, content, texts):
    (tmp_path / name).write_text(content)
    assert list(predicted(tmp_path / name).text) == texts


def test_leading_spaces_and_zeros_are_hashed_as_in_stored_work_folders(tmp_path):
    (tmp_path / "a.csv").write_text('text,label\n a good film,01\n" so, so dull",02\n')
    as_stored = {"text": ["a good film", " so, so dull"], "label": ["1", "2"]}
    model = tj.wrap(lambda texts: [0.9] * len(texts), ["1", "2"])
    first, second = (tj.audit(model, data) for data in (tmp_path / "a.csv", as_stored))
    assert first["run"]["inputs"]["data"] == second["run"]["inputs"]["data"]
    assert list(first.table("subsets").text) == [" a good film", " so, so dull"]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.jsonl", "a.parquet"])
def test_our_own_output_reads_back_unchanged(tmp_path, name):
    texts = ["=1+1", "'=1+1", "- a list", "  @ann", "'tis so", '"great"', "    return x", "a\tb\nc", "-5"]
    predicted({"text": texts, "=id": texts}, out=tmp_path / name, keep_columns="all")
    again = predicted(tmp_path / name, keep_columns="=id")
    assert list(again.text) == list(again["=id"]) == texts


@pytest.mark.parametrize(
    "cells",
    [
        pd.date_range("2024-01-01", periods=9),
        [f"Mon Apr 0{day} 22:19:45 PDT 2009" for day in range(1, 10)],
        [f"{day} January 2024" for day in range(1, 10)],
        [f"ORD-100{row}" for row in range(9)],
        [f"https://example.com/{letter}" for letter in "abcdefghi"],
        [row * 1.5 for row in range(9)],
    ],
)
def test_dates_ids_and_numbers_are_texts_only_when_named(cells):
    given = pd.DataFrame({"created": cells, "label": [*"aab"] * 3})
    for flags in ({}, {"label_column": "label"}):
        with pytest.raises(tj.UserError, match=r"looks like the text.*--text_column"):
            tj.run("inspect", data=given, **flags)
    assert tj.run("inspect", data=given, text_column="created")["rows"] == 9


def test_no_control_character_reaches_the_terminal_or_the_page(tmp_path, trained, capsys):
    escape = "\x1b]0;x\x07\x9b2J"
    given = frame().assign(**{f"source{escape}": lambda rows: rows.label + escape})
    path = tmp_path / f"a{escape}.csv"
    path.write_text(f"Title{escape}\n\n" + given.assign(text=given.text + escape).to_csv(index=False))
    result = tj.check(MODEL, path)
    with pytest.raises(tj.UserError) as refusal:
        tj.check(MODEL, path, text_column="missing")
    run("predict", model=trained, data=path, out=tmp_path / f"b{escape}.csv")
    with pytest.raises(SystemExit):
        run("inspect", data=path, label_column="missing")
    for shown in (str(result), result.report(), str(refusal.value), *capsys.readouterr()):
        assert "\\x1b]0;x" in shown and not re.search("[\x1b\x07\x9b]", shown)
    assert escape in result.table("errors").text[0]
