"""Predictions and other tables as files, read back by pandas and openpyxl."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from trader_jax import UserError
from trader_jax.data.readers.formats import read_table
from trader_jax.storage.tables import check_format, csv_text, write_table

COLUMNS = {"text": ["a, b", 'two\n"lines"', "café"], "prediction": ["neg", "pos", "neg"], "p": np.array([0.25, 1, 0.5])}
READERS = {
    "a.csv": pd.read_csv,
    "a.CSV.GZ": lambda path: pd.read_csv(path, compression="gzip"),
    "a.out": pd.read_csv,
    "a": pd.read_csv,
    "a.tsv.gz": lambda path: pd.read_csv(path, sep="\t"),
    "a.xlsx": pd.read_excel,
    "a.json": pd.read_json,
    "a.jsonl.gz": lambda path: pd.read_json(path, lines=True),
    "a.parquet": pd.read_parquet,
    "a.parquet.gz": lambda path: pd.read_parquet(gzip.open(path)),  # noqa: SIM115
}


@pytest.mark.parametrize("name", READERS)
def test_a_file_has_the_format_of_its_name(tmp_path, name):
    write_table(tmp_path / name, COLUMNS)
    pd.testing.assert_frame_equal(READERS[name](tmp_path / name), pd.DataFrame(COLUMNS))


@pytest.mark.parametrize("name", ["a.xls", "a.feather", "a.csv.zip", "a.html.gz"])
def test_a_name_that_promises_another_format_is_refused(name):
    with pytest.raises(UserError, match="cannot be written"):
        check_format(name)


def test_in_a_csv_texts_stay_texts_and_numbers_stay_numbers():
    columns = {"text": ["-5", " =1"], "prediction": ["-1", "@a"], "=b": [1 / 3, None], "n": [123456789, -2]}
    columns |= {"score": ["-0.5", "2"], "phone": ["+49", "-"], "labels": [("a", "b"), ()]}
    assert csv_text(columns).split("\r\n") == [
        "text,prediction,'=b,n,score,phone,labels",
        '\'-5,-1,0.3333333,123456789,-0.5,\'+49,"[""a"", ""b""]"',
        "' =1,'@a,,-2,2,'-,[]",
        "",
    ]


def test_in_a_workbook_texts_stay_texts_and_numbers_stay_numbers(tmp_path):
    columns = {"text": ["=1+1", "#N/A", "7", "a\x07"], "=n": ["-1", "2.5", "", "0"], "id": ["007", "1", "2", "3"]}
    write_table(tmp_path / "a.xlsx", columns)
    texts, numbers, ids = openpyxl.load_workbook(tmp_path / "a.xlsx").active.columns
    assert {cell.data_type for cell in (*texts, numbers[0], *ids)} == {"s"}
    assert [cell.value for cell in numbers[1:]] == [-1, 2.5, None, 0]
    assert read_table(tmp_path / "a.xlsx").columns == columns
    with pytest.raises(UserError, match="32,767 characters"):
        write_table(tmp_path / "b.xlsx", {"text": ["a" * 40_000]})
    assert not (tmp_path / "b.xlsx").exists()
