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


def test_a_model_from_elsewhere_is_not_sent_to_be_checked_on_rows_that_may_be_its_own():
    explain = functools.partial(tj.run, "explain", model="mine.py:estimator", data="train.csv", limit=1)
    assert f"data='{steps.HELD_OUT_ROWS}'" in steps.next_step(explain()).command
    assert "test_data='test.csv'" in steps.next_step(explain(test_data="test.csv")).command
