import csv
import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import on_cpus, reviews, run, same_bits, write_csv

import trader_jax
from trader_jax import load_model, save_model
from trader_jax.cli.main import main
from trader_jax.commands.catalogue import COMMANDS
from trader_jax.data.tokenizer import fingerprint

ROOT = Path(__file__).parents[1]
QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.01, "regulation_steps": 50, "candidates": 3}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_inspect_prints_only_json(reviews_csv, tmp_path, capsys):
    (tmp_path / "v.txt").write_text("good 1 2\nbad 3 4\ngood 5 6\n")
    run("inspect", data=reviews_csv, vectors=tmp_path / "v.txt")
    found = json.loads(capsys.readouterr().out)
    assert found["rows"] == sum(found["classes"].values()) == 400
    assert (found["vectors"]["words"], found["vectors"]["dim"]) == (2, 2) and 0 < found["vectors"]["coverage"] < 0.1


def test_diagnose_uses_the_models_own_validation_rows(trained, reviews_csv, tmp_path):
    earlier = json.loads((trained / "result.json").read_text())
    found = run("diagnose", data=reviews_csv, model=trained / "model", workdir=tmp_path, seed=9)
    assert found["held_out"] == earlier["validation"]
    assert found["diagnosis"]["trust"] == "low" and found["diagnosis"]["diverged_words"]


@pytest.mark.parametrize("method", ["trader", "trader_artifact"])
def test_repair_reports_what_the_saved_models_do(trained, reviews_csv, tmp_path, method):
    found = run("repair", data=reviews_csv, model=trained, workdir=tmp_path, method=method, **QUICK)
    old, new = load_model(trained), load_model(tmp_path / "model")
    test = [(text, label) for text, label in reviews(400) if fingerprint(text) in new.record.test]
    for key, model in (("before", old), ("after", new)):
        said = np.array(model.labels)[model.probabilities(text for text, _ in test).argmax(axis=1)]
        assert found[key]["accuracy"] == np.mean(said == [label for _, label in test])
    assert found["gain"]["accuracy"] == pytest.approx(found["after"]["accuracy"] - found["before"]["accuracy"])
    assert found["method"] == method and found["moved_words"] and new.record == old.record


@pytest.mark.parametrize("method", ["trader", pytest.param("auto", marks=pytest.mark.slow)])
def test_scrambled_test_labels_change_nothing_in_the_repaired_model(reviews_csv, tmp_path, method):
    """Nor do words that only the test texts have: they reach neither the vocabulary nor the vectors."""
    rows, results = reviews(60, seed=1), []
    scrambled = zip(rows, np.random.default_rng(0).permutation([label for _, label in rows]), strict=True)
    tests = {"true": rows, "scrambled": [(f"{text} zebra zebra", label) for (text, _), label in scrambled]}
    for name, test in tests.items():
        test = write_csv(tmp_path / f"{name}.csv", test)
        results.append(run("repair", data=reviews_csv, test_data=test, workdir=tmp_path / name, method=method, **QUICK))
    first, second = (load_model(tmp_path / name) for name in tests)
    assert same_bits(first.classifier, second.classifier) and first.tokenizer.vocabulary == second.tokenizer.vocabulary
    assert results[0]["repair"] == results[1]["repair"]
    assert results[0]["after"]["accuracy"] > results[1]["after"]["accuracy"]


