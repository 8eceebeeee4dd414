import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

nbformat = pytest.importorskip("nbformat")
NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "trader_jax.ipynb"
COLAB = {"jax": "0.7.2", "jaxlib": "0.7.2", "flax": "0.11.2", "numpy": "2.1.3", "pandas": "2.2.3"}


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


@pytest.mark.slow
def test_the_notebook_runs_at_a_small_size(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    tagged(notebook, "size").source = "ROWS, STEPS = 300, 50"
    pytest.importorskip("nbclient").execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("<iframe" in output.get("data", {}).get("text/html", "") for output in outputs) == 5
    assert "first subset: ['warm']" in "".join(output.get("text", "") for output in outputs)


@pytest.fixture
def first_cell(monkeypatch):
    """Runs the cell among these versions, with a pip that installs `upgrades`. Gives the jax that it asked for."""

    def run(versions, upgrades, is_installed=False):
        asked = []

        def pip(command, check):
            asked.append(command[-1])
            versions.update(upgrades)

        def distributions(name):
            return [SimpleNamespace(version=versions[name])] if name in versions else []

        with monkeypatch.context() as patch:
            source = tagged(nbformat.read(NOTEBOOK, 4), "install").source
            patch.setattr(importlib.metadata, "distributions", distributions)
            patch.setattr(importlib.util, "find_spec", lambda name: is_installed or None)
            patch.setattr(subprocess, "run", pip)
            exec(source, {})
        return asked

    return run


@pytest.mark.parametrize(
    ("plugin", "is_installed", "asked"),
    [
        ({}, False, ["jax==0.10.2"]),
        ({"jax-cuda12-plugin": "0.7.2"}, False, ["jax[cuda12]==0.10.2"]),
        ({"libtpu": "0.0.21"}, False, ["jax[tpu]==0.10.2"]),
        ({"jax-cuda13-plugin": "0.7.2", "jaxlib": "0.10.2"}, True, ["jax[cuda13]==0.10.2"]),
        ({"jax-cuda12-plugin": "0.10.2", "jaxlib": "0.10.2"}, True, []),
    ],
)
def test_the_first_cell_moves_jax_and_its_plugin_together(first_cell, plugin, is_installed, asked):
    assert first_cell(COLAB | plugin, {}, is_installed) == asked


def test_the_first_cell_asks_for_a_restart_after_upgrading_a_loaded_library(first_cell):
    assert "jax" in sys.modules
    with pytest.raises(RuntimeError, match="Restart"):
        first_cell(dict(COLAB), {"jax": "0.10.2"})
