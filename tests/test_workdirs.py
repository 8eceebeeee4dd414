"""A job changes only the files that it made, and notices when those were changed."""

import dataclasses
import errno
import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import trader_jax
from trader_jax import UserError, load_model, save_model
from trader_jax.config import Config
from trader_jax.config.base import option
from trader_jax.models.function_model import FunctionModel
from trader_jax.runtime.files import files_under, replacing
from trader_jax.storage import checkpoints
from trader_jax.storage.input_files import InputFiles
from trader_jax.storage.provenance import file_fingerprint, model_fingerprint
from trader_jax.storage.workdir import Workdir, check_output, save_result

RELEASE = Path(__file__).parent / "samples" / "release_0.1.0"
OUTPUTS = {"report.html": "<html>", "errors.csv": "text\n"}
ROWS = [("all", "good", "pos")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Config):
    workdir: str = option("", "")
    size: int = option(1, "")
    model: str | None = option(None, "")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaterOptions(Config):
    workdir: str = option("", "")
    model: str | None = option(None, "")
    added: tuple[str, ...] = option(("a",), "")
    size: int = option(1, "")


@pytest.fixture(scope="module")
def model():
    return load_model(RELEASE / "train")


def job(folder, model=None, kind=Options, rows=ROWS, meanwhile=lambda work: None, command="train", **flags):
    config = kind(workdir=str(folder), **flags)
    with Workdir(command, config, makes_model=bool(model), outputs=OUTPUTS) as work:
        if finished := work.start(rows):
            return finished
        meanwhile(work)
        for name, text in OUTPUTS.items():
            work.write(name, text)
        return work.finish({"config": dataclasses.asdict(config), "notes": []}, {"model": model} if model else {})


def no_work(work):
    pytest.fail("The job began its work.")


def contents(folder):
    paths = {name: folder / name for name in files_under(folder)}
    return {name: path.readlink() if path.is_symlink() else path.read_bytes() for name, path in paths.items()}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "name",
    [
        *("result.json", "report.html", "errors.csv", "errors.csv/inner", "model", "model/notes.txt", ".lock"),
        *("model/model.json", ".model.previous/notes.txt", "checkpoints", "checkpoints/epoch3.npz"),
        "checkpoints/settings.json",
    ],
)
@pytest.mark.parametrize("text", ["mine", '{"command": "train", "run": {}}'])
def test_a_users_file_in_the_way_is_refused_before_any_work(tmp_path, model, name, text):
    put(tmp_path / name, text)
    with pytest.raises(UserError, match=name.split("/")[0]):
        job(tmp_path, model, meanwhile=no_work)
    assert {key: value for key, value in contents(tmp_path).items() if value} == {name: text.encode()}


@pytest.mark.parametrize("name", ["result.json", "errors.csv", "model", "checkpoints", ".lock"])
@pytest.mark.parametrize("target", ["file", "folder", "absent"])
def test_nothing_is_written_through_a_link(tmp_path, model, name, target):
    put(tmp_path / "elsewhere" / "file", "")
    (tmp_path / "elsewhere" / "folder").mkdir()
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / name).symlink_to(tmp_path / "elsewhere" / target)
    with pytest.raises(UserError, match=name):
        job(tmp_path / "work", model, meanwhile=no_work)
    assert contents(tmp_path / "elsewhere") == {"file": b""}


def test_a_users_other_files_outlast_a_job(tmp_path, model, monkeypatch):
    monkeypatch.setattr(checkpoints.FolderCheckpointer, "should_save", lambda self, name: True)
    names = ["notes.txt", "film.partial", ".film.partial", ".result.json.old.partial/a"]
    later = ["checkpoints/epoch3.npz", "checkpoints/training-0123456789abcdef0123/a", "checkpoints/.a.partial"]

    def train(work):
        work.checkpoints.restore("training-1")
        work.checkpoints.save("training-1", [np.ones(3)])
        assert (tmp_path / "checkpoints" / "training-1").is_dir()
        for name in later:
            put(tmp_path / name)

    for name in names:
        put(tmp_path / name)
    job(tmp_path, model, meanwhile=train)
    assert job(tmp_path, model)["resumed"] and not (tmp_path / "checkpoints" / "training-1").exists()
    assert all((tmp_path / name).read_text() == "mine" for name in names + later)


def test_a_file_that_appears_during_the_job_is_kept(tmp_path):
    with pytest.raises(UserError, match=r"result\.json"):
        job(tmp_path, meanwhile=lambda work: put(tmp_path / "result.json"))
    assert (tmp_path / "result.json").read_text() == "mine"


@pytest.mark.parametrize("name", ["notes.txt", "weights/notes.txt", ".hidden"])
@pytest.mark.parametrize("released", [False, True])
def test_a_file_added_to_a_model_is_never_lost(tmp_path, model, name, released):
    shutil.copytree(RELEASE / "train" / "model", tmp_path / "model") if released else job(tmp_path, model)
    put(tmp_path / "model" / name)
    with pytest.raises(UserError, match="beside its model"):
        save_model(model, tmp_path / "model")
    if not released:
        assert job(tmp_path, model)["resumed"]
        (tmp_path / "result.json").unlink()
        with pytest.raises(UserError, match="beside its model"):
            job(tmp_path, model, meanwhile=no_work)
    (tmp_path / "model" / name).unlink()
    save_model(model, tmp_path / "model")


