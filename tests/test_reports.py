import html
import re
import shlex
import shutil
from html.parser import HTMLParser

import checking
import pandas as pd
import pytest
from absl import flags
from helpers import reviews, run, write_csv

import trader_jax as tj
from trader_jax.checks.names import reason_name
from trader_jax.cli.flags import define_flags, parse, read_config
from trader_jax.cli.main import main
from trader_jax.commands.catalogue import COMMANDS
from trader_jax.config.base import require
from trader_jax.report.next_step import next_step
from trader_jax.report.page import render

NAMES = {"pos": '"><script>console.error(1)</script>', "neg": "<!-- onload=x"}
QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.01}


BROKEN_FIGURES = """() => [...document.querySelectorAll("td")].filter(cell => {
    const range = new Range();
    range.selectNodeContents(cell);
    const lines = new Set([...range.getClientRects()].map(box => Math.round(box.bottom / 8)));
    return /^[-+\\d.,% ]+$/.test(cell.textContent) && (lines.size > 1 || !cell.checkVisibility());
}).map(cell => cell.textContent)"""
# WCAG's contrast ratio of each text against the nearest opaque background.
CONTRASTS = """() => {
    const parts = colour => colour.match(/[\\d.]+/g).map(Number);
    const linear = value => (value /= 255) <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
    const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const behind = element => {
        const colour = parts(getComputedStyle(element).backgroundColor);
        return colour.length == 3 ? luminance(colour) : behind(element.parentElement);
    };
    const ratios = [...document.body.querySelectorAll("p, th, td, a, li, mark, dd, button, select")].map(element => {
        const ratio = luminance(parts(getComputedStyle(element).color)) / behind(element);
        return Math.max(ratio, 1 / ratio);
    });
    return [ratios, behind(document.body) < 0.2];
}"""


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
    root, _ = folders
    with_subsets = pd.read_json(root / "audit" / "subsets.jsonl", lines=True).subsets.map(bool).sum()
    assert f">12 of {with_subsets}</output>" in in_browser(root / "audit")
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
    assert (tmp_path / "check" / "report.html").exists()
    assert "--label_column=mood" in capsys.readouterr().out.splitlines()[-1]


def test_the_next_step_keeps_the_network_and_takes_a_folder_that_is_free(folders, tmp_path):
    config = folders[1]["repair"]["config"] | {"model": None, "workdir": str(tmp_path / "repair")}
    (tmp_path / "taught").mkdir()
    step = next_step(folders[1]["repair"] | {"config": config, "verdict": "inconclusive"})
    arguments = set(shlex.split(step.command))
    assert {"--hidden=8", "--steps=300", "--learning_rate=0.01", f"--workdir={tmp_path / 'taught_2'}"} < arguments
    assert "--teacher=" in step.command and "--method" not in step.command


def test_the_settings_are_those_that_were_set_and_the_command_can_be_copied(folders, browser):
    root, results = folders
    page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
    page.goto((root / "audit" / "report.html").as_uri())
    names = page.locator("details th").all_text_contents()
    assert {name for name in names if name.startswith("--")} == {"--data", "--model", "--threshold", "--workdir"}
    assert not any("_" in name for name in names if not name.startswith("--"))
    page.get_by_text("Copy", exact=True).click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == next_step(results["audit"]).command


