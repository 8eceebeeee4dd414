"""A full disk or a kill costs nothing that was there before, and leaves nothing broken behind."""

import errno
import os
import subprocess
import sys
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
from helpers import on_cpus

from trader_jax.cli import cache

SAMPLES = Path(__file__).parent / "samples" / "release_0.2.0"
pytest.importorskip("resource")

SAVE_ON_A_FULL_DISK = """
import pathlib, resource, sys, trader_jax as tj
model = tj.load_model(sys.argv[1])
tj.save_model(model, "saved")
files = lambda: {path: path.is_file() and path.read_bytes() for path in pathlib.Path().rglob("*")}
before = files()
# Under the limit, a late import would leave a truncated .pyc file behind.
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
save = lambda: tj.save_model(model, "saved")
export = lambda: tj.run("export", model=model, format="transformers", out="out")
for write in (save, export):
    try:
        write()
    except OSError as error:
        print(error.errno, files() == before)
"""


def python(folder, *arguments, **variables):
    environment = on_cpus() | variables
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)


def test_saving_and_exporting_give_one_error_and_lose_nothing(tmp_path):
    done = python(tmp_path, "-B", "-c", SAVE_ON_A_FULL_DISK, SAMPLES / "pooled")
    assert done.stdout.splitlines() == [f"{errno.EFBIG} True"] * 2
    assert "Traceback" not in done.stderr
    assert "ERROR" not in done.stderr


@pytest.mark.slow
def test_a_damaged_compile_cache_heals(tmp_path):
    def predict():
        flags = [f"--model={SAMPLES / 'train'}", f"--data={SAMPLES / 'reviews.csv'}", "--out=out.csv"]
        done = python(tmp_path, "-m", "trader_jax", "predict", *flags, TRADER_JAX_CACHE="cache")
        (tmp_path / "out.csv").unlink()
        assert "Warning" not in done.stderr
        return sorted((tmp_path / "cache").glob("*-cache"))

    entries = predict()
    assert len(entries) > 2
    entries[0].write_bytes(b"")
    entries[1].write_bytes(entries[1].read_bytes()[:-5])
    entries[2].unlink()
    assert predict() == entries
    assert all(zlib.decompress(entry.read_bytes()) for entry in entries)


def test_a_large_compile_cache_is_trimmed_and_healed_quickly_and_other_files_stay(tmp_path, monkeypatch):
    content = zlib.compress(b"program")
    entries = [tmp_path / f"jit_f-{number:064x}-cache" for number in range(10_000)]
    for number, entry in enumerate(entries):
        entry.write_bytes(content)
        os.utime(entry, (number, number))
    entries[-1].write_bytes(content[:-1])
    (tmp_path / "my-cache").write_text("mine")
    settings = {}
    monkeypatch.setenv("TRADER_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 9_990 * len(content))
    monkeypatch.setattr(jax, "config", SimpleNamespace(jax_compilation_cache_dir=None, update=settings.__setitem__))
    start = time.process_time()
    cache.keep_compiled_programs()
    assert time.process_time() - start < 2
    assert sorted(tmp_path.glob("*-cache")) == [*entries[10:-1], tmp_path / "my-cache"]
    # With a size limit, JAX would read every entry at each write.
    assert settings.keys() == {"jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"}
