"""Files and objects as tables: formats, headers, and sources with several parts."""

import gzip
import json
import random
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from trader_jax import UserError
from trader_jax.config import InspectConfig
from trader_jax.data.labelling import labelled_dataset, unlabelled_dataset
from trader_jax.data.readers import table_builder
from trader_jax.data.readers.formats import read_table
from trader_jax.data.readers.sources import read_data

ROWS = [
    ("a fine, warm film", "pos"),
    ('she said "never again"; so did I', "neg"),
    ("null", "pos"),
    ("NA", "neg"),
    ("None", "pos"),
    ("123", "neg"),
    ("two\nlines of café talk", "pos"),
    ("dull from start to end", "neg"),
]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")
PLAIN = [(f"the {thing} was {word}", label) for thing in ("soup", "room", "film", "desk", "phone")
         for word, label in (("fine", "pos"), ("dull", "neg"))]  # fmt: skip


def source(data, validation_data=None, test_data=None, **flags):
    options = InspectConfig(**flags)
    expected = [options.text_column, options.label_column]
    return read_data(data, validation_data, test_data, options, filter(None, expected)), options


def read(data, **flags):
    return labelled_dataset(*source(data, **flags))


def pairs(data, **flags):
    dataset = read(data, **flags)
    return list(zip(dataset.texts, dataset.labels, strict=True))


def texts(data, **flags):
    return list(unlabelled_dataset(*source(data, **flags)).texts)


def notes(data, **flags):
    return " ".join(read(data, **flags).reading.notes)


