"""What answers at once. The tests look at the modules that are imported, since seconds depend on the machine."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import on_cpus, reviews, write_csv

from trader_jax.cli import main as cli
from trader_jax.storage.finished_jobs import FinishedJob
from trader_jax.storage.locks import locked

SLOW_TO_IMPORT = {"jax", "flax", "scipy.stats", "scipy.sparse", "sklearn", "pandas", "pyarrow", "torch", "datasets"}


def in_new_process(commands, **environment):
    """What the commands print, and which slow modules they import."""
    program = """
import json, sys
from trader_jax.cli.main import main
for arguments in json.loads(sys.argv[1]):
    main(arguments)
print(*sys.modules, file=sys.stderr)
"""
    command = [sys.executable, "-c", program, json.dumps(commands)]
    done = subprocess.run(command, env=on_cpus() | environment, capture_output=True, text=True, check=True)
    return done.stdout, SLOW_TO_IMPORT & set(done.stderr.split())


def test_help_and_inspect_import_nothing_slow(reviews_csv, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("".join(f"{word} 0.1 0.{len(word)}\n" for word in set(reviews_csv.read_text().split())))
    helps = [["--help"], *([name, "--help"] for name in cli.COMMANDS)]
    printed, slow = in_new_process([*helps, ["inspect", f"--data={reviews_csv}", f"--vectors={vectors}"]])
    assert slow == set()
    assert "One of: gru, lstm" in printed and '"rows": 400' in printed


@pytest.fixture
def job(tmp_path, trained, monkeypatch, capsys):
    """A finished job's command line, with a cache, and a list that grows whenever a command does more than look."""
    monkeypatch.setenv("TRADER_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cli, "keep_compiled_programs", lambda: None)
    shutil.copytree(trained / "model", tmp_path / "model")
    data = write_csv(tmp_path / "new.csv", reviews(3, seed=5))
    arguments = ["explain", f"--data={data}", f"--model={tmp_path / 'model'}", f"--workdir={tmp_path / 'job'}"]
    cli.main(arguments)
    runs = []
    run = cli.run
    monkeypatch.setattr(cli, "run", lambda *given: runs.append(given) or run(*given))
    return arguments, runs, capsys.readouterr().out


def test_a_finished_job_prints_the_same_and_imports_nothing_slow(job, tmp_path):
    arguments, _, printed = job
    assert in_new_process([arguments, arguments]) == (2 * printed, set())
    assert json.loads((tmp_path / "job" / "result.json").read_text())["resumed"]
    with locked(tmp_path / "job"), pytest.raises(SystemExit):
        cli.main(arguments)


def test_a_finished_job_notices_what_has_changed(job, tmp_path, capsys):
    arguments, runs, _ = job

    def refusal(*more):
        with pytest.raises(SystemExit):
            cli.main([*arguments, *more])
        return capsys.readouterr().err

    assert "'seed'" in refusal("--seed=1")
    for file, old, new, message in [
        ("new.csv", b"is", b"si", "other settings ('data')"),
        ("model/model.json", b"neg", b"gen", "is damaged"),
        ("job/result.json", b"explain", b"explian", "is not what the job wrote"),
    ]:
        path = tmp_path / file
        content = path.read_bytes()
        before = path.stat()
        # Neither the size nor the time of modification shows the change.
        path.write_bytes(content.replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert message in refusal()
        path.write_bytes(content)
        runs.clear()
        cli.main(arguments)
        cli.main(arguments)
        assert len(runs) == 1
    (tmp_path / "job" / "report.html").unlink()
    cli.main(arguments)
    assert (tmp_path / "job" / "report.html").exists()


@pytest.mark.parametrize(
    ("flags", "encoder", "is_recognised"),
    [
        ({}, "none", True),
        ({"model": "mine.py:load"}, "none", False),
        ({"model": "someone/on-the-hub"}, "none", False),
        ({"model": "adapter"}, "none", False),
        ({"data": "hf:imdb"}, "none", False),
        ({"config": "mine.py"}, "none", False),
        ({"encoder": "someone/on-the-hub"}, "someone/on-the-hub", True),
        ({"encoder": "someone/on-the-hub"}, "none", False),
    ],
)
def test_code_and_the_hub_are_always_asked_again(tmp_path, monkeypatch, flags, encoder, is_recognised):
    monkeypatch.chdir(tmp_path)
    result = {"summary": [], "resumed": True, "run": {"inputs": {"encoder_details": encoder}}}
    for name in ("mine.py", "adapter/adapter_config.json", "job/result.json", "job/.lock"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(result) if name.endswith("json") else "")
    FinishedJob(tmp_path / "cache", "check", flags | {"workdir": "job"}).record(result)
    stored = FinishedJob(tmp_path / "cache", "check", flags | {"workdir": "job"}).stored_result()
    assert stored == (result if is_recognised else None)
