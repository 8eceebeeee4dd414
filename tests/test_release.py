"""What the user docs of the last release show still works. Additions pass, and removals fail.

`documented.json` has the signatures of that release's docs/functions.md, and the flags of its docs/commands.md.
"""

import ast
import dataclasses
import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import trader_jax as tj
from trader_jax import config
from trader_jax.cli.main import main

SAMPLES = Path(__file__).parent / "samples"
CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"
DOCUMENTED = json.loads((SAMPLES / "release_0.2.0" / "documented.json").read_text())
COMMAND_FUNCTIONS = ("train", "check", "repair", "audit", "explain")

RNN = "--data=reviews.csv --hidden=4 --steps=200 --learning_rate=0.02"
SYSTEM = "--data=code.csv --dim=4 --hidden=4 --max_length=8 --steps=50 --learning_rate=0.02"
SEARCH = "--regulation_steps=20 --candidates=2"
# The jobs whose finished folders of release 0.1.0 lie among the samples, under the same names.
STORED_JOBS = {
    "train": f"train {RNN}",
    "system": f"train --system=codenn {SYSTEM}",
    "repair": f"repair {RNN} {SEARCH} --model=train --method=trader",
    "audit": "audit --data=reviews.csv --model=train --limit=30 --threshold=0.6",
}
SCORES = "accuracy,macro_f1,low,high,confusion"
# Each job with its documented files and result keys. `a:b,c` stands for the keys b and c of a, or of its first item.
DOCUMENTED_RESULTS = [
    (STORED_JOBS["train"], "model", f"test:{SCORES} validation:{SCORES} majority:{SCORES} skipped"),
    (STORED_JOBS["audit"], "subsets.jsonl", "accuracy masking sis suspects findings verdict"),
    (
        "check --data=reviews.csv --model=train",
        "errors.csv labels.csv",
        "causes unexplained classes measurements copies failed_gates skipped",
    ),
    ("explain --model=train --text='a good film'", "", "explanations:text,prediction,words,subset,flip"),
    (
        "diagnose --data=reviews.csv --model=train",
        "",
        "diagnosis:r2_oracle,r2_buggy,faulty,scores,trust,stable,diverged_words,diverged_texts",
    ),
    pytest.param(
        STORED_JOBS["repair"],
        "model",
        "before after majority tfidf gain:accuracy,low,high verdict worse_classes causes remedies method diagnosis "
        "diagnosis_after moved_words",
        marks=pytest.mark.slow,
    ),
    pytest.param(f"compare {RNN} --methods=regularized --folds=2", "", "methods:regularized", marks=pytest.mark.slow),
    pytest.param(
        STORED_JOBS["system"],
        "model",
        "metric test:score,low,high floor:score,low,high baseline:score,low,high",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        f"study --system=codenn {SYSTEM} --mask_rates=0.4 --noby_word --ensemble=1 --max_train=60 --max_test=20",
        "",
        "scores scores_masked floor baseline baseline_whole_text all_masked kept verdict sets",
        marks=pytest.mark.slow,
    ),
]


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES / "release_0.1.0", tmp_path / "copy"))


def finished(line, workdir):
    main([*shlex.split(line), f"--workdir={workdir}"])
    return json.loads(Path(workdir, "result.json").read_text())


@pytest.mark.parametrize(("name", "documented"), DOCUMENTED["functions"].items())
def test_a_documented_call_still_binds_with_its_defaults(name, documented):
    member = getattr(tj, name)
    if documented is None:
        assert issubclass(member, Exception)
        return
    then = ast.parse(f"def f{documented}: ...").body[0].args
    now = inspect.signature(member.__init__ if inspect.isclass(member) else member).parameters
    names = [name for name in now if name != "self"]
    positional = [each.arg for each in then.args]
    assert names[: len(positional)] == positional
    defaults = dict(zip(positional[::-1], then.defaults[::-1], strict=False))
    defaults |= {each.arg: default for each, default in zip(then.kwonlyargs, then.kw_defaults, strict=True) if default}
    for parameter, default in defaults.items():
        assert ast.literal_eval(default) in (..., now[parameter].default)
    needed = {name for name in names if now[name].default is inspect.Parameter.empty}
    assert needed <= {each.arg for each in [*then.args, *then.kwonlyargs, then.vararg, then.kwarg] if each} - set(
        defaults
    )


@pytest.mark.parametrize("command", DOCUMENTED["flags"])
def test_a_documented_flag_keeps_its_default_and_choices(command, capsys):
    main([command, "--help"])
    lines = dict(re.findall(r"^  --(\S+) +(.*)", capsys.readouterr().out, re.MULTILINE))
    fields = {field.name for field in dataclasses.fields(getattr(config, f"{command.title()}Config"))}
    for entry in DOCUMENTED["flags"][command]:
        flag, _, choices = entry.partition(" in ")
        if flag == "threshold=0.9":
            # An audit now lowers it for an unsure model. The changelog has the upgrade step.
            flag = "threshold"
            assert "By default 0.9" in lines[flag] and "--threshold=0.9" in CHANGELOG.read_text(encoding="utf-8")
        assert flag in lines and flag.partition("=")[0] in fields
        assert set(filter(None, choices.split(","))) <= set(re.findall(r"\w+", lines[flag].partition("One of:")[2]))


@pytest.mark.parametrize("command", COMMAND_FUNCTIONS)
def test_a_commands_function_names_every_flag_with_its_default(command):
    parameters = inspect.signature(getattr(tj, command)).parameters
    fields = dataclasses.fields(getattr(config, f"{command.title()}Config"))
    assert set(parameters) == {field.name for field in fields}
    for field in fields:
        assert parameters[field.name].default == (None if field.default == "" else field.default)
        assert parameters[field.name].annotation is not inspect.Parameter.empty
    with pytest.raises(tj.UserError, match="Did you mean 'workdir'"):
        getattr(tj, command)(workdri="here")


@pytest.mark.parametrize(("line", "files", "keys"), DOCUMENTED_RESULTS, ids=lambda value: value.partition(" ")[0])
def test_documented_files_and_result_keys_are_there(in_a_copy, line, files, keys):
    result = finished(line, "fresh")
    assert {"report.html", *files.split()} <= {path.name for path in Path("fresh").iterdir()}
    for entry in [*keys.split(), "config", "summary", "notes", "resumed", "run:seed,versions,devices,inputs"]:
        key, _, inner = entry.partition(":")
        assert key in result
        if inner:
            assert set(inner.split(",")) <= set(result[key][0] if isinstance(result[key], list) else result[key])


@pytest.mark.parametrize("job", STORED_JOBS)
def test_a_finished_work_folder_of_0_1_0_returns_its_result(in_a_copy, job):
    stored = json.loads(Path(job, "result.json").read_text())
    outputs = {path: path.read_bytes() for path in [*Path(job).glob("model/*.json"), *Path(job).glob("*.jsonl")]}
    for _ in range(2):
        assert finished(STORED_JOBS[job], job) == stored | {"resumed": True}
    assert outputs == {path: path.read_bytes() for path in outputs}
    assert "<html" in Path(job, "report.html").read_text()


@pytest.mark.parametrize("job", STORED_JOBS)
def test_a_finished_work_folder_of_0_1_0_refuses_other_settings(in_a_copy, job, capsys):
    with pytest.raises(SystemExit):
        finished(f"{STORED_JOBS[job]} --seed=1", job)
    assert "seed" in capsys.readouterr().err