def written(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def lines(pattern, rows=PLAIN):
    return "".join(pattern.format(*row) + "\n" for row in rows)


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


VARIANTS = {
    "clean.csv": CSV,
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "declared.csv": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": FRAME.to_csv(index=False, lineterminator="\r\n"),
    "empty_rows.csv": "\n" + CSV.replace("neg\n", "neg\n\n,\n"),
    "title.csv": "My reviews, 2024\n\n" + CSV,
    "padded_title.csv": "Reviews,\n,\n" + CSV,
    "header_case.csv": CSV.replace("text,label", " TEXT,Label "),
    "pandas_index.csv": FRAME.to_csv(),
    "pandas_numbers.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "trailing_separator.csv": FRAME.assign(**{"": ""}).to_csv(index=False),
    "repeated_header.csv": CSV.replace("null,", "\ufefftext,label\nnull,"),
    "no_header.csv": FRAME.to_csv(index=False, header=False),
    "other_names.csv": CSV.replace("text,label", "Avis,Note"),
    "wide_title.csv": "Exported,2024-05-01\n" + CSV.replace("text,label", "Avis,Note"),
    "survey.csv": CSV.replace("text,label", "What did you think of the film as a whole?,Sentiment"),
    "spaced.csv": "label, text\n"
    + "".join(f'{label}, "{text.replace(chr(34), 2 * chr(34))}"\n' for text, label in ROWS),
    "quoted.tsv": FRAME.to_csv(index=False, sep="\t"),
    "tabs.txt": FRAME.to_csv(index=False, sep="\t"),
    "commas.txt": CSV,
    "UPPER.CSV.GZ": gzip.compress(CSV.encode()),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\n"),
    **{
        f"{orient}.json": FRAME.to_json(orient=orient, indent=2)
        for orient in ("records", "columns", "index", "split", "table", "values")
    },
    "by_id.json": json.dumps({f"r{row}": record for row, record in enumerate(FRAME.to_dict("records"))}),
    "table.parquet": FRAME.to_parquet(),
    "table.parquet.gz": gzip.compress(FRAME.to_parquet()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_ordinary_variants_read_like_the_clean_file(tmp_path, name):
    path = written(tmp_path, name, VARIANTS[name])
    assert pairs(path) == ROWS
    assert texts(path) == [text for text, _ in ROWS]


PIECES = [
    "fine",
    "NA",
    "null",
    "007",
    "1.0",
    "é",
    "日本",
    "😀",
    " ",
    " ",
    ",",
    ";",
    "|",
    "\t",
    "\n",
    '"',
    '""',
    "'",
    "\\",
]
PIECES += ["\u2028", "#", "-", "text", "[1]", "{}"]
WRITERS = {
    "d.csv": lambda frame, path: frame.to_csv(path, index=False),
    "semicolons.csv.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";", lineterminator="\r\n"),
    "all_quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=1),
    "d.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "d.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, force_ascii=False),
    "d.json": lambda frame, path: frame.to_json(path),
    "d.parquet": lambda frame, path: frame.to_parquet(path),
    "d.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_a_table_written_by_pandas_reads_back_cell_for_cell(tmp_path, monkeypatch, name, on_disk):
    monkeypatch.setattr(table_builder, "BATCH_ROWS", 7)
    monkeypatch.setattr(table_builder, "BYTES_IN_MEMORY", 1 if on_disk else 1 << 30)
    for seed in range(10 if name == "d.xlsx" else 60):
        draw = random.Random(seed)
        pieces = draw.sample(PIECES, draw.randint(3, len(PIECES)))
        rows = draw.randint(1, 30)
        names = draw.sample(["text", "label", *["id", "my note"][: draw.randint(0, 2)]], 2)
        names = draw.sample(sorted({*names, "text", "label"}), len({*names, "text", "label"}))
        columns = {name: ["".join(draw.choices(pieces, k=draw.randint(0, 8))) for _ in range(rows)] for name in names}
        columns["label"] = draw.choices(["pos", "NA", "1.50", "-1"], k=rows)
        WRITERS[name](pd.DataFrame(columns), tmp_path / name)
        table = read_table(tmp_path / name)
        assert {column: list(cells) for column, cells in table.columns.items()} == columns, seed
        assert isinstance(table.columns["text"], list) != on_disk


def test_a_txt_gives_every_line_whole(tmp_path):
    starts = ["Well, ", "Sadly, ", "", "", '"', "At 1,200 ", "Note; ", "Top | ", "  "]
    ends = ["", "", ", really", ", honestly", '"', ".", "; sorry", ", a, b"]
    middles = [text for text, _ in PLAIN] + ["Question", "Review", "Great app", "label", ""]
    for seed in range(800):
        draw = random.Random(seed)
        choices = [draw.sample(part, draw.randint(1, len(part))) for part in (starts, middles, ends)]
        given = ["".join(map(draw.choice, choices)) for _ in range(draw.randint(0, 30))] + ["the end"] * (seed % 2)
        given = [*given[:-1], given[-1] or "x"] if given else ["one"]
        assert texts(written(tmp_path, "a.txt", draw.choice(["\n", "\r\n"]).join(given) + "\n")) == given, seed


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", lines("{}\t{}")),
        ("a.txt", lines("{};{}")),
        ("a.txt", lines("{1}, {0}")),
        ("a.txt", lines("{} | {}")),
        ("a.txt", lines("__label__{1} {0}")),
        ("a.txt", lines("{0} __label__{1}")),
        ("a.csv", lines("{}, {}")),
        ("a.csv", "Issue title,Kind\n" + lines("{},{}")),
    ],
)
def test_labels_are_found_without_a_usual_header(tmp_path, name, content):
    assert [(text.strip(), label) for text, label in pairs(written(tmp_path, name, content))] == PLAIN


def test_fasttext_lines_may_have_several_labels_and_any_name(tmp_path):
    path = written(tmp_path, "cooking.train", "__label__soup __label__salt Too salty, why?\n__label__bread No crust\n")
    assert pairs(path, data_format="fasttext") == [("Too salty, why?", ("salt", "soup")), ("No crust", ("bread",))]


def test_without_a_header_commas_stay_in_the_text_or_are_named(tmp_path):
    assert pairs(written(tmp_path, "a.csv", lines("{}, really;{}"))) == [(f"{text}, really", y) for text, y in PLAIN]
    assert len(texts(written(tmp_path, "gap.csv", "no label yet,\n" + lines("{},{}")))) == 11
    scores = written(tmp_path, "b.csv", lines("{};{}", [(text, f"{row},5") for row, (text, _) in enumerate(PLAIN)]))
    assert list(labelled_dataset(*source(scores), numbers=True).labels) == [f"{row}.5" for row in range(10)]
    for content in (lines("{}, really,{}"), "fine, warm,pos\n" + lines("{},{}"), lines("{},{}") + "fine, warm,pos\n"):
        with pytest.raises(UserError, match="has to stand in quotes"):
            read(written(tmp_path, "c.csv", content))


@pytest.mark.parametrize("header", ["Issue title,Kind\n", ""])
def test_a_label_that_is_a_usual_column_name_makes_no_header(tmp_path, header):
    rows = [(text, ("question", "bug")[row % 2]) for row, (text, _) in enumerate(PLAIN)]
    assert pairs(written(tmp_path, "a.csv", header + lines("{},{}", rows))) == rows
    once = [("it fails", "question"), *PLAIN]
    assert pairs(written(tmp_path, "b.csv", "Issue title,Kind\n" + lines("{},{}", once))) == once


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            'text\nslow, dull, long\n""\n"two\nlines"\nwell, fine\n',
            ["slow, dull, long", "", "two\nlines", "well, fine"],
        ),
        ("text\n" + lines("Well, {}"), [f"Well, {text}" for text, _ in PLAIN]),
        ("Sadly, it died\nIt is great\nWell, it works\n", ["Sadly, it died", "It is great", "Well, it works"]),
        ("Great app\nCrashes on start\nQuestion\n", ["Great app", "Crashes on start", "Question"]),
        ('Feedback\n"Up is fine\nso is "Heat\n', ['"Up is fine', 'so is "Heat']),
    ],
)
def test_a_single_column_keeps_its_commas_and_rows(tmp_path, content, expected):
    assert texts(written(tmp_path, "a.csv", content)) == expected