def test_help_lists_every_command_once_with_the_everyday_ones_first(capsys):
    main(["--help"])
    names = re.findall(r"^  (\w+) ", capsys.readouterr().out, re.MULTILINE)
    assert sorted(names) == sorted(COMMANDS) and names[:3] == ["demo", "check", "repair"]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_every_report_fits_the_screen_can_be_read_and_breaks_no_figure(folders, browser, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    reports = list(folders[0].glob("*/report.html"))
    assert len(reports) == 7
    for report in reports:
        page.goto(report.as_uri())
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, report
        assert page.evaluate(BROKEN_FIGURES) == [], report
        ratios, is_dark = page.evaluate(CONTRASTS)
        assert min(ratios) >= 4.5 and is_dark == (scheme == "dark"), report
        names = page.locator("nav a").evaluate_all("all => all.map(a => document.querySelector(a.hash).textContent)")
        assert names in ([], page.locator("h2").all_text_contents()), report


@pytest.mark.parametrize("width", [1280, 375])
def test_the_filters_work_on_10000_errors_of_150_classes_and_lay_out_only_a_page(folders, browser, width):
    checked, labels = folders[1]["check"], [f"a_long_name_of_class_{n}" for n in range(150)]
    errors = [
        {"text": f"text {n}.", "label": labels[n % 150], "prediction": labels[0], "confidence": 0.9}
        | {"reason": "borderline", "reference": labels[1]}
        for n in range(10_000)
    ]
    classes = [checked["classes"][0] | {"label": label} for label in labels]
    scores = checked["held_out"] | {"confusion": [[row + column for column in range(150)] for row in range(150)]}
    many = checked | {"labels": labels, "classes": classes, "held_out": scores, "errors": len(errors)}
    many["reasons"] = [{"reason": "borderline", "errors": len(errors)}]
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_content(source := render(many, {"errors.csv": errors}))
    assert len(source) < 4_000_000 and page.evaluate("document.documentElement.scrollWidth") <= width
    errors = page.locator(".list:has([data-section=errors])")
    shown = errors.locator("tr.text:not([hidden])")
    assert (errors.locator("output").inner_text(), shown.count()) == ("12 of 10,000", 12)
    errors.locator("[data-title=Label]").select_option(label=f"{labels[7]} (67)")
    errors.locator(".more").click()
    assert (errors.locator("output").inner_text(), shown.count()) == ("36 of 67", 36)
    errors.locator("input").fill("Text 157.")
    assert shown.count() == 1 and shown.inner_text().startswith("text 157.")


@pytest.fixture(scope="module")
def checked():
    """A check of a model that has learned from few of its rows, with markup in every text and label."""
    train, held_out = (
        tuple((f"<img src=x> {text}", NAMES[label]) for text, label in rows[:500]) for rows in checking.reviews()
    )
    frames = [pd.DataFrame(rows, columns=["text", "label"]) for rows in (train, held_out)]
    return tj.check(checking.tfidf(train[:30]), frames[0], validation_data=frames[1], encoder="none")


def test_the_chart_the_filter_and_the_table_have_the_same_counts(checked, browser):
    page = browser.new_page(viewport={"width": 375, "height": 800})
    page.set_content(checked.report())
    counts = checked.table("errors").reason.value_counts()
    *bars, total = page.locator(".reasons td:last-child").all_inner_texts()
    assert len(bars) == len(counts) > 1
    assert sum(map(int, bars)) == int(total) == checked["errors"]
    names = [text.splitlines()[0] for text in page.locator(".reasons th").all_inner_texts()]
    for name, bar, reason in zip(names, bars, checked["reasons"], strict=False):
        assert int(bar) == counts[reason["reason"]]
        page.locator(".reasons tr", has_text=name).locator("td a").click()
        errors = page.locator(".list:has([data-section=errors])")
        assert errors.locator("output").inner_text().endswith(f" of {bar}")
        assert errors.locator("[data-title=Reason] :checked").inner_text() == f"{name} ({bar})"
        assert set(errors.locator(".text:not([hidden]) mark").all_inner_texts()) == {name}
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_an_error_shows_the_references_answer_and_its_training_rows_as_text(checked):
    word = {"word": "<img src=y>", "label": NAMES["pos"], "texts": 7, "effect": 0.31}
    error = checked.table("errors").iloc[0].to_dict() | {"reference": "<img src=z>"}
    page = Page(render(checked | {"relies_on": [word]}, {"errors.csv": [error]}))
    assert not set(page.tags) & {"img", "src", "comment", "onload"}
    assert "Reference: <img src=z>" in page.text
    assert f"{error['similar_training_rows'].replace('|', ', ')}. The first: <img src=x>" in page.text
    assert page.text.index("What the model relies on") < page.text.index("<img src=y>")


def test_the_summary_gives_the_reference_the_forecast_the_reasons_and_what_was_left_out(checked):
    summary = checked.summary
    first = checked["causes"][0]
    forecast = f"{100 * first['gain']:+.1f} points ({100 * first['low']:+.1f} to {100 * first['high']:+.1f})"
    assert f"{checked['reference']['accuracy']:.1%} of the same texts" in summary[1]
    assert summary[2].endswith(f"{first['remedy']} Forecast: {forecast}.")
    assert forecast in checked.report().partition('id="cause-1"')[2]
    (reasons,) = [line for line in summary if line.startswith("The errors by reason")]
    assert sum(map(int, re.findall(r"\d+", reasons))) == checked["errors"]
    assert f"would give the reference {100 * checked['more_data']['gain']:+.1f} points" in str(checked)
    assert summary[-2].startswith("Without an encoder")
    assert checked["skipped"] and all(reason_name(kind).lower() in summary[-1] for kind in checked["skipped"])


def test_a_stored_result_without_reasons_or_forecasts_still_renders(checked):
    new_keys = {"reasons", "reference", "more_data", "relies_on", "ordinal", "gain", "low", "high", "reason"}
    new_keys |= {"similar_training_rows", "similar_training_text"}

    def as_released(entries):
        return {key: value for key, value in entries.items() if key not in new_keys}

    cause = as_released(checked["causes"][0]) | {"kind": "weak_slice", "errors": 12.4, "hidden": 0.0}
    stored = as_released(checked) | {"causes": [cause], "errors": 40, "unexplained": 0.69, "summary": []}
    error = as_released(checked.table("errors").iloc[0].to_dict())
    # Then, a column of this name was one of the user's own.
    error["reason"] = 7
    page = render(stored, {"errors.csv": [error | {"causes": "weak_slice"}, error | {"causes": ""}]})
    assert re.search(r"Weak group of texts\s+12\s+No cause found\s+28\s+All errors\s*40", Page(page).text)
    assert re.findall("<mark>(.*?)</mark>", page) == ["Weak group of texts", "No cause found"]
    assert "Reference:" not in page and "Forecast:" not in page


@pytest.mark.parametrize(
    ("first", "model", "command", "flag"),
    [
        ("wrong_labels", "rnn", "repair", "--model=mine"),
        ("weak_model", "rnn", "repair", "--checked=runs/check"),
        ("weak_model", "function", "repair", "--checked=runs/check"),
        ("undertrained", "estimator", "repair", "--model=mine"),
        ("confused_classes", "rnn", "check", "--other_model=NEW_MODEL"),
        ("leak", "rnn", "check", "--model=mine"),
        ("wrong_labels", "function", "check", "--other_model=NEW_MODEL"),
        (None, "function", "explain", "--model=mine"),
    ],
)
def test_the_next_step_fits_the_first_cause_and_the_model(checked, first, model, command, flag):
    config = checked["config"] | {"data": "a.csv", "validation_data": "b.csv", "model": "mine", "workdir": "runs/check"}
    changes = {"config": config, "model": {"kind": model}, "reference": {"encoder": "an_encoder"}}
    _, *arguments = shlex.split(next_step(checked | changes | {"causes": [{"kind": first}] if first else []}).command)
    assert arguments[0] == command
    assert flag in arguments
    define_flags(COMMANDS[command].config, values := flags.FlagValues())
    parse(values, arguments)
    assert read_config(COMMANDS[command].config, values).workdir != "runs/check"
