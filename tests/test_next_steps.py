"""Each next step that a command offers runs as it is printed, and scores no row that its model was trained on."""

import functools
import json
import shlex
from pathlib import Path

import pytest
from helpers import reviews, write_csv
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import trader_jax as tj
from trader_jax.cli.main import main
from trader_jax.report import next_step as steps

ROWS = reviews(300)
TRAINED = ROWS[:120]
SPLITS = "--data=train.csv --validation_data=dev.csv --test_data=test.csv"
MODELS = """
import pandas as pd
import trader_jax as tj
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline


def estimator():
    rows = pd.read_csv("train.csv")
    return tj.wrap(make_pipeline(TfidfVectorizer(), MultinomialNB()).fit(rows.text, rows.label))


def function():
    return tj.wrap(lambda texts: [0.9 if "good" in text else 0.2 for text in texts], ["neg", "pos"])
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A user's folder, with a file for each placeholder of a next step."""
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MODELS)
    files = {"train.csv": TRAINED, "dev.csv": ROWS[120:180], "test.csv": ROWS[180:240]}
    for name, rows in (files | {steps.NEW_ROWS: ROWS[240:], steps.HELD_OUT_ROWS: ROWS[120:180]}).items():
        write_csv(name, rows)
    write_csv(steps.YOUR_ROWS, ROWS[120:])
    log = [(text, label, "pos", label) for text, label in ROWS[120:240]]
    write_csv("log.csv", log, header=("text", "label", "answer", steps.NEW_COLUMN))
    texts, labels = zip(*TRAINED, strict=True)
    tj.save_model(tj.wrap(make_pipeline(TfidfVectorizer(), MultinomialNB()).fit(texts, labels)), steps.NEW_MODEL)


def follow(command, count, capsys):
    """Runs the command and up to `count` of the steps that follow it. Gives the commands' names."""
    names = []
    for _ in range(count + 1):
        _, name, *flags = shlex.split(command)
        main([name, *flags])
        names.append(name)
        folder = Path(next(flag for flag in flags if flag.startswith("--workdir=")).partition("=")[2])
        if name == "check":
            examined = tj.Result(json.loads((folder / "result.json").read_text()), folder=folder).table("labels")
            held_out = set(examined.text[examined.split == "validation"])
            assert held_out and not held_out & {text for text, _ in TRAINED}
        command = capsys.readouterr().out.splitlines()[-1].strip()
        if not command.startswith("trader-jax "):
            break
    return names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (f"check --model=mine.py:estimator {SPLITS}", ["check", "repair"]),
        (f"check --model=mine.py:function {SPLITS}", ["check", "check"]),
        (f"audit --model=mine.py:function {SPLITS}", ["audit", "explain", "check"]),
        ("check --data=train.csv --validation_data=log.csv --prediction_column=answer", ["check", "repair", "audit"]),
        ("explain --model=mine.py:estimator --data=train.csv --limit=2", ["explain", "check", "repair"]),
        ("explain --model=mine.py:estimator --data=train.csv --text=good", ["explain", "check", "repair"]),
        (f"diagnose --model=runs/lstm {SPLITS}", ["diagnose", "check"]),
    ],
)
def test_the_next_steps_run_as_printed(first, expected, capsys):
    if "runs/lstm" in first:
        main(shlex.split(f"train {SPLITS} --hidden=8 --steps=50 --workdir=runs/lstm"))
    assert follow(f"trader-jax {first} --workdir=runs/first", len(expected) - 1, capsys) == expected


@pytest.mark.slow
def test_the_steps_that_repair_again_run_as_printed(capsys):
    main(shlex.split(f"train {SPLITS} --hidden=8 --steps=50 --workdir=runs/lstm"))
    shared = f"--model=runs/lstm {SPLITS}"
    main(shlex.split(f"repair {shared} --method=original --steps=20 --teacher_epochs=0.3 --workdir=runs/same"))
    with_teacher = capsys.readouterr().out.splitlines()[-1]
    assert "--teacher=" in with_teacher and follow(with_teacher, 0, capsys) == ["repair"]
    assert tj.load_model("runs/taught").classifier.architecture.hidden == 8

    audited = tj.audit("runs/lstm", "train.csv", validation_data="dev.csv", limit=5, workdir="runs/audit")
    ignoring = steps.next_step(audited | {"suspects": [{"word": "green"}]}).command
    assert follow(f"{ignoring} --steps=20", 0, capsys) == ["repair"]
    assert "green" not in tj.load_model("runs/ignoring").words("a green film")