def test_a_lone_quote_in_a_tsv_merges_no_rows(tmp_path):
    rows = [('"great start', "pos"), ("so dull", "neg"), ('bad end"', "neg"), ('"Up" is fine', "pos")]
    assert pairs(written(tmp_path, "a.tsv", "text\tlabel\n" + lines("{}\t{}", rows))) == rows


def test_flags_settle_what_cannot_be_told(tmp_path):
    content = FRAME.assign(other="x").to_csv(index=False, header=["A", "B", "label"]).encode("cp1252")
    assert pairs(written(tmp_path, "a.csv", content), encoding="cp1252", text_column="a", label_column="b") == ROWS
    assert pairs(written(tmp_path, "b.csv", CSV.encode("utf-16")), encoding="utf-16") == ROWS
    assert pairs(written(tmp_path, "c.data", lines("{}~{}")), data_format="csv", column_separator="~") == PLAIN
    path = written(tmp_path, "d.csv", "Superb,best\n" + lines("{},{}"))
    assert pairs(path) == PLAIN and "--header_row=0" in notes(path)
    assert pairs(path, header_row=0) == [("Superb", "best"), *PLAIN]
    assert pairs(path, header_row=2, text_column=PLAIN[0][0]) == PLAIN[1:]
    tabs = written(tmp_path, "e.txt", "text\n" + lines("{}\t{}"))
    assert texts(tabs, data_format="lines") == tabs.read_text().splitlines()
    numbered = written(tmp_path, "f.csv", lines("{},{}", [(text, row % 2) for row, (text, _) in enumerate(PLAIN)]))
    assert len(read(numbered, text_column="1", label_column="2")) == len(PLAIN)