def test_a_model_that_the_user_saved_is_not_a_jobs_to_replace(tmp_path, model):
    save_model(model, tmp_path / "model")
    with pytest.raises(UserError, match="no trader-jax job made"):
        job(tmp_path, model, meanwhile=no_work)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["model", "errors.csv", "report.html", "result.json"])
def test_a_finished_job_notices_what_was_changed_or_deleted(tmp_path, model, name):
    job(tmp_path, model)
    flip_a_bit(max((tmp_path / name).glob("**/d/*"), key=os.path.getsize) if name == "model" else tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"'{name}' is not what the job wrote"):
        job(tmp_path, model, meanwhile=no_work)
    assert contents(tmp_path) == before
    shutil.rmtree(tmp_path / name) if name == "model" else (tmp_path / name).unlink()
    again = job(tmp_path, model)
    if name == "report.html":
        assert again["resumed"]
    else:
        assert not again["resumed"] and f"'{name}' was deleted" in again["notes"][0] and (tmp_path / name).exists()


@pytest.mark.parametrize("change", ["swapped", "of another kind", "cut"])
def test_a_released_folder_with_another_model_is_noticed(tmp_path, model, change):
    folder = shutil.copytree(RELEASE / "train", tmp_path / "train")
    if change == "swapped":
        save_model(load_model(RELEASE / "repair"), folder / "model")
    elif change == "cut":
        (folder / "model" / "tokenizer.json").write_text("{")
    else:
        shutil.rmtree(folder / "model")
        shutil.copytree(RELEASE / "system" / "model", folder / "model")
    with pytest.raises(UserError, match="'model' is not what the job wrote"):
        job(folder, model, meanwhile=no_work)


@pytest.mark.parametrize("with_settings", [True, False])
def test_a_job_is_known_by_its_settings_in_any_order(tmp_path, with_settings):
    job(tmp_path, size=2)
    if not with_settings:
        shutil.rmtree(tmp_path / "checkpoints")
    assert job(tmp_path, kind=LaterOptions, size=2)["resumed"]
    others = {
        "'added'": {"added": ("b",)},
        "'size'": {"size": 1},
        "'data'": {"rows": []},
        "train": {"command": "audit"},
    }
    for named, change in others.items():
        with pytest.raises(UserError, match=named):
            job(tmp_path, kind=LaterOptions, meanwhile=no_work, **{"size": 2} | change)


def test_rows_in_the_releases_form_count_only_in_its_folders(tmp_path):
    def claim():
        with Workdir("train", Options(workdir=str(tmp_path))) as work:
            return work.start([("all", "in another form", "pos")], released_rows=lambda: ROWS)

    job(tmp_path)
    with pytest.raises(UserError, match="'data'"):
        claim()
    (tmp_path / "trader-jax.files").unlink()
    assert claim()["resumed"] and claim()["resumed"]


def test_shards_share_a_folder_and_its_outputs(tmp_path):
    first, second = (
        Workdir("grid", Options(workdir=str(tmp_path), size=size), outputs=["main.csv"]) for size in (1, 2)
    )
    with first, second:
        for shard, work in enumerate((first, second)):
            assert work.start(may_differ=["size"], shard=shard) is None
        for shard, work in enumerate((first, second, first)):
            work.write("main.csv", str(shard))
            work.finish({"shard": shard})
    assert (tmp_path / "main.csv").read_text() == "2"


def test_a_result_is_saved_with_the_same_care(tmp_path, model):
    result = {"command": "train", "score": 1}
    for _ in range(2):
        save_result(tmp_path / "new", result, OUTPUTS, {"model": model})
    assert json.loads((tmp_path / "new" / "result.json").read_text()) == result
    assert load_model(tmp_path / "new").labels == model.labels and (tmp_path / "new" / "errors.csv").exists()
    job(tmp_path / "job")
    put(tmp_path / "users" / "errors.csv")
    before = contents(tmp_path)
    for folder in ("new", "job", "users"):
        with pytest.raises(UserError, match="Choose another"):
            save_result(tmp_path / folder, result | {"score": 2}, OUTPUTS, {"model": model})
    with pytest.raises(UserError, match="holds the work"):
        job(tmp_path / "new", meanwhile=no_work)
    assert contents(tmp_path) == before