def offered(result, **changes):
    """The command that a result offers, had it come out with these changes."""
    return steps.next_step(dict(result) | changes).command


@pytest.mark.slow
def test_the_step_after_a_comparison_keeps_its_network_and_schedule(capsys):
    flags = {"data": "train.csv", "hidden": 8, "steps": 20, "methods": "regularized", "folds": 1}
    compared = tj.run("compare", workdir="runs/compare", **flags)
    command = offered(compared, methods={"regularized": {"accuracy": 0.9, "verdict": "improved"}})
    assert "--steps=20" in command and follow(command, 0, capsys) == ["repair"]
    assert tj.load_model("runs/repair").classifier.architecture.hidden == 8


@pytest.mark.slow
def test_a_repair_that_learned_its_validation_rows_can_be_checked_again(capsys):
    flags = {"hidden": 8, "steps": 20, "method": "original", "workdir": "runs/repair"}
    repaired = tj.repair(None, "train.csv", validation_data="dev.csv", test_data="test.csv", **flags)
    command = offered(repaired, config=repaired["config"] | {"teacher": "an_encoder"})
    assert follow(command, 0, capsys) == ["check"]


@pytest.mark.slow
def test_the_step_after_an_import_runs_as_printed(capsys):
    torch = pytest.importorskip("torch")
    words = ["<unk>", *sorted({word for text, _ in TRAINED for word in text.split()})]
    layers = {"table": torch.nn.Embedding(len(words), 4), "rnn": torch.nn.GRU(4, 5), "head": torch.nn.Linear(5, 2)}
    torch.save(torch.nn.ModuleDict(layers).state_dict(), "model.pt")
    Path("vocab.txt").write_text("\n".join(words))
    first = "trader-jax import --weights=model.pt --vocab=vocab.txt --labels=neg,pos --workdir=runs/first"
    assert follow(first, 1, capsys) == ["import", "check"]


@pytest.mark.slow
def test_the_step_after_the_demo_runs_beside_an_earlier_check(capsys):
    tj.check("mine.py:estimator", "dev.csv", workdir="runs/check")
    main(shlex.split(offered({"command": "demo", "config": {"workdir": "runs/demo"}}))[1:])
    assert Path("runs/check_2/errors.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [{"model": "mine.py:estimator", "validation_data": "dev.csv"}, {"model": None, "prediction_column": "answer"}],
    ids=["model", "log"],
)
def test_the_steps_for_causes_without_a_remedy_run_as_printed(source, capsys):
    flags = {"data": "train.csv", "validation_data": "log.csv", "workdir": "runs/first"} | source
    checked = tj.check(**flags)
    for kind in ("leak", "confused_classes", "out_of_scope"):
        assert follow(offered(checked, causes=[{"kind": kind}]), 0, capsys) == ["check"]


@pytest.mark.slow
def test_the_step_for_texts_out_of_scope_gives_a_model_that_declines(capsys):
    for name, start in (("dev.csv", 120), ("test.csv", 180)):
        others = [(f"weather report {start + number} for sunday", "other") for number in range(40)]
        write_csv(name, ROWS[start : start + 60] + others)
    first = f"trader-jax check --model=mine.py:estimator {SPLITS} --workdir=runs/first"
    assert follow(first, 2, capsys) == ["check", "repair", "audit"]
    best = tj.load_model("runs/repair/best")
    assert best.labels[best.classify(["weather report for sunday"]).decisions[0]] == "other"


def test_a_model_from_elsewhere_is_not_sent_to_be_checked_on_rows_that_may_be_its_own():
    explain = functools.partial(tj.run, "explain", model="mine.py:estimator", data="train.csv", limit=1)
    assert f"data='{steps.HELD_OUT_ROWS}'" in steps.next_step(explain()).command
    assert "test_data='test.csv'" in steps.next_step(explain(test_data="test.csv")).command