def test_a_title_and_a_repeated_header_are_said_to_be_left_out(tmp_path):
    assert "'My reviews 2024'" in notes(written(tmp_path, "a.csv", VARIANTS["title.csv"]))
    assert "1 line that repeats the header" in notes(written(tmp_path, "b.csv", VARIANTS["repeated_header.csv"]))
    assert not notes(written(tmp_path, "c.csv", CSV))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV.encode("cp1252"), r"a\.csv.*--encoding"),
        ("a.csv", ("text,label\n" + 30_000 * "fine,pos\n" + "café,pos\n").encode("cp1252"), r"a\.csv.*--encoding"),
        ("a.csv", CSV.encode("utf-16-le"), r"a\.csv.*--encoding"),
        (
            "a.csv",
            "review,comment,label\nso very good,I like it,1\nso very bad,I hate it,0\n",
            "'review', 'comment'.*--text_column",
        ),
        ("a.csv", "text,class,sentiment\ngood,1,1\nbad,0,0\n", "'class', 'sentiment'.*--label_column"),
        ("a.csv", "text,label,label\ngood,1,1\nbad,0,0\n", "--label_column"),
        ("a.csv", CSV + "slow, dull,neg\n", "line 11: 3 cells"),
        ("a.csv", CSV + '"never closed,neg\nfine,pos\n', "line 11"),
        ("a.csv", "", "no rows"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.txt", "\n\n", "no rows"),
        ("a.txt", lines("{}"), "no labels"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 3"),
        ("a.jsonl", "", "no rows"),
        ("a.json", "[1, 2]", "record 1"),
        ("a.json", "[" * 100_000, "too deeply"),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "damaged"),
        ("a.xlsx", CSV, "not an Excel workbook"),
        ("a.parquet", CSV, "not Parquet"),
        ("a.docx", CSV, "should end in.*--data_format"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(written(tmp_path, name, content))


def test_a_workbook_with_a_title_numbers_and_a_sheet_of_notes(tmp_path):
    rows = [[None, 123 if text == "123" else text, label] for text, label in ROWS]
    data = [["Reviews"], [], [None, "Text", "Label"], *rows]
    path = workbook(tmp_path / "a.xlsx", ["Old"], Notes=[["Collected in May"]], Data=data, Old=data[:6])
    assert pairs(path) == ROWS and "Left out: 'Notes', 'Old'" in notes(path)


def test_excel_errors_are_empty_and_its_escapes_are_line_breaks(tmp_path):
    rows = [("text", "label"), ("a_x000D_\nb", "pos"), ("c", "#N/A"), ("#REF!", "neg"), ("d", "=B2"), ("e", "neg")]
    data = read(workbook(tmp_path / "a.xlsx", Data=rows))
    assert (list(data.texts), data.reading.empty_texts, data.reading.empty_labels) == (["a\r\nb", "e"], 1, 2)
    assert "1 formulas have no saved result" in data.reading.notes[0]


def test_sheets_that_could_each_be_the_data_are_refused_until_named(tmp_path):
    legend = [("Label", "Description"), ("pos", "The customer is happy with it")]
    path = workbook(tmp_path / "a.xlsx", Data=[("Feedback", "Verdict"), *PLAIN], Legend=legend)
    with pytest.raises(UserError, match=r"'Data', 'Legend'.*--parts"):
        read(path)
    assert pairs(path, parts="data") == PLAIN
    with pytest.raises(UserError, match="--parts names 'Dta'"):
        read(path, parts="Data,Dta")
    path = workbook(tmp_path / "b.xlsx", Sheet1=[("text", "label"), *PLAIN[:5]], Sheet2=PLAIN[5:])
    with pytest.raises(UserError, match="--parts"):
        read(path)
    assert pairs(path, parts="Sheet1,Sheet2") == PLAIN
    path = workbook(tmp_path / "c.xlsx", Train=[("text", "label"), *PLAIN], Test=[("text", "label"), *ROWS])
    assert read(path).split_sizes() == {"train": 10, "test": 8}
    path = workbook(tmp_path / "d.xlsx", **{"Training notes": [["Be brief"]], "Test cases": [("text", "label"), *ROWS]})
    assert read(path).split_sizes() == {"all": 8}
    path = workbook(
        tmp_path / "e.xlsx", Only=[[None, text] for text in ("Great app", "It crashes", "Question", "Fine")]
    )
    assert len(texts(path, parts="Only")) == 4


def test_a_folder_says_what_it_reads_and_leaves_out(tmp_path):
    for name in ("reviews_train.csv", "extra.csv", "test.xls", "README.txt"):
        written(tmp_path, name, CSV)
    written(tmp_path, "eval.tsv", lines("{}\t{}"))
    assert read(tmp_path).split_sizes() == {"train": 8, "validation": 10}
    assert "'eval.tsv' as validation" in notes(tmp_path) and "Left out: 'extra.csv', 'test.xls'" in notes(tmp_path)
    written(tmp_path, "dev.jsonl", VARIANTS["lines.jsonl"])
    written(tmp_path, "testset.txt", lines("{}"))
    assert read(tmp_path).split_sizes() == {"train": 8, "validation": 8}
    assert "Left out: 'eval.tsv'" in notes(tmp_path) and "test split is unlabelled" in notes(tmp_path)
    assert texts(tmp_path) == [text for text, _ in PLAIN]


def test_shards_are_joined_and_rival_parts_are_refused(tmp_path):
    for name in ("train-00000-of-00002", "train-00001-of-00002", "validation_matched", "validation_mismatched"):
        written(tmp_path, f"data/{name}.csv", CSV)
    with pytest.raises(UserError, match=r"could each be the validation split.*--parts") as refusal:
        read(tmp_path)
    advised = str(refusal.value).split("--parts='")[1].rstrip("'.")
    assert read(tmp_path, parts=advised).split_sizes() == {"train": 16, "validation": 8}
    assert read(tmp_path, validation_data=FRAME[:3]).split_sizes() == {"train": 16, "validation": 3}
    assert list(read(tmp_path, parts=advised).row_ids) == [*range(8)] * 3
    for name in ("train.csv", "train_old.csv"):
        written(tmp_path, f"other/{name}", CSV)
    with pytest.raises(UserError, match="could each be the train split"):
        read(tmp_path / "other")


def test_splits_in_folders_and_in_one_json_file(tmp_path):
    for name in ("a/train/0.csv", "a/train/1.csv", "a/test/data.csv"):
        written(tmp_path, name, CSV)
    assert read(tmp_path / "a").split_sizes() == {"train": 16, "test": 8}
    path = written(tmp_path, "b.json", json.dumps({"train": PLAIN, "val": PLAIN[:6], "oos": PLAIN}))
    assert read(path, parts="train,val").split_sizes() == {"train": 10, "validation": 6}
    assert read(path).split_sizes() == {"train": 10, "validation": 6} and "Left out: 'oos'" in notes(path)


def test_one_folder_for_each_class(tmp_path):
    for row, (text, label) in enumerate(PLAIN):
        written(tmp_path, f"{'train' if row < 6 else 'test'}/{label}/{row}.txt", text + "\n")
    written(tmp_path, "train/unsup/0.txt", "nobody has labelled this")
    written(tmp_path, "train/urls_pos.txt", "an address")
    written(tmp_path, "ratings.txt", "0.5")
    data = read(tmp_path)
    assert sorted(pairs(tmp_path)) == sorted(PLAIN) and data.split_sizes() == {"train": 6, "test": 4}
    assert data.reading.empty_labels == 1 and "urls_pos.txt" in notes(tmp_path) and "ratings.txt" in notes(tmp_path)
    assert read(tmp_path / "test").class_counts() == {"neg": 2, "pos": 2}


OBJECTS = {
    "frame": lambda: FRAME.set_axis([5, 5, 3, 9, 0, 1, 2, 2]),
    "categories": lambda: FRAME.astype({"text": "string", "label": "category"}),
    "numbered": lambda: pd.DataFrame(ROWS),
    "indexed": lambda: FRAME.set_index("text"),
    "two_levels": lambda: FRAME.set_axis(pd.MultiIndex.from_tuples([("text", ""), ("label", "")]), axis=1),
    "columns": lambda: {"text": FRAME.text.to_numpy(), "label": FRAME.label},
    "to_dict": FRAME.to_dict,
    "records": lambda: FRAME.to_dict("records"),
    "tuples": lambda: ROWS,
    "named_tuples": lambda: FRAME.itertuples(index=False),
    "splits": lambda: {"train": FRAME},
}


@pytest.mark.parametrize("name", OBJECTS)
def test_objects_read_like_the_clean_file(name):
    assert pairs(OBJECTS[name]()) == ROWS


def test_gaps_in_a_frame_are_empty_and_the_frame_is_unchanged():
    frame = pd.DataFrame(
        {"text": ["a", None, "c", "d"], "label": pd.array([1, 0, None, 0], "Int64"), 7: [0.5, 1, np.nan, 2]}
    )
    before = frame.copy()
    frame["when"] = pd.NaT
    data = read(frame)
    assert (list(data.texts), list(data.labels), list(data.row_ids)) == (["a", "d"], ["1", "0"], [0, 3])
    assert {name: list(cells) for name, cells in data.columns.items()} == {"7": ["0.5", "2"], "when": ["", ""]}
    pd.testing.assert_frame_equal(frame.drop(columns="when"), before)
    assert texts(["a", None, float("nan")]) == texts(pd.Series(["a", pd.NA, ""])) == ["a", "", ""]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": ["a"], "label": [1, 2]}, "differ in length"),
        (5, "of type int"),
        ([], "no rows"),
        (FRAME[:0], "no rows"),
    ],
    ids=range(4),
)
def test_an_unusable_object_gets_a_message(data, message):
    with pytest.raises(UserError, match=message):
        read(data)