def test_predict_keeps_order_empty_rows_and_formulas_as_text(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["the film was great", "", "=1+1", "+cmd", "-2", "@x", "the plot is awful", "two\nlines"]
    write_csv("new.csv", enumerate(texts), header=("id", "text"))
    shutil.copytree(trained / "model", "relative")
    run("predict", model="relative", data="new.csv", out="out/said.csv")
    rows = read_csv(tmp_path / "out" / "said.csv")
    assert list(rows[0]) == ["text", "prediction", "p_neg", "p_pos"]
    assert [row["text"] for row in rows] == [texts[0], "", "'=1+1", "'+cmd", "'-2", "'@x", *texts[6:]]
    assert (rows[0]["prediction"], rows[6]["prediction"]) == ("pos", "neg")
    assert all(float(row["p_neg"]) + float(row["p_pos"]) == pytest.approx(1, abs=1e-5) for row in rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data=missing.csv", "does not exist"),
        ("train", "--data is needed"),
        ("train --data={data} --hiden=3", "Did you mean 'hidden'"),
        ("train --data={data} --hidden=0", "--hidden must be at least 1"),
        ("train --data={data} --hidden=many", "--hidden"),
        ("train --data={data} --learning_rate=nan", "--learning_rate"),
        ("train --data={data} --vectors={data} --workdir={work}/new", "line 1"),
        ("train --data={data} --hidden=9 --steps=300 --learning_rate=0.01", "other settings ('hidden')"),
        ("repair --data={data}", "the work of a train job"),
        ("train --data={data} --config=missing.py:quick", "config file"),
        ("train --data={data} --workdir={data}/below", "cannot be written"),
        ("train {data}", "belongs to no flag"),
        ("repair --data={data} --method=tradr", "Did you mean 'trader'"),
        ("repair --data={data} --theta=200%", "--theta"),
        ("repair --data={data} --model={work}/model", "another work folder"),
        ("diagnose --data={data} --model={data}", "not a saved model"),
        ("repare", "Did you mean 'repair'"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_keeps_earlier_results(trained, reviews_csv, capsys, arguments, message):
    before = contents(trained)
    command, *flags = arguments.format(data=reviews_csv, work=trained).split()
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main([command, f"--workdir={trained}", *flags])
    errors = capsys.readouterr().err
    assert stop.value.code == 2 and message in errors and len(errors.splitlines()) == 1
    assert contents(trained) == before


def test_a_failed_save_keeps_the_earlier_model(trained, tmp_path, monkeypatch):
    model = load_model(trained)
    save_model(model, tmp_path / "model")
    before = contents(tmp_path)

    def full_disk(*arguments, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_model(dataclasses.replace(model, labels=("a", "b")), tmp_path / "model")
    assert contents(tmp_path) == before


def test_foreign_damaged_and_newer_folders_are_refused(trained, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(trader_jax.UserError, match="will not be replaced"):
        save_model(load_model(trained), tmp_path)
    folder = shutil.copytree(trained / "model", tmp_path / "model")
    shutil.rmtree(folder / "weights")
    with pytest.raises(trader_jax.UserError, match="damaged"):
        load_model(folder)
    (folder / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(trader_jax.UserError, match="newer"):
        load_model(folder)


def test_flags_override_a_config_file(reviews_csv, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from trader_jax.config import TrainConfig\n"
        "def get_config(variant):\n    return TrainConfig(cell=variant, hidden=4, steps=7)\n"
    )
    found = run("train", config=f"{tmp_path / 'mine.py'}:gru", data=reviews_csv, workdir=tmp_path, hidden=3)
    assert (
        found["model"]["architecture"]["cell"]["kind"],
        found["model"]["architecture"]["hidden"],
        found["steps"],
    ) == ("gru", 3, 7)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_flag(name, capsys):
    main([name, "--help"])
    shown = capsys.readouterr().out
    assert all(f"--{field.name}" in shown for field in dataclasses.fields(COMMANDS[name].config))


def test_importing_is_light_and_every_export_exists():
    program = "import sys, trader_jax, trader_jax.cli.main; assert not {'jax', 'datasets'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert all(callable(getattr(trader_jax, name)) for name in trader_jax.__all__)


def test_the_demo_reads_reviews_of_both_classes():
    from trader_jax.commands.demo import demo_rows

    try:
        counts = demo_rows().class_counts()
    except trader_jax.UserError as missing:
        pytest.skip(str(missing))
    assert set(counts) == {"negative", "positive"} and sum(counts.values()) == 6500 and min(counts.values()) > 3000


@pytest.mark.slow
def test_a_launch_script_prints_no_library_logs(tmp_path):
    data = write_csv(tmp_path / "reviews.csv", reviews(100))
    script = [
        sys.executable,
        ROOT / "launch" / "train.py",
        f"--data={data}",
        "--steps=2",
        f"--workdir={tmp_path / 'w'}",
    ]
    done = subprocess.run(script, check=True, capture_output=True, text=True)
    assert "Test accuracy" in done.stdout and not re.search(r"^I\d{4} ", done.stderr, re.MULTILINE)


@pytest.mark.slow
def test_replay_gives_the_published_figures(real_data, tmp_path):
    script = [
        sys.executable,
        ROOT / "launch" / "replay.py",
        f"--artifact={real_data / 'trader'}",
        f"--out={tmp_path / 'r.csv'}",
    ]
    subprocess.run(script, check=True)
    published = {tuple(row.values())[:4]: row for row in read_csv(real_data / "trader" / "published.csv")}
    rows = read_csv(tmp_path / "r.csv")
    assert len(rows) == 9
    for row in rows:
        for column, tolerance in {"original": 0, "rs": 0, "trader": 0, "r2_oracle": 0.0015, "r2_buggy": 0.0015}.items():
            assert abs(float(row[column]) - float(published[tuple(row.values())[:4]][column])) <= tolerance


@pytest.mark.slow
def test_the_demo_finds_and_mends_the_cut_texts(tmp_path, in_browser):
    # In a process of its own, since the other tests turn the compiler's optimisations off.
    command = [sys.executable, "-m", "trader_jax", "demo", f"--workdir={tmp_path}"]
    subprocess.run(command, env=on_cpus() | {"XLA_FLAGS": ""}, check=True)
    found = json.loads((tmp_path / "result.json").read_text())
    assert "truncation" in [cause["kind"] for cause in found["check"]["causes"][:2]] and found["verdict"] == "improved"
    assert found["after"]["accuracy"] > found["before"]["accuracy"] + 0.05
    assert "truncation" in [trial["cause"] for trial in found["remedies"] if trial["kept"]]
    assert "Texts cut short" in found["summary"][2] and "The words that decide" in in_browser(tmp_path)
