import gzip
import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas
import pytest
from helpers import on_cpus, reviews, run, same_bits, write_csv

from trader_jax import UserError, load_model
from trader_jax.config import DataOptions
from trader_jax.data.examples import read_labelled
from trader_jax.data.splits import make_splits
from trader_jax.io.tables import formats as tables
from trader_jax.io.tables.large import Stored
from trader_jax.io.vector_files import read_vectors
from trader_jax.training import spill


def test_a_long_text_many_classes_and_a_wide_vector_are_refused(tmp_path):
    with pytest.raises(UserError, match="limit is 5,000,000"):
        read_labelled(DataOptions(data=str(write_csv(tmp_path / "long.csv", [("a " * 2_600_000, "x"), ("b", "y")]))))
    many = write_csv(tmp_path / "many.csv", [(f"text {row}", row // 3) for row in range(6003)])
    with pytest.raises(UserError, match="2,001 classes"):
        make_splits(read_labelled(DataOptions(data=str(many))), 0)
    (tmp_path / "wide.txt").write_text("word" + " 0.5" * 9000)
    with pytest.raises(UserError, match="limit is 8192"):
        read_vectors(tmp_path / "wide.txt")


def test_files_that_unpack_to_gigabytes_are_refused_in_little_memory(tmp_path):
    member = gzip.compress(b"a" * (64 << 20))
    for name in ("bomb.csv.gz", "bomb.txt.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b"text,label\n") + member * 128)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", b" " * (300 << 20))
    program = """
import pathlib, pytest, re
from trader_jax import UserError
from trader_jax.io.tables.formats import read_table
from trader_jax.io.vector_files import read_vectors
for read, name in ((read_table, "bomb.csv.gz"), (read_table, "bomb.xlsx"), (read_vectors, "bomb.txt.gz")):
    with pytest.raises(UserError, match="MiB|bytes"):
        read(pathlib.Path(name))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    if sys.platform != "linux":
        pytest.skip("Peak memory is read from /proc")
    peak = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=on_cpus(), check=True, capture_output=True)
    assert int(peak.stdout) < 1_500_000


@pytest.mark.parametrize("name", ["d.csv", "d.tsv.gz", "d.jsonl", "d.parquet"])
def test_a_large_table_stays_on_disk_and_reads_as_a_small_one(tmp_path, monkeypatch, name):
    frame = pandas.DataFrame([("NA", "pos"), ("123", "neg"), ("", "pos"), *reviews(60)], columns=["text", "label"])
    if name.endswith("parquet"):
        frame.to_parquet(tmp_path / name)
    elif name.endswith("jsonl"):
        frame.to_json(tmp_path / name, orient="records", lines=True)
    else:
        frame.to_csv(tmp_path / name, index=False, sep="\t" if "tsv" in name else ";")
    small = read_labelled(DataOptions(data=str(tmp_path / name)))
    monkeypatch.setattr(tables, "BYTES_IN_MEMORY", 100)
    large = read_labelled(DataOptions(data=str(tmp_path / name)))
    assert isinstance(large.rows[0].cell, Stored) and list(large.contents()) == list(small.contents())


def test_training_from_disk_gives_the_same_model(trained, reviews_csv, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BYTES_IN_MEMORY", 100)
    monkeypatch.setattr(spill, "TOKENS_IN_MEMORY", 64)
    assert isinstance(spill.packed([np.arange(100)]).base, np.memmap)
    found = run("train", data=reviews_csv, workdir=tmp_path, hidden=8, steps=300, learning_rate=0.01)
    assert same_bits(load_model(tmp_path).classifier, load_model(trained).classifier)
    assert found["run"]["inputs"] == json.loads((trained / "result.json").read_text())["run"]["inputs"]
