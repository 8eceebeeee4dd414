"""All that release 0.1.0 offered still works. Its record is never rewritten: additions pass, and removals fail."""

import json
import shutil
from pathlib import Path

import pytest
from release_surface import JOBS, KEPT_FOLDERS, interface, job_config, job_surface

import trader_jax
from trader_jax.training import loop

SAMPLES = Path(__file__).parent / "samples" / "release_0.1.0"
RELEASED = json.loads((SAMPLES / "surface.json").read_text())
QUICK_JOBS = ("train", "diagnose", "audit", "import", "inspect", "predict", "export")


@pytest.fixture(scope="module")
def present():
    return interface(SAMPLES)


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "copy"))


@pytest.mark.parametrize("part", RELEASED["interface"])
def test_no_name_parameter_flag_or_default_is_gone(present, part):
    # What was needed may have become optional.
    assert [line for line in RELEASED["interface"][part] if line not in present[part] and " needs " not in line] == []


@pytest.mark.parametrize("part", ["names", "config", "flags"])
def test_nothing_that_was_released_needs_more_than_it_did(present, part):
    released = set(RELEASED["interface"][part])
    owners = {line.split()[0] for line in released}
    assert [line for line in present[part] - released if " needs " in line and line.split()[0] in owners] == []


@pytest.mark.parametrize("job", [pytest.param(job, marks=[pytest.mark.slow] * (job not in QUICK_JOBS)) for job in JOBS])
def test_no_result_key_file_or_column_is_gone(in_a_copy, job):
    lines = job_surface(job, "fresh")
    assert [line for line in RELEASED["results"][job] if line not in lines] == []


@pytest.mark.parametrize("job", KEPT_FOLDERS)
def test_a_finished_work_folder_returns_its_result(in_a_copy, monkeypatch, job):
    monkeypatch.setattr(loop, "_train_group", lambda *_: pytest.fail("The job trained again."))
    stored = json.loads(Path(job, "result.json").read_text())
    outputs = {path: path.read_bytes() for path in [*Path(job).glob("model/*.json"), *Path(job).glob("*.jsonl")]}
    for _ in range(2):
        assert dict(trader_jax.run(*job_config(job))) == stored | {"resumed": True}
    assert outputs == {path: path.read_bytes() for path in outputs}
    assert "<html" in Path(job, "report.html").read_text()


@pytest.mark.parametrize("job", KEPT_FOLDERS)
def test_a_finished_work_folder_refuses_other_settings(in_a_copy, job):
    with pytest.raises(trader_jax.UserError, match="seed"):
        trader_jax.run(*job_config(job, job, "--seed=1"))
