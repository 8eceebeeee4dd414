import re
import runpy
import shlex
from pathlib import Path

import pytest
from absl import flags
from helpers import reviews, write_csv

from trader_jax.cli.flags import define_flags, parse, read_config
from trader_jax.cli.main import main
from trader_jax.config import Config
from trader_jax.jobs.commands import COMMANDS

ROOT = Path(__file__).parents[1]
TEXT = "\n".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])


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
    assert isinstance(runpy.run_path(path)["get_config"](""), Config)


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("reviews.csv", reviews(400))
    for line in re.findall(r"^trader-jax (.*)", (ROOT / "docs" / "tutorial.md").read_text(), re.MULTILINE):
        main(shlex.split(line))
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 4
    assert len((tmp_path / "predicted.csv").read_text().splitlines()) == 401


def test_links_lead_to_pages_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, (page.name, anchor)
