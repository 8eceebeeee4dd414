import gzip
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import on_cpus, run, same_bits, write_csv
from test_tables import read, written

import trader_jax
from trader_jax import UserError, load_model
from trader_jax.data import corpus as corpus_module
from trader_jax.data.readers import streams, table_builder
from trader_jax.data.vectors import read_vectors


def test_a_long_text_many_classes_and_a_wide_vector_are_refused(tmp_path):
    with pytest.raises(UserError, match="limit is 5,000,000"):
        read(write_csv(tmp_path / "long.csv", [("a " * 2_600_000, "x"), ("b", "y")]))
    many = write_csv(tmp_path / "many.csv", [(f"text {row}", row // 3) for row in range(6003)])
    with pytest.raises(UserError, match="2,001 classes"):
        trader_jax.run("train", data=str(many), workdir=str(tmp_path / "work"))
    (tmp_path / "wide.txt").write_text("word" + " 0.5" * 9000)
    with pytest.raises(UserError, match="limit is 8192"):
        read_vectors(tmp_path / "wide.txt")


@pytest.mark.slow
def test_files_that_unpack_to_gigabytes_are_refused_in_little_memory(tmp_path):
    member = gzip.compress(b"a" * (64 << 20))
    for name in ("bomb.csv.gz", "bomb.txt.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b"text,label\n") + member * 128)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", b" " * (300 << 20))
    program = """
import pathlib, pytest, re
from trader_jax import UserError
from trader_jax.data.readers.formats import read_table
from trader_jax.data.vectors import read_vectors
for read, name in ((read_table, "bomb.csv.gz"), (read_table, "bomb.xlsx"), (read_vectors, "bomb.txt.gz")):
    with pytest.raises(UserError, match="MiB|bytes"):
        read(pathlib.Path(name))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    if sys.platform != "linux":
        pytest.skip("Peak memory is read from /proc")
    peak = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=on_cpus(), check=True, capture_output=True)
    assert int(peak.stdout) < 1_500_000


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.csv", "text,label\n", '"two\nlines",pos\n'),
        ("a.tsv.gz", "text\tlabel\r\n", "fine\tpos\r\n"),
        ("a.jsonl", "", '{"text": "fine", "label": 1}\n'),
        ("a.txt", "", "__label__pos fine\n"),
    ],
)
def test_too_many_rows_are_refused_before_any_is_stored(tmp_path, monkeypatch, name, header, row):
    def with_rows(count):
        content = (header + row * count).rstrip().encode()
        return written(tmp_path, name, gzip.compress(content) if name.endswith(".gz") else content)

    monkeypatch.setattr(streams, "MAX_ROWS", 50)
    assert len(read(with_rows(50))) == 50
    monkeypatch.delattr(table_builder.TableBuilder, "add")
    with pytest.raises(UserError, match="limit of 50 rows"):
        read(with_rows(51))


def test_training_from_disk_gives_the_same_model(trained, reviews_csv, tmp_path, monkeypatch):
    monkeypatch.setattr(table_builder, "BYTES_IN_MEMORY", 100)
    monkeypatch.setattr(corpus_module, "TOKENS_IN_MEMORY", 64)
    assert isinstance(corpus_module.packed([np.arange(100)]).base, np.memmap)
    found = run("train", data=reviews_csv, workdir=tmp_path, hidden=8, steps=300, learning_rate=0.01)
    assert same_bits(load_model(tmp_path).classifier, load_model(trained).classifier)
    assert found["run"]["inputs"] == json.loads((trained / "result.json").read_text())["run"]["inputs"]


def test_reading_a_plain_file_imports_no_heavy_library(tmp_path):
    path = written(tmp_path, "plain.csv", "text,label\nfine,pos\ndull,neg\n")
    program = f"""
import pathlib, sys
from trader_jax.data.readers.formats import read_table
assert len(read_table(pathlib.Path({str(path)!r}))) == 2
print(sorted(sys.modules.keys() & {{"jax", "pandas", "pyarrow", "openpyxl"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
