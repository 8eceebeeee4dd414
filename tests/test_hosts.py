"""Two processes on loopback, which hold half of the rows each, against one that holds them all."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import on_cpus, reviews
from test_devices import free_address

from trader_jax.config.data import ReadOptions
from trader_jax.data.readers import table_builder
from trader_jax.data.readers.sources import read_data
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.reference import solvers
from trader_jax.reference.features import NGRAMS, text_features
from trader_jax.reference.model import fit_reference
from trader_jax.reference.neighbours import novelty


def answers():
    """What the reference model says by each of its solvers, for texts and for pairs, and after edits."""
    texts, labels = zip(*reviews(301), strict=True)
    labels = np.array(labels) == "pos"
    train, new = np.split(np.arange(301), [250])
    features = text_features(texts, fit_rows=train)
    model = fit_reference(features, train, labels[train].astype(int), 2, exact_rows=100)
    edited = features.edited(np.array([7, 2]), ["a dull plot", "great"])
    pairs = text_features([f"{text}{PAIR_MARK}{texts[row - 1]}" for row, text in enumerate(texts)])
    kernel = features.kernels()[NGRAMS]
    landmarks = solvers.PrimalSolver(kernel, model.training, 1.0, landmarks=32)
    return features, {
        "new": model.probabilities(new),
        "left_out": model.leave_one_out(),
        "texts": model.predict(["a lovely film", "okapi"]),
        "saved": model.solvers[NGRAMS].expansion().scores(kernel, new),
        "edited": model.refit(features=edited).probabilities(new),
        "novelty": novelty(model, new),
        "pairs": np.hstack([each.gram(new) for each in pairs.kernels().values()]),
        "landmarks": landmarks.scores(kernel, new),
    }


PROGRAM = """
import sys, jax, numpy
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
import test_hosts
from trader_jax.reference import kernels, shares, solvers
from trader_jax.runtime import processes
shares.FEWEST_SHARED_ROWS = 0
solvers.chunks = lambda count, size=100: kernels.chunks(count, size)
features, found = test_hosts.answers()
ragged = processes.gathered_unequal(numpy.arange(300_001 * jax.process_index()))
assert len(ragged[0]) == 0 and numpy.array_equal(ragged[1], numpy.arange(300_001))
numpy.savez(sys.argv[3], held=features.ngrams[0].own.shape[0], **found)
"""


@pytest.mark.slow
def test_the_reference_model_is_the_same_from_two_halves(tmp_path):
    command = [sys.executable, "-c", PROGRAM, free_address()]
    processes = [subprocess.Popen([*command, number, tmp_path / number], env=on_cpus()) for number in "01"]
    try:
        _, expected = answers()
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (np.load(tmp_path / f"{number}.npz") for number in "01")
    assert (first["held"], second["held"]) == (151, 150)
    for name, values in expected.items():
        np.testing.assert_array_equal(first[name], second[name], name)
        np.testing.assert_allclose(first[name], values, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("process", [0, 1, 2])
def test_a_process_keeps_its_share_of_a_table_in_memory_and_can_read_all(process, tmp_path, monkeypatch):
    texts = [f"é{number} " * number + "film" for number in range(100)]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *(f"{text},a" for text in texts)]), encoding="utf-8")
    on_disk = []
    write = table_builder._CellFile.write
    monkeypatch.setattr(
        table_builder._CellFile, "write", lambda self, cells: on_disk.extend(cells) or write(self, cells)
    )
    monkeypatch.setattr(table_builder, "BATCH_ROWS", 5)
    monkeypatch.setattr(table_builder, "process_count", lambda: 3)
    monkeypatch.setattr(table_builder, "process_index", lambda: process)
    (table,) = read_data(tmp_path / "texts.csv", None, None, ReadOptions()).tables["all"]
    assert list(table.columns["text"]) == texts and table.columns["text"][::-7] == texts[::-7]
    assert len(set(texts) - set(on_disk)) in (30, 35)
