"""A text is encoded once for all jobs, and a program's texts leave no vector on the disk."""

import shutil

import pytest
from helpers import reviews, write_csv

import trader_jax as tj
from trader_jax.cli import main as cli
from trader_jax.reference import encoder, encoding_cache

ROWS = [(text, label, label) for text, label in reviews(60)]
TEXTS = len({text for text, _, _ in ROWS})


@pytest.fixture
def job(tmp_path, monkeypatch):
    """The flags of a check with a tiny encoder, and a list of how many texts each pass encodes."""
    pytest.importorskip("transformers")
    from test_transformers import tiny

    monkeypatch.setenv("TRADER_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TRADER_JAX_ENCODINGS", raising=False)
    monkeypatch.setattr(cli, "keep_compiled_programs", lambda: None)
    tiny(tmp_path / "encoder", "bert", language=True)
    counts = []
    map_model = encoder.map_model

    def counting(function, network, corpus):
        counts.append(len(corpus))
        return map_model(function, network, corpus)

    monkeypatch.setattr(encoder, "map_model", counting)
    data = write_csv(tmp_path / "log.csv", ROWS, header=("text", "label", "answer"))
    return {"data": str(data), "prediction_column": "answer", "encoder": str(tmp_path / "encoder")}, counts


def test_a_program_encodes_each_text_once_and_writes_nothing(job, tmp_path):
    flags, counts = job
    first = tj.check(**flags)
    # One more text shows which encoder it was.
    assert TEXTS <= sum(counts) <= TEXTS + 1
    counts.clear()
    assert tj.check(**flags)["reference"] == first["reference"]
    assert counts == [] and not (tmp_path / "cache").exists()

    # Weights that were saved again under the same name may be others.
    shutil.copytree(tmp_path / "encoder", tmp_path / "copy", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "encoder")
    (tmp_path / "copy").rename(tmp_path / "encoder")
    tj.check(**flags)
    assert sum(counts) >= TEXTS


def test_commands_share_the_vectors_through_a_private_folder(job, tmp_path):
    flags, counts = job
    arguments = ["check", *(f"--{name}={value}" for name, value in flags.items())]
    cli.main([*arguments, f"--workdir={tmp_path / 'first'}"])
    counts.clear()
    cli.main([*arguments, f"--workdir={tmp_path / 'second'}"])
    assert counts == [] and (tmp_path / "cache" / "encodings").stat().st_mode & 0o077 == 0

    for file in (tmp_path / "cache" / "encodings").glob("*/*.npz"):
        file.write_bytes(file.read_bytes()[:100])
    cli.main([*arguments, f"--workdir={tmp_path / 'third'}"])
    assert sum(counts) >= TEXTS


def test_memory_keeps_only_the_latest_vectors(monkeypatch):
    monkeypatch.setattr(encoding_cache, "MAX_RECENT_TEXTS", 3)
    recent = encoding_cache.RecentEncodings()
    recent.add({b"a": 1, b"b": 2})
    recent.add({b"c": 3, b"d": 4})
    assert recent.find({b"a", b"b", b"d", b"e"}) == {b"b": 2, b"d": 4}