def test_an_output_is_no_input_and_no_jobs_own_file(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job(tmp_path / "job", model)
    shutil.copytree(RELEASE / "audit", "old")
    save_model(model, "saved")
    for name in ("data.csv", "splits/test.csv", "mine.py", "earlier.csv", "result.json"):
        put(Path(name))
    Path("link.csv").symlink_to("job/errors.csv")
    inputs = ("data.csv", "splits", "mine.py:load", None, "hub/name")
    refused = "data.csv splits/test.csv mine.py job/result.json job/report.html job/errors.csv link.csv job/model/a.csv"
    for out in [*refused.split(), "job/checkpoints/a", "job/.lock", "old/subsets.jsonl", "saved/rows.json", "job"]:
        with pytest.raises(UserError, match="--out"):
            check_output(out, *inputs)
    for out in ("job/predicted.csv", "old/predicted.csv", "saved/a.csv", "earlier.csv", "result.json", "new/a.csv"):
        assert check_output(out, *inputs) == tmp_path / out
    assert check_output("new", folder=True) == tmp_path / "new"
    for out in ("splits", "data.csv"):
        with pytest.raises(UserError, match="new or empty folder"):
            check_output(out, folder=True)


@pytest.mark.parametrize("library", ["torch", "safetensors", "orbax"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # From Orbax's abandoned writes.
def test_any_librarys_failure_for_lack_of_room_is_an_os_error(tmp_path, model, library, monkeypatch):
    """A limit on the size of files stands in for a full disk."""
    array = np.ones(10_000, np.float32)
    target = put(tmp_path / "out")
    torch = pytest.importorskip("torch") if library == "torch" else None

    def write():
        if library == "orbax":
            return save_model(model, tmp_path / "model")
        with replacing(target) as path:
            torch.save(torch.tensor(array), path) if torch else safetensors.numpy.save_file({"a": array}, path)

    # Under the limit, a late import would leave a truncated .pyc file behind.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG and contents(tmp_path) == {"out": b"mine"}


def test_short_work_is_saved_only_when_the_job_can_afford_it(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(checkpoints, "monotonic", lambda: clock[0])

    def work_for(seconds, memory, name):
        memory.restore(name)
        clock[0] += seconds
        memory.save(name, [np.arange(3), 1, 0.1])
        return memory.restore(name)

    def meanwhile(work):
        assert work_for(2, work.checkpoints, "short") is None
        assert [each.tolist() for each in work_for(10, work.checkpoints, "long")] == [[0, 1, 2], 1, 0.1]
        assert work_for(2, work.checkpoints, "late") is not None

    job(tmp_path, meanwhile=meanwhile)


def test_a_job_on_a_script_notices_new_code_and_new_weights(tmp_path):
    code = "import pathlib, trader_jax as tj\ndef load():\n"
    code += "    share = float((pathlib.Path(__file__).parent / 'share').read_text())\n"
    code += "    return tj.wrap(lambda texts: [share] * len(texts), ['neg', 'pos'])\n"
    script = put(tmp_path / "mine.py", code)
    data = {"text": ["good film", "dull film"], "label": ["pos", "neg"]}

    def audit():
        return trader_jax.audit(f"{script}:load", data, workdir=tmp_path / "audit")["resumed"]

    put(tmp_path / "share", "0.2")
    assert not audit() and audit()
    for share, more in (("0.3", ""), ("0.2", "CHANGED = True\n")):
        put(tmp_path / "share", share)
        put(script, code + more)
        with pytest.raises(UserError, match="'model'"):
            audit()


def test_a_command_in_the_users_own_folder_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("checkpoints/epoch3.npz", "result.json", "report.html"):
        put(Path(name))
        with pytest.raises(UserError, match="Choose another work folder"):
            trader_jax.train(RELEASE / "reviews.csv", workdir=".")
        assert contents(tmp_path) == {name: b"mine"}
        Path(name).unlink()


def test_models_without_a_folder_have_fingerprints(tmp_path, model):
    script = put(tmp_path / "mine.py", "def load(): ...")
    first = file_fingerprint(f"{script}:load")
    assert file_fingerprint(f"{shutil.copy(script, tmp_path / 'moved.py')}:load") == first
    assert file_fingerprint(f"{script}:other") != first != file_fingerprint(f"{put(script, '# edited')}:load")

    def function(share):
        return FunctionModel(lambda texts: np.array([[share, 1 - share]] * len(texts)), ("neg", "pos"))

    models = [model, load_model(RELEASE / "train"), load_model(RELEASE / "repair"), *map(function, (0.2, 0.2, 0.3))]
    prints = [model_fingerprint(each, ["good"]) for each in models]
    assert [prints.index(each) for each in prints] == [0, 0, 2, 3, 3, 5]


def test_an_input_file_may_change_only_until_it_has_been_read(tmp_path):
    files = {name: [tmp_path / name] for name in ("read", "unread")}
    for name in files:
        (tmp_path / name).write_text("first")
    folder = str(tmp_path / "job")
    job(folder, meanwhile=lambda work: InputFiles(folder, files).record(work.checkpoints, "read"))

    (tmp_path / "unread").write_text("second")
    InputFiles(folder, files).check_unchanged()
    (tmp_path / "read").write_text("second")
    with pytest.raises(UserError, match="'read' have changed"):
        InputFiles(folder, files).check_unchanged()
