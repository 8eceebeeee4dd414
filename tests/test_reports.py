import html
import re
import shlex
import shutil
from html.parser import HTMLParser

import pytest
from absl import flags
from helpers import reviews, run, write_csv

import trader_jax as tj
from trader_jax.cli.flags import define_flags, parse, read_config
from trader_jax.cli.main import main
from trader_jax.commands.catalogue import COMMANDS
from trader_jax.config.base import require
from trader_jax.report.next_step import next_step
from trader_jax.report.page import render

NAMES = {"pos": '"><script>console.error(1)</script>', "neg": "<!-- onload=x"}
QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.01}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *(name for name, _ in attributes)]

    def handle_comment(self, comment):
        self.tags.append("comment")

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    data = write_csv(root / "<img src=x>.csv", [(f"</script> {text}", NAMES[label]) for text, label in reviews(400)])
    results = {"train": tj.run("train", data=data, workdir=root / "train", **QUICK)}
    repairing = {"regulation_steps": 50, **QUICK}
    for command, more in {
        "diagnose": {},
        "check": {},
        "repair": {"method": "trader_artifact", **repairing},
        "compare": {"methods": "trader_artifact", **repairing},
        "audit": {"threshold": 0.6},
    }.items():
        results[command] = run(command, data=data, model=root / "train", workdir=root / command, **more)
    (root / "demo").mkdir()
    demo = results["repair"] | {"command": "demo", "page": "demo", "audit": results["audit"]}
    (root / "demo" / "report.html").write_text(render(demo), encoding="utf-8")
    return root, results


@pytest.mark.parametrize("kind", ["train", "diagnose", "check", "repair", "compare", "audit", "demo"])
def test_markup_in_texts_labels_and_names_stays_text(folders, kind, in_browser):
    page = Page(in_browser(folders[0] / kind))
    assert not set(page.tags) & {"img", "src", "comment", "onload"}
    assert page.tags.count("script") == 1 and all(name in page.text for name in (*NAMES.values(), "<img src=x>"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_pages_own_script_runs_and_no_other(folders, in_browser, tmp_path):
    root, results = folders
    assert f">12 of {len(results['audit']['examples'])}</output>" in in_browser(root / "audit")
    page = (root / "audit" / "report.html").read_text(encoding="utf-8")
    (tmp_path / "report.html").write_text(page.replace("</body>", "<script>1</script></body>"), encoding="utf-8")
    with pytest.raises(AssertionError):
        in_browser(tmp_path)


def test_a_result_shows_itself_in_a_notebook(folders):
    root, results = folders
    assert html.escape((root / "train" / "report.html").read_text(encoding="utf-8")) in results["train"]._repr_html_()
    with pytest.raises(tj.UserError, match="Did you mean 'hidden'"):
        tj.run("train", hiden=3)


@pytest.mark.parametrize("kind", ["train", "diagnose", "check", "repair", "audit"])
def test_a_report_opens_with_the_answer_and_a_next_command_that_is_valid(folders, kind):
    root, results = folders
    page, step = (root / kind / "report.html").read_text(encoding="utf-8"), next_step(results[kind])
    assert page.index('class="answer"') < page.index("<b>Next.</b>") < page.index("<h2")
    assert re.findall("<h2.*?>(.*?)</h2>", page)[-1] == "Method and settings"
    terms = re.findall("<dt>(.*?)</dt>", page)
    assert terms and len(terms) == len(set(terms))
    _, *arguments = shlex.split(step.command)
    define_flags(COMMANDS[arguments[0]].config, values := flags.FlagValues())
    parse(values, arguments)
    require(config := read_config(COMMANDS[arguments[0]].config, values))
    assert config.data == results[kind]["config"]["data"] and config.workdir != str(root / kind)


def test_the_next_command_keeps_the_datas_flags_and_runs(tmp_path, capsys):
    data = write_csv(tmp_path / "my reviews.csv", reviews(200), header=("said", "mood"))
    run("train", data=data, text_column="said", label_column="mood", seed=3, workdir=tmp_path / "train", **QUICK)
    last = capsys.readouterr().out.splitlines()[-1]
    assert "--seed=3" in last and "--label_column=mood" in last
    main(shlex.split(last)[1:])
    assert (
        tmp_path / "check" / "report.html"
    ).exists() and "trader-jax repair" in capsys.readouterr().out.splitlines()[-1]


def test_help_lists_every_command_once_with_the_everyday_ones_first(capsys):
    main(["--help"])
    names = re.findall(r"^  (\w+) ", capsys.readouterr().out, re.MULTILINE)
    assert sorted(names) == sorted(COMMANDS) and names[:3] == ["demo", "check", "repair"]


def test_no_report_is_wider_than_the_screen(folders, overflow):
    pages = {report.parent.name: overflow(report.parent) for report in folders[0].glob("*/report.html")}
    assert len(pages) == 7 and not any(pages.values()), pages


@pytest.mark.parametrize("width", [1280, 375])
def test_the_filters_work_on_10000_errors_of_150_classes_and_lay_out_only_a_page(folders, browser, width):
    checked, labels = folders[1]["check"], [f"a_long_name_of_class_{n}" for n in range(150)]
    errors = [
        {"text": f"text {n}.", "label": labels[n % 150], "prediction": labels[0], "confidence": 0.9, "causes": ""}
        for n in range(10_000)
    ]
    classes = [checked["classes"][0] | {"label": label} for label in labels]
    scores = checked["held_out"] | {"confusion": [[row + column for column in range(150)] for row in range(150)]}
    many = checked | {"labels": labels, "classes": classes, "held_out": scores, "errors": len(errors)}
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_content(source := render(many, {"errors.csv": errors}))
    assert len(source) < 4_000_000 and page.evaluate("document.documentElement.scrollWidth") <= width
    finder, shown = page.locator("section:has(.errors) .finder"), page.locator("tr.text:not([hidden])")
    assert (finder.locator("output").inner_text(), shown.count()) == ("12 of 10000", 12)
    finder.locator("select").select_option(f"labelled {labels[7]}")
    finder.locator("button").click()
    assert (finder.locator("output").inner_text(), shown.count()) == ("36 of 67", 36)
    finder.locator("input").fill("Text 157.")
    assert shown.count() == 1 and shown.inner_text().startswith("text 157.")