def test_a_dict_of_splits_may_mix_objects_and_paths(tmp_path):
    data = {"test": written(tmp_path, "a.csv", CSV), "train": {"text": ["a", "b"], "label": ["pos", "neg"]}}
    assert list(read(data, validation_data=PLAIN).split_sizes().items()) == [
        ("train", 2),
        ("validation", 10),
        ("test", 8),
    ]


@pytest.mark.parametrize("on_disk", [False, True])
def test_class_names_and_their_order_come_from_the_source(tmp_path, monkeypatch, on_disk):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(table_builder, "BYTES_IN_MEMORY", 1 if on_disk else 1 << 30)
    kinds = datasets.ClassLabel(names=["not_duplicate", "duplicate"])
    features = datasets.Features({"text": datasets.Value("string"), "label": kinds, "tags": datasets.Sequence(kinds)})
    splits = datasets.DatasetDict()
    for split, labels in {"train": [1, -1, 0], "validation": [0, 1, 1], "test": [-1, -1, -1]}.items():
        rows = {"text": [f"{split} {row}" for row in range(3)], "label": labels, "tags": [[1, 0], [], [1]]}
        splits[split] = datasets.Dataset.from_dict(rows, features)
        splits[split].to_parquet(tmp_path / "files" / f"{split}.parquet")
    splits.save_to_disk(tmp_path / "saved")
    for given in (splits, tmp_path / "files", tmp_path / "saved", f"hf:{tmp_path / 'files'}"):
        data = read(given)
        assert data.classes == tuple(kinds.names) and data.reading.empty_labels == 1
        assert list(data.labels[:2]) == ["duplicate", "not_duplicate"]
        assert "test" not in data.split_sizes() and "validation split" in data.reading.notes[0]
    tags = read(splits["train"].select([2, 1, 0]).with_format("numpy"), label_column="tags").labels
    assert list(tags) == [("duplicate",), (), ("not_duplicate", "duplicate")]

    frame = FRAME.assign(label=pd.Categorical(FRAME.label, ["pos", "unused", "neg"]))
    assert read(frame).classes == read(written(tmp_path, "a.parquet", frame.to_parquet())).classes == ("pos", "neg")


def test_plain_files_need_neither_jax_nor_datasets(tmp_path):
    program = """
import sys
from trader_jax.data.labelling import ColumnOptions, labelled_dataset
from trader_jax.data.readers.sources import ReadOptions, read_data
labelled_dataset(read_data(sys.argv[1], None, None, ReadOptions()), ColumnOptions())
assert not {"jax", "datasets", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, written(tmp_path, "a.csv", CSV)], check=True)


@pytest.mark.parametrize(
    ("name", "rows", "classes"), [("AppReviews", 341, 3), ("JIRA", 926, 2), ("StackOverflow", 1500, 3)]
)
def test_the_published_files_need_no_flags(real_data, name, rows, classes):
    data = read(real_data / "as_published" / f"{name}.csv")
    assert (len(data), len(data.classes), data.reading.label_column) == (rows, classes, "oracle")
    assert data.reading.text_column != "id"
