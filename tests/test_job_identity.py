"""A job never gets the result or the answers of other data or another function, and pays for no answer twice."""

import dataclasses
import functools
import os
import re
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from test_workdirs import RELEASE, contents

import trader_jax as tj
from trader_jax.checks.encoders import OpenedEncoder
from trader_jax.models.model import Model
from trader_jax.storage import provenance

LABELS = ["neg", "pos"]
# Only the last row has the word "fine".
DATA = pd.DataFrame(
    {
        "text": [f"{word} film number {number}" for number in range(30) for word in ("good", "dull")] + ["fine film"],
        "label": ["pos", "neg"] * 30 + ["pos"],
    }
)
CUES = ["good"]
JITTER = np.random.default_rng(0)


def likes(text, cues):
    return 0.95 if any(cue in text for cue in cues) else 0.05


def audit(model, folder=None, data=DATA, **flags):
    model = model if hasattr(model, "fit") or isinstance(model, str | Model) else tj.wrap(model, LABELS)
    return tj.audit(model, data, workdir=folder, **flags)


class Scorer:
    def __init__(self, cues):
        self.cues = cues

    def __call__(self, texts):
        return [likes(text, self.cues) for text in texts]


def by_source(cues):
    namespace = {}
    exec(f"def f(texts): return [0.95 if any(c in t for c in {tuple(cues)}) else 0.05 for t in texts]", namespace)
    return namespace["f"]


def by_helper(cues):
    helper = by_source(cues)
    return lambda texts: helper(texts)


def by_module(cues):
    helpers = types.ModuleType("helpers_of_mine")
    helpers.score = by_source(cues)
    return lambda texts: helpers.score(texts)


def by_global(cues):
    CUES[:] = cues
    return lambda texts: [likes(text, CUES) for text in texts]


def by_pattern(cues):
    pattern = re.compile("|".join(cues))
    return lambda texts: [0.95 if pattern.search(text) else 0.05 for text in texts]


def by_state(cues):
    state = {"calls": 0, "cues": set(cues)}

    def function(texts):
        state["calls"] += 1
        return [likes(text, state["cues"]) for text in texts]

    return function


