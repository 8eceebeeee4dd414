"""A person's corrections in labels.csv reach the right rows, survive later rounds, and give a valid rate."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_wrong_labels import TOPICS, flipped, topics

import trader_jax as tj
from trader_jax.checks.label_review import RandomOrder
from trader_jax.data.corrections import apply_corrections
from trader_jax.data.dataset import Dataset
from trader_jax.data.record import SplitRecord
from trader_jax.data.row_matching import text_hash
from trader_jax.data.splits import Splitter
from trader_jax.storage.tables import write_table


def counting(texts):
    counts = np.array([[text.count(topic) for topic in TOPICS] for text in texts]) + 0.5
    return counts / counts.sum(axis=1, keepdims=True)


MODEL = tj.wrap(counting, list(TOPICS))
# What spreadsheets and pandas change: formulas, numbers, missing values, line ends.
AWKWARD = ["=art1+law2", "'=art1+law2", "-sea3 war4", "007", "7", "NA", 'law1\r\nlaw2; "é"', "1/2", "true"]


def check(data, model=MODEL, **flags):
    return tj.check(model, data, encoder="none", **flags)


@pytest.fixture(scope="module")
def first_round(tmp_path_factory):
    """A data file with awkward texts and copies, and its labels.csv with every cell as text."""
    folder = tmp_path_factory.mktemp("labels")
    rows = [*((text, "art") for text in AWKWARD), *[("sea1 sea2", "art")] * 3, *flipped(topics(120, 0), 0.2)[0]]
    data = pd.DataFrame(rows, columns=["text", "label"]).assign(correction="mine")
    data["id"] = [f"{row:04}" for row in range(len(data))]
    data.to_csv(folder / "data.csv", index=False)
    check(folder / "data.csv", workdir=folder / "first")
    return folder, data, pd.read_csv(folder / "first/labels.csv", dtype=str, keep_default_na=False)


def corrected(data, corrections):
    from trader_jax.config.data import ColumnOptions, ReadOptions
    from trader_jax.data.labelling import labelled_dataset
    from trader_jax.data.readers.sources import read_data

    rows = labelled_dataset(read_data(data, None, None, ReadOptions()), ColumnOptions())
    rows = apply_corrections(rows, corrections)
    return {rows.columns["id"][row]: rows.labels[row] for row in np.flatnonzero(rows.reviewed)}


def filled(sheet, corrections):
    return sheet.assign(correction=sheet["id"].map(corrections).fillna(""))


WANTED = {f"{row:04}": TOPICS[row % 4] for row in range(11)}


def as_spreadsheet(sheet):
    """Excel computes formulas, and takes numbers, dates and truth values for what they look like."""
    texts = {"007": "7", "1/2": "02-Jan", "true": "TRUE", "'=art1+law2": "#NAME?", "NA": ""}
    return sheet.assign(id=sheet["id"].astype(int), text=sheet.text.replace(texts).str.replace("\r\n", "\n"))


SAVED = {
    "a.csv": lambda sheet, path: sheet.to_csv(path, index=False),
    "sorted.csv": lambda sheet, path: sheet[sheet.correction != ""].sort_values("text").iloc[:, ::-1].to_csv(path),
    "excel.csv": lambda sheet, path: as_spreadsheet(sheet).to_csv(
        path, sep=";", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "a.xlsx": lambda sheet, path: write_table(path, as_spreadsheet(sheet).to_dict("list")),
    "pandas.csv": lambda sheet, path: pd.read_csv(io.StringIO(sheet.to_csv(index=False))).to_csv(path, index=False),
    "few.tsv": lambda sheet, path: sheet[["id", "text", "correction"]].query("id != '0000'").to_csv(path, sep="\t"),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("reordered", [False, True])
def test_a_correction_reaches_its_row_however_the_files_were_saved(first_round, tmp_path, name, reordered):
    _, data, sheet = first_round
    SAVED[name](filled(sheet, WANTED), tmp_path / name)
    data = data.sample(frac=1, random_state=0).reset_index(drop=True) if reordered else data
    # Without its hash, the guarded "=x" cannot be told from the text "'=x".
    wanted = {key: label for key, label in WANTED.items() if name != "few.tsv" or key != "0000"}
    assert corrected(data, str(tmp_path / name)) == wanted


def test_the_table_has_the_users_columns_and_an_empty_correction(first_round):
    _, data, sheet = first_round
    assert set(sheet.correction) == {""} and set(sheet.data_correction) == {"mine"}
    assert sorted(sheet["id"]) == list(data["id"])
    assert sheet.doubt.astype(float).is_monotonic_decreasing
    assert sorted(sheet.random_sample[sheet.random_sample != ""].astype(int)) == list(range(1, 101))


def test_a_correction_never_lands_on_another_text(first_round):
    _, data, sheet = first_round
    sheet = filled(sheet, {"0003": "law", "0020": "law", "0021": "war"})
    changed = data.assign(text=data.text.mask(data["id"].isin(["0003", "0020"]), "something else"))
    assert corrected(changed, as_spreadsheet(sheet)) == {"0021": "war"}
    with pytest.raises(tj.UserError, match="No correction matches a text"):
        corrected(data.assign(text=data.text + " more"), sheet)
    with pytest.raises(tj.UserError, match="If only some columns were sorted"):
        corrected(data, sheet.assign(text=sorted(sheet.text)))
    with pytest.raises(tj.UserError, match="need the columns 'text' and 'correction'"):
        corrected(data, sheet[["row", "correction"]])


def test_copies_that_cannot_be_told_apart_share_a_correction(first_round):
    _, data, _ = first_round
    assert corrected(data, {"text": ["sea1 sea2"], "correction": ["sea"]}) == dict.fromkeys(
        ["0009", "0010", "0011"], "sea"
    )
    with pytest.raises(tj.UserError, match=r"row 0 and .*row 1 give different corrections"):
        corrected(data, {"text": ["sea1 sea2"] * 2, "correction": ["sea", "law"]})


def test_a_misspelt_class_is_refused_with_its_line_and_the_nearest_name(first_round, tmp_path):
    _, data, sheet = first_round
    sheet = sheet[sheet["id"] > "0011"].head(3).assign(correction=["", "Law ", "seaa"])
    sheet.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(tj.UserError, match=r"a.csv, line 4: the correction 'seaa' .* Did you mean 'sea'\?"):
        corrected(data, tmp_path / "a.csv")
    sheet.assign(text_hash="é").to_csv(tmp_path / "a.csv", index=False, encoding="cp1252")
    with pytest.raises(tj.UserError, match="Save it as 'CSV UTF-8'"):
        corrected(data, tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("labels", "cells", "expected", "classes"),
    [
        (["a", "b", "b"], ["OK", "new: Sky", "sky"], ["a", "Sky", "Sky"], ("a", "Sky")),
        (["ok", "drop", "ok"], ["drop", "(ok)", "(drop)"], ["drop", "drop", ""], ("drop",)),
        (["-1", "1.50", "007"], [7.0, "'-1", "1,5"], ["007", "-1", "1.50"], ("-1", "007", "1.50")),
        (["a", "b", "b"], ["#N/A", None, " A"], ["a", "b", "a"], ("a", "b")),
        ([("a",), ("a", "b"), ()], ["b | a", "none", ["b", "new: c"]], [("a", "b"), (), ("b", "c")], ("a", "b", "c")),
    ],
)
def test_what_a_correction_may_say(labels, cells, expected, classes):
    data = apply_corrections(Dataset.of(["x", "y", "z"], labels), {"text": ["x", "y", "z"], "correction": cells})
    assert (data.labels, data.classes) == (expected, classes)


def test_the_later_file_wins_and_an_empty_cell_undoes_nothing(first_round, tmp_path):
    _, data, sheet = first_round
    rounds = [filled(sheet, {"0020": "law", "0021": "law"}), filled(sheet, {"0021": "war"})]
    for number, each in enumerate(rounds):
        each.to_csv(tmp_path / f"{number}.csv", index=False)
    for given in (rounds, f"{tmp_path}/0.csv,{tmp_path}/1.csv", [tmp_path / "0.csv", rounds[1]]):
        assert corrected(data, given) == {"0020": "law", "0021": "war"}


def test_the_next_labels_file_alone_carries_every_correction(first_round, tmp_path):
    folder, data, sheet = first_round
    doubtful = sheet["id"][sheet["id"] > "0011"].iloc[0]
    first = {doubtful: "ok", "0001": "drop", "0002": "sea", "0009": "new: sky"}
    filled(sheet, first).to_csv(tmp_path / "a.csv", index=False)
    flags = {"corrections": tmp_path / "a.csv", "workdir": tmp_path / "second"}
    second = check(folder / "data.csv", **flags)
    assert second["corrections"] == {"changed": 2, "confirmed": 1, "dropped": 1, "unmatched": 0}
    assert second.summary[0] == "Your corrections changed 2 labels and confirmed 1. They dropped 1 row."
    assert second["texts"] == len(data) - 1
    table = second.table("labels")
    assert len(table) == len(data) and set(table["id"][-4:]) == set(first) and not table.flagged[-4:].any()
    assert corrected(data, tmp_path / "second/labels.csv") == corrected(data, tmp_path / "a.csv")
    pd.testing.assert_frame_equal(check(folder / "data.csv", **flags).table("labels"), table)

    # A further confirmation changes no label, and still makes another job.
    filled(sheet, first | {"0003": "ok"}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(tj.UserError, match=r"other settings \('corrections'\)"):
        check(folder / "data.csv", **flags)
    table.to_csv(tmp_path / "second/labels.csv", sep=";")
    with pytest.raises(tj.UserError, match="will not be overwritten"):
        check(folder / "data.csv", corrections=tmp_path / "second/labels.csv", workdir=tmp_path / "second")
    assert (tmp_path / "second/labels.csv").read_bytes() == table.to_csv(sep=";").encode()

    rows = Dataset.of(list(data.text), list(data.label))
    top = table.head(5).assign(correction="ok")
    assert "earlier rounds are missing" in apply_corrections(rows, top).reading.notes[0]
    assert not any("missing" in note for note in apply_corrections(rows, [filled(sheet, first), top]).reading.notes)


def test_a_label_that_was_edited_in_place_of_the_correction_is_pointed_out():
    edited = {"text": ["x", "y"], "label": ["b", "b"], "correction": ["", "ok"]}
    (note,) = apply_corrections(Dataset.of(["x", "y"], ["a", "b"]), edited).reading.notes
    assert "row 0 ('x')" in note and "Only the column 'correction'" in note


def test_pairs_with_several_labels_go_round_the_loop():
    texts = [text for text, _ in topics(60, 0)]
    data = pd.DataFrame({"first": [texts[row // 2] for row in range(60)], "second": texts})
    data["label"] = [[topic for topic in TOPICS if topic in text] for text in texts]
    model = tj.wrap(lambda pairs: np.full((len(pairs), 4), 0.6), list(TOPICS), multi_label=True)
    flags = {"text_column": "first", "pair_column": "second", "model": model}
    table = check(data, **flags).table("labels")
    assert table.doubt.is_monotonic_decreasing and table.doubt[0] > 0.5
    table["correction"] = table.row.map({0: "none", 1: "war|art|law|sea"})
    again = check(data, corrections=table, **flags).table("labels")
    assert again[-2:].set_index("row").correction.to_dict() == {0: "(none)", 1: "art|law|sea|war"}


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_corrections_move_no_row_to_another_split(seed, multi_label):
    texts, labels = zip(*topics(300, seed), strict=True)
    data = Dataset.of(texts, [(label,) for label in labels] if multi_label else labels)
    cells = np.random.default_rng(seed).choice(["", "", "ok", "drop", "art", "law", "new: sky"], 300)
    changed = apply_corrections(data, {"text": texts, "correction": cells})
    splitter = Splitter(seed)
    before = splitter.split(data)
    dropped = set(np.flatnonzero(cells == "drop"))
    for record in (None, SplitRecord(), before.record()):
        after = splitter.split(changed, record)
        for split in ("train", "validation", "test"):
            assert set(getattr(after, split).row_ids) == set(getattr(before, split).row_ids) - dropped
    assert set(splitter.examine(changed, before.record()).held_out.row_ids) == set(before.validation.row_ids) - dropped


def rate_after(data, wrong, reviewed):
    texts = [data.texts[row] for row in reviewed]
    cells = {"text": texts, "text_hash": list(map(text_hash, texts)), "row": reviewed}
    changed = apply_corrections(data, cells | {"correction": np.where(wrong[reviewed], "b", "a")})
    return RandomOrder(changed, sample_order(data), False).wrong_label_rate()


def sample_order(data):
    return RandomOrder.of(data, Splitter().examine(data, SplitRecord())).rows


def test_the_rate_has_the_exact_binomial_interval_and_holds_the_truth_however_people_review():
    random = np.random.default_rng(0)
    held = {"whole": 0, "part and doubtful": 0, "skipping": 0}
    for trial in range(40):
        # A fifth of the rows are copies of one text, and the wrong labels are among the first rows.
        texts = [f"{trial} {min(row, 400)}" for row in range(500)]
        data = Dataset.of(texts, ["a"] * 500, classes=("a", "b"))
        wrong = random.random(500) < np.linspace(0.5, 0, 500)
        sample = sample_order(data)[:100]
        ways = {
            "whole": sample,
            "part and doubtful": np.union1d(sample[:40], np.arange(100)),
            "skipping": sample[wrong[sample] | (random.random(100) < 0.9)],
        }
        rates = {way: rate_after(data, wrong, rows) for way, rows in ways.items()}
        for way, rate in rates.items():
            held[way] += rate.low <= wrong.mean() <= rate.high
        exact = stats.binomtest(int(wrong[sample].sum()), 100).proportion_ci()
        assert (rates["whole"].low, rates["whole"].high) == pytest.approx(tuple(exact))
    assert min(held.values()) >= 36
    assert rate_after(data, wrong, np.arange(200)).rate is None
    assert rate_after(data, wrong, np.flatnonzero(wrong)).rate is None
    everything = rate_after(data, wrong, np.arange(500))
    assert everything.low == everything.high == wrong.mean()
