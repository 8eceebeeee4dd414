import errno
import json
import re
import subprocess
import sys

import filelock
import pytest
from helpers import on_cpus, run, same_bits
from orbax.checkpoint import Checkpointer

from trader_jax import load_model
from trader_jax.storage import checkpoints

JOB = {"method": "trader", "hidden": 4, "steps": 150, "regulation_steps": 50, "candidates": 2, "learning_rate": 0.01}
# Runs a command, saving at every chance, and is killed just after the given call of the given function.
KILLED = """
import os, signal, sys
from orbax.checkpoint import Checkpointer
from trader_jax.cli.main import main
from trader_jax.storage import checkpoints
from trader_jax.storage import owned_files
checkpoints.FolderCheckpointer.should_save = lambda self, name: True
places = {"arrays": (Checkpointer, "save"), "saved": (checkpoints.FolderCheckpointer, "save")}
places |= {"model": (owned_files.OwnedFiles, "write_model")}
owner, name = places[sys.argv[1]]
real, calls = getattr(owner, name), [0]
def counted(*arguments):
    real(*arguments)
    calls[0] += 1
    if calls[0] == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, counted)
main(sys.argv[3:])
"""


def comparable(result):
    """All but the measured speeds, and what names the folder."""
    kept = {key: value for key, value in result.items() if key not in ("resumed", "config")}
    return re.sub(r'"texts_per_second": [\d.]+|[\d,]+ texts a second', "", json.dumps(kept))


@pytest.mark.slow
def test_a_job_killed_again_and_again_ends_as_an_unbroken_one(reviews_csv, tmp_path):
    flags = [f"--{name}={value}" for name, value in (JOB | {"data": reviews_csv}).items()]

    def attempt(folder, *killing):
        command = [sys.executable, "-c", KILLED, *killing, "repair", *flags, f"--workdir={tmp_path / folder}"]
        return subprocess.run(command, env=on_cpus(), check=False).returncode

    # In the middle of a save, within a later training, and between the model and result.json.
    for killing in (("arrays", "2"), ("saved", "6"), ("model", "1")):
        assert attempt("broken", *killing) == -9 and not (tmp_path / "broken" / "result.json").exists()
    assert attempt("broken", "saved", "0") == attempt("whole", "saved", "0") == 0
    broken, whole = (json.loads((tmp_path / name / "result.json").read_text()) for name in ("broken", "whole"))
    assert comparable(broken) == comparable(whole) and broken["resumed"] and not whole["resumed"]
    assert same_bits(*(load_model(tmp_path / name).classifier for name in ("broken", "whole")))
    assert not [*tmp_path.glob("**/*.partial"), *tmp_path.glob("*/checkpoints/*/")]


def stopped(capsys, code, command, **flags):
    with pytest.raises(SystemExit) as stop:
        run(command, **flags)
    assert stop.value.code == code
    return capsys.readouterr().err.splitlines()[-1]


@pytest.fixture
def failing_save(monkeypatch):
    """Every chance to save is taken, and the second save raises the given error."""

    def arrange(error):
        real = Checkpointer.save
        calls = []

        def save(*arguments):
            calls.append(arguments)
            if len(calls) == 2:
                raise error
            real(*arguments)

        monkeypatch.setattr(checkpoints.FolderCheckpointer, "should_save", lambda self, name: True)
        monkeypatch.setattr(Checkpointer, "save", save)

    return arrange


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [(OSError(errno.ENOSPC, "No space left on device"), 2, "disk is full"), (KeyboardInterrupt(), 130, "same command")],
)
def test_a_full_disk_and_ctrl_c_lose_nothing(
    trained, reviews_csv, tmp_path, capsys, failing_save, error, code, message
):
    flags = {"data": reviews_csv, "workdir": tmp_path, "hidden": 8, "steps": 300, "learning_rate": 0.01}
    failing_save(error)
    assert message in stopped(capsys, code, "train", **flags)
    (checkpoint,) = tmp_path.glob("checkpoints/*/")
    largest = max(checkpoint.glob("**/d/*"), key=lambda path: path.stat().st_size)
    sound = largest.read_bytes()
    largest.write_bytes(sound[:500] + b"damage" + sound[506:])
    assert f"{checkpoint} is damaged" in stopped(capsys, 2, "train", **flags)
    largest.write_bytes(sound)
    assert run("train", **flags)["resumed"] and same_bits(
        load_model(tmp_path).classifier, load_model(trained).classifier
    )


def test_an_audit_goes_on_with_the_texts_that_are_left(trained, tmp_path, capsys, failing_save):
    # Three lengths make three batches. One of the two classes is not the model's default, and so has subsets.
    words = {"neg": "awful ", "pos": "great "}
    rows = "".join(f"{word * size},{label}\n" for label, word in words.items() for size in (4, 20, 30))
    (tmp_path / "new.csv").write_text(f"text,label\n{rows}")
    flags = {"data": tmp_path / "new.csv", "model": trained, "threshold": 0.6, "replacement": "zero", "max_subsets": 2}
    whole = run("audit", workdir=tmp_path / "whole", **flags)
    failing_save(KeyboardInterrupt())
    stopped(capsys, 130, "audit", workdir=tmp_path / "broken", **flags)
    again = run("audit", workdir=tmp_path / "broken", **flags)
    assert again["resumed"] and comparable(again) == comparable(whole)


def test_a_folder_takes_one_job_on_one_data_set(reviews_csv, tmp_path, capsys):
    flags = {"workdir": tmp_path, "hidden": 8, "steps": 50}
    with filelock.FileLock(tmp_path / ".lock"):
        assert "Another job is running" in stopped(capsys, 2, "train", data=reviews_csv, **flags)
    first = run("train", data=reviews_csv, **flags)
    assert first["run"]["versions"]["jax"] and first["run"]["devices"] and not first["resumed"]
    copy = tmp_path / "copy.csv"
    copy.write_bytes(reviews_csv.read_bytes())
    assert run("train", data=copy, **flags) == first | {"resumed": True}
    copy.write_bytes(reviews_csv.read_bytes().replace(b"film", b"movie", 1))
    assert "other settings ('data')" in stopped(capsys, 2, "train", data=copy, **flags)
