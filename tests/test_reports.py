import html
import shutil
from html.parser import HTMLParser

import pytest
from helpers import reviews, run, write_csv

import trader_jax as tj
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
    for command, flags in {
        "diagnose": {},
        "repair": {"method": "trader_artifact", **repairing},
        "compare": {"methods": "trader_artifact", **repairing},
        "audit": {"threshold": 0.6},
    }.items():
        results[command] = run(command, data=data, model=root / "train", workdir=root / command, **flags)
    (root / "demo").mkdir()
    demo = results["repair"] | {"command": "demo", "page": "demo", "audit": results["audit"]}
    (root / "demo" / "report.html").write_text(render(demo), encoding="utf-8")
    return root, results


@pytest.mark.parametrize("kind", ["train", "diagnose", "repair", "compare", "audit", "demo"])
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
