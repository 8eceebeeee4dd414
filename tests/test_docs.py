import functools
import re
import runpy
import shlex
from pathlib import Path

import pytest
from absl import flags
from helpers import reviews, write_csv

import trader_jax as tj
from trader_jax.cli.flags import define_flags, parse, read_config
from trader_jax.cli.main import main
from trader_jax.commands.catalogue import COMMANDS
from trader_jax.config import Config

ROOT = Path(__file__).parents[1]
TEXT = "\n".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))])


def test_python_examples_run():
    examples = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


def test_documented_commands_have_real_flags(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = re.findall(r"^trader-jax (.*)", TEXT.replace("\\\n", " "), re.MULTILINE)
    for line in lines + [f"{name} {command.example}" for name, command in COMMANDS.items()]:
        arguments, values = shlex.split(line), flags.FlagValues()
        define_flags(COMMANDS[arguments[0]].config, values)
        parse(values, arguments)
        assert isinstance(read_config(COMMANDS[arguments[0]].config, values), Config)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.py")), ids=lambda path: path.name)
def test_config_files_load(path):
    variants = ["", "quick", "cpu"] if path.parent.name == "study" else [""]
    assert all(isinstance(runpy.run_path(path)["get_config"](variant), Config) for variant in variants)


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("reviews.csv", reviews(400))
    for line in re.findall(r"^trader-jax (.*)", (ROOT / "docs" / "tutorial.md").read_text(), re.MULTILINE):
        main(shlex.split(line))
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 4
    assert len((tmp_path / "predicted.csv").read_text().splitlines()) == 401


def test_links_lead_to_pages_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, (page.name, anchor)


def test_the_generated_reference_is_up_to_date():
    for page, write in runpy.run_path(ROOT / "docs" / "generate_reference.py")["PAGES"].items():
        assert (ROOT / "docs" / page).read_text(encoding="utf-8") == write(), "Run docs/generate_reference.py."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("pytorch", "repaired.pt"),
        ("hugging-face", "fixed-bert/model.safetensors"),
        ("wrong-labels", "runs/cleaned/model"),
        ("ci-gate", "runs/regression/report.html"),
        ("logged-answers", "runs/better/best"),
        ("live-texts", "routed.csv"),
        ("llm", "runs/cheap/best"),
    ],
)
def test_a_how_to_page_runs(page, made, tmp_path, monkeypatch):
    """As written, but for short trainings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tj, "repair", functools.partial(tj.repair, steps=50))
    rows, names = reviews(400), {}
    if page == "llm":
        rows = [(text, {"neg": "negative", "pos": "positive"}[label]) for text, label in rows]
    if page == "live-texts":
        rows[300::5] = [(f"when does parcel {number} arrive", "other") for number in range(20)]
    for name, some in {"reviews": rows, "train": rows[:300], "dev": rows[300:350], "test": rows[350:]}.items():
        write_csv(f"{name}.csv", some)
    write_csv("live.csv", [(f"{text} today",) for text, _ in reviews(100, seed=1)], header=("text",))
    log = [(text, label, "pos", 0.9, label) for text, label in rows[300:]]
    write_csv("log.csv", log, header=("text", "label", "prediction", "confidence", "new_prediction"))
    if page == "hugging-face":
        from test_transformers import tiny

        tiny(tmp_path / "base", "bert", language=True)
        tj.run("export", model=tj.train("train.csv", model="base", steps=5), format="transformers", out="my-bert")
    short = {
        "train": ["--hidden=8", "--steps=300", "--learning_rate=0.01"],
        "check": ["--steps=50"],
        "repair": ["--steps=50"],
    }
    source = (ROOT / "docs" / "how-to" / f"{page}.md").read_text(encoding="utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", source, re.DOTALL):
        if language == "py":
            exec(code, names)
        for _, command, *arguments in map(shlex.split, code.splitlines()) if language == "bash" else ():
            main([command, *arguments, *short.get(command, ())])
    assert Path(made).exists()