MAKERS = {
    "code": by_source,
    "helper": by_helper,
    "module": by_module,
    "global": by_global,
    "pattern": by_pattern,
    "state": by_state,
    "object": Scorer,
    "closure": lambda cues: lambda texts: [likes(text, cues) for text in texts],
    "default": lambda cues: lambda texts, own=tuple(cues): [likes(text, own) for text in texts],
    "partial": lambda cues: functools.partial(lambda texts, own: [likes(text, own) for text in texts], own=cues),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_change_that_shows_on_no_row_is_noticed(tmp_path, maker):
    assert not audit(MAKERS[maker](["good"]), tmp_path)["resumed"]
    assert audit(MAKERS[maker](["good"]), tmp_path)["resumed"]
    before = contents(tmp_path)
    with pytest.raises(tj.UserError, match="'model'"):
        audit(MAKERS[maker](["good", "GOOD"]), tmp_path)
    assert contents(tmp_path) == before


def service(texts):
    return [likes(text, os.environ["SERVICE_CUES"].split()) for text in texts]


def test_a_service_that_changed_on_one_row_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_CUES", "good")
    audit(service, tmp_path)
    monkeypatch.setenv("SERVICE_CUES", "good fine")
    with pytest.raises(tj.UserError, match="'model'"):
        audit(service, tmp_path)


def test_a_wrapped_function_that_is_mended_in_memory_is_asked_again():
    model = tj.wrap(by_global(["good"]), LABELS)
    assert audit(model)["accuracy"] < 1
    paid = model.calls
    assert audit(model)["accuracy"] < 1 and model.calls < 1.2 * paid
    CUES.append("fine")
    assert audit(model)["accuracy"] == 1


def test_an_estimator_counts_by_its_parameters(tmp_path):
    def fitted(threshold):
        classifier = FixedThresholdClassifier(LogisticRegression(), threshold=threshold)
        return make_pipeline(CountVectorizer(), classifier).fit(DATA["text"], DATA["label"])

    audit(fitted(0.5), tmp_path)
    assert audit(fitted(0.5), tmp_path)["resumed"]
    with pytest.raises(tj.UserError, match="'model'"):
        audit(fitted(0.501), tmp_path)


@dataclasses.dataclass
class Paid:
    """A service that logs what it is sent, and fails at one call."""

    fails_at: int | None
    cues: tuple[str, ...] = ("good",)
    noise: float = 0.0
    sent: list[str] = dataclasses.field(default_factory=list)
    calls: int = 0

    def __call__(self, texts):
        self.calls += 1
        if self.calls == self.fails_at:
            raise ConnectionError("503")
        self.sent += texts
        jitter = self.noise * JITTER.random(len(texts))
        return np.array([likes(text, self.cues) for text in texts]) + jitter


def interrupted(folder, **settings):
    paid = Paid(fails_at=8, **settings)
    with pytest.raises(tj.UserError, match=r"raised ConnectionError: 503\. Its answers so far are kept in"):
        audit(paid, folder)
    assert len(paid.sent) > 150
    return set(paid.sent)


@pytest.mark.parametrize("damage", [None, "cut", "flipped"])
def test_answers_are_not_paid_for_twice(tmp_path, damage):
    paid = interrupted(tmp_path)
    file = tmp_path / "model.answers"
    lines = file.read_bytes().split(b"\n")
    if damage == "cut":
        file.write_bytes(b"\n".join(lines[:-1])[:-9])
    elif damage == "flipped":
        file.write_bytes(b"\n".join([*lines[:-2], lines[-2].replace(b'"rows": "', b'"rows": "AAAA'), lines[-1]]))
    again = Paid(fails_at=None)
    result = audit(again, tmp_path)
    assert len(paid & set(again.sent)) < (0.7 if damage else 0.25) * len(paid)
    assert all(result[key] == audit(Paid(None))[key] for key in ("masking", "sis"))


def test_the_answers_of_a_function_that_varies_are_kept_too(tmp_path):
    paid = interrupted(tmp_path, noise=0.001)
    again = Paid(fails_at=None, noise=0.001)
    audit(again, tmp_path)
    assert len(paid & set(again.sent)) < 0.25 * len(paid)


def test_a_mended_function_gets_none_of_the_kept_answers(tmp_path):
    interrupted(tmp_path)
    assert audit(Paid(fails_at=None, cues=("good", "fine")), tmp_path)["accuracy"] == 1


@pytest.mark.parametrize("kind", ["file", "link", "swapped"])
def test_a_users_file_is_never_taken_for_the_answers(tmp_path, kind):
    work = tmp_path / "work"
    work.mkdir()
    if kind == "swapped":
        interrupted(work)
    if kind == "link":
        (work / "model.answers").symlink_to(tmp_path / "mine")
    (work / "model.answers").write_text("mine")
    with pytest.raises(tj.UserError, match=r"model\.answers"):
        audit(Paid(None), work)
    assert (work / "model.answers").read_text() == "mine"


@pytest.mark.parametrize("command", ["audit", "check", "explain"])
def test_a_folder_without_kept_answers_is_held_against_its_outputs(tmp_path, command):
    def run(cues):
        return tj.run(command, model=tj.wrap(Scorer(cues), LABELS), data=DATA, workdir=tmp_path)

    run(["good"])
    (tmp_path / "model.answers").unlink()
    assert run(["good"])["resumed"]
    with pytest.raises(tj.UserError, match="'model'"):
        run(["good", "fine"])


@pytest.mark.parametrize("change", ["groups", "own column", "lines", "file name"])
def test_all_of_the_data_counts(tmp_path, change):
    def run(frame, name="rows.csv", title=""):
        (tmp_path / name).write_text(title + frame.to_csv(index=False))
        return audit(Scorer(["good"]), tmp_path / "work", tmp_path / name, group_column="author")

    frame = DATA.assign(author=np.arange(len(DATA)) // 2, source="web")
    run(frame)
    assert run(frame)["resumed"]
    changes = {
        "groups": {"frame": frame.assign(author=np.arange(len(DATA)) // 3)},
        "own column": {"frame": frame.assign(source="mail")},
        "lines": {"frame": frame, "title": "\n"},
        "file name": {"frame": frame, "name": "other.csv"},
    }
    with pytest.raises(tj.UserError, match="'data'"):
        run(**changes[change])


def test_a_scripts_imports_count(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "its_package").mkdir()
    (tmp_path / "its_package" / "scoring.py").write_text("from . import cues\nscore = lambda texts: [0.9] * len(texts)")
    (tmp_path / "its_package" / "cues.py").write_text("CUES = ['good']")
    script = (
        "import trader_jax as tj\nfrom its_package.scoring import score\nload = lambda: tj.wrap(score, ['neg', 'pos'])"
    )
    (tmp_path / "mine.py").write_text(script)
    name = f"{tmp_path / 'mine.py'}:load"
    assert not audit(name, tmp_path / "work")["resumed"] and audit(name, tmp_path / "work")["resumed"]
    (tmp_path / "its_package" / "cues.py").write_text("CUES = ['good', 'fine']")
    with pytest.raises(tj.UserError, match="'model'"):
        audit(name, tmp_path / "work")


def test_a_hub_name_counts_by_its_revision(tmp_path, monkeypatch):
    def run(revision):
        monkeypatch.setattr(provenance, "model_file", lambda *_: tmp_path / revision / "config.json")
        monkeypatch.setattr("trader_jax.commands.teacher.open_encoder", lambda *_, **__: OpenedEncoder())
        return tj.check(tj.wrap(Scorer(["good"]), LABELS), DATA, teacher="some/encoder", workdir=tmp_path / "work")

    assert not run("first")["resumed"] and run("first")["resumed"]
    with pytest.raises(tj.UserError, match="'teacher'"):
        run("second")


def test_a_network_in_memory_counts_by_all_that_it_holds(tmp_path):
    model = tj.load_model(RELEASE / "train")
    assert not tj.explain(model, ["good"], workdir=tmp_path)["resumed"]
    assert tj.explain(tj.load_model(RELEASE / "train"), ["good"], workdir=tmp_path)["resumed"]
    other = dataclasses.replace(model, tokenizer=model.tokenizer.ignoring(["film"]))
    with pytest.raises(tj.UserError, match="'model'"):
        tj.explain(other, ["good"], workdir=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["forward", "encode"])
def test_a_wrapped_networks_code_counts(tmp_path, change):
    torch = pytest.importorskip("torch")

    def run(scale=1.0, unknown=1):
        class Network(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.table = torch.nn.Embedding(9, 2, padding_idx=0)

            def forward(self, ids):
                return scale * self.table(ids).sum(dim=1)

        def encode(texts):
            rows = [[{"good": 2, "film": 3}.get(word, unknown) for word in text.split()] or [0] for text in texts]
            return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)

        torch.manual_seed(0)
        return tj.explain(tj.wrap(Network(), LABELS, encode), ["good film"], workdir=tmp_path)

    assert run()["model"]["kind"] == "wrapped" and run()["resumed"]
    with pytest.raises(tj.UserError, match="'model'"):
        run(**{"scale": 2.0} if change == "forward" else {"unknown": 4})


@pytest.mark.slow
def test_a_killed_job_goes_on_in_a_new_process(tmp_path):
    program = """
import os, sys, trader_jax as tj
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
texts = [f"{word} film number {number}" for number in range(200) for word in ("good", "dull")]
data = {"text": texts, "label": ["pos", "neg"] * 200}
forest = make_pipeline(TfidfVectorizer(), RandomForestClassifier(3, random_state=0)).fit(texts, data["label"])
dies, sent, skipped = sys.argv[1] == "die", [], {"a", "b", "c", "d"}
def function(texts):
    if dies and len(sent) > 800:
        os._exit(9)
    sent.extend(texts)
    print(*(text for text in texts if text not in skipped), sep="\\n", flush=True)
    return forest.predict_proba(texts)
tj.audit(tj.wrap(function, ["neg", "pos"]), data, workdir="work")
"""
    (tmp_path / "job.py").write_text(program)
    killed, finished = (
        subprocess.run([sys.executable, "job.py", fate], cwd=tmp_path, capture_output=True, text=True)
        for fate in ("die", "live")
    )
    assert (killed.returncode, finished.returncode) == (9, 0), finished.stderr
    paid = set(killed.stdout.splitlines())
    assert len(paid) > 700 and len(paid & set(finished.stdout.splitlines())) < 0.15 * len(paid)


def test_a_grid_is_refused_once_its_files_change(tmp_path):
    folder = tmp_path / "trader" / "JIRA"
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for split in ("tra", "val", "test"):
        np.save(folder / f"{split}_seqs.npy", random.integers(20, size=(24, 6)))
        np.save(folder / f"{split}_lens.npy", np.full(24, 6))
        np.save(folder / f"{split}_gold.npy", np.arange(24) % 2)
    np.save(folder / "embed_glove.npy", random.normal(size=(20, 4)))
    workdir = tmp_path / "grid"
    setting = {"datasets": ("JIRA",), "cells": ("rnn",), "sizes": (4,), "embeddings": ("glove",), "methods": ()}
    grid = functools.partial(tj.run, "grid", data_root=tmp_path, workdir=workdir, steps=4, diagnose=False, **setting)
    assert not grid()["resumed"]
    assert grid()["resumed"]

    for name in ("test_gold.npy", "embed_glove.npy"):
        original = np.load(folder / name)
        np.save(folder / name, original[::-1])
        with pytest.raises(tj.UserError, match="have changed"):
            grid()
        np.save(folder / name, original)

    # Earlier releases stored no hashes.
    for record in workdir.glob("checkpoints/input-*.json"):
        record.unlink()
    assert grid()["resumed"]
