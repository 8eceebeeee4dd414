import gc
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import reviews, run, write_csv

# The tests' models are tiny, so nearly all of their time is compilation.
QUICK_COMPILING = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
# The older code generator is three times as quick again. XLA aborts on a flag that it does not know.
QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false" * importlib.metadata.version("jaxlib").startswith("0.10.")
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)
# The test processes, which inherit this, already fill the cores. Further threads of BLAS and PyTorch would only spin.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Commands that run in the tests leave the user's cache folder alone.
os.environ["TRADER_JAX_CACHE"] = "off"
# No test downloads the default encoder, or waits for it, unless it names one.
os.environ["TRADER_JAX_ENCODER"] = "none"
# Tracing makes many short-lived objects, and each full collection walks all of PyTorch, Keras and JAX.
gc.set_threshold(100_000, 20, 100)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TRADER_DATA"):
        pytest.skip("TRADER_DATA does not name the folder of real data sets")
    return Path(os.environ["TRADER_DATA"])


@pytest.fixture(scope="session")
def reviews_csv(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "reviews.csv", reviews(400))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, reviews_csv):
    """The work folder of a small trained model."""
    workdir = tmp_path_factory.mktemp("trained")
    run("train", data=reviews_csv, workdir=workdir, hidden=8, steps=300, learning_rate=0.01)
    assert json.loads((workdir / "result.json").read_text())["test"]["accuracy"] > 0.7
    return workdir


@pytest.fixture
def in_browser(tmp_path_factory):
    """Gives a work folder's report as headless Chromium holds it after loading, and fails on any console message.

    The page's own policy forbids every request, so an attempt at one is such a message. Without Chromium it gives the
    file as it is; test_reports.py then skips.
    """

    def opened(workdir):
        page = workdir / "report.html"
        if not (browser := shutil.which("chromium")):
            return page.read_text(encoding="utf-8")
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += " disable-sync enable-logging=stderr dump-dom" + " no-sandbox" * (os.geteuid() == 0)
        profile = f"--user-data-dir={tmp_path_factory.mktemp('profile')}"
        command = [browser, *(f"--{flag}" for flag in flags.split()), profile, page.as_uri()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        assert not re.findall(r".*:CONSOLE.*", done.stderr) and "default-src 'none'" in done.stdout
        return done.stdout

    return opened


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def overflow(request):
    """Gives the pixels by which a work folder's report, with all its parts open, overflows a desktop or a phone.

    The browser starts at the first call, so that without one a test is only skipped from there on.
    """

    def at_width(workdir, width):
        page = request.getfixturevalue("browser").new_page(viewport={"width": width, "height": 800})
        page.goto((workdir / "report.html").as_uri())
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        return page.evaluate("document.documentElement.scrollWidth") - width

    return lambda workdir: max(at_width(workdir, width) for width in (1280, 375))
