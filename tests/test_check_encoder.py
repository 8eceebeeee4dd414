"""Which encoder `check` gives its reference model, and what it does when there is none to be had.

The hub is a stand-in throughout, so nothing here opens a connection.
"""

import json
import shutil
import sys
import types
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
from huggingface_hub import constants, errors

import trader_jax as tj
from trader_jax.errors import UserError
from trader_jax.reference.encoder import DEFAULT_ENCODER

SAMPLES = Path(__file__).parent / "samples" / "release_0.2.0"
ENCODER = SAMPLES / "encoder"
ROWS = pd.DataFrame({"text": [f"{word} film {row}" for row in range(15) for word in ("good", "bad")]})
ROWS["label"] = ["pos", "neg"] * 15
MODEL = tj.wrap(lambda texts: [0.9 if "good" in text else 0.1 for text in texts], ["neg", "pos"])


@pytest.fixture(autouse=True)
def without_transformers(monkeypatch):
    """It would build the tokenizer, and ask the real hub for the files."""
    monkeypatch.setitem(sys.modules, "transformers", None)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub that has only the default encoder, and an empty cache. `failure` is raised for any request."""
    state = types.SimpleNamespace(requests=0, failure=None)
    cache = tmp_path / "cache"

    def metadata(url, **options):
        state.requests += 1
        if state.failure:
            raise state.failure
        if DEFAULT_ENCODER not in url:
            raise errors.HFValidationError("There is no such model.")

    def download(model, name):
        metadata(model)
        if not (ENCODER / name).exists():
            raise errors.RemoteEntryNotFoundError.__new__(errors.RemoteEntryNotFoundError)
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(ENCODER / name, cache / name)

    def cached(model, name):
        return str(cache / name) if (cache / name).exists() else None

    monkeypatch.delenv("TRADER_JAX_ENCODER")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    return state


def test_the_first_run_says_that_it_downloads_and_the_next_needs_no_hub(hub, capsys):
    first = tj.check(MODEL, ROWS)
    assert f"Downloading the encoder {DEFAULT_ENCODER}" in capsys.readouterr().err and "was downloaded" in str(first)
    hub.requests = 0
    second = tj.check(MODEL, ROWS)
    assert hub.requests == 0 and "ownload" not in capsys.readouterr().err + str(second)
    assert first["reference"] == second["reference"] and second["reference"]["encoder"] == DEFAULT_ENCODER


def test_a_download_that_was_cut_short_is_finished(hub, tmp_path):
    whole = tj.check(MODEL, ROWS)
    (tmp_path / "cache" / "tokenizer.json").unlink()
    again = tj.check(MODEL, ROWS)
    assert "was downloaded" in str(again) and again["reference"] == whole["reference"]


def test_without_a_connection_ngrams_serve_after_one_attempt(hub):
    hub.failure = ConnectionError()
    result = tj.check(MODEL, ROWS)
    assert hub.requests == 1 and result["reference"]["encoder"] is None
    assert "could not be had" in str(result) and "only n-grams" in str(result)


def test_none_and_offline_mode_never_ask_the_hub(hub, monkeypatch):
    assert "could not be had" not in str(tj.check(MODEL, ROWS, encoder="none"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in str(tj.check(MODEL, ROWS))
    assert hub.requests == 0


def test_a_name_that_does_not_exist_is_refused(hub, tmp_path):
    with pytest.raises(UserError, match="neither a folder nor a model on the hub"):
        tj.check(MODEL, ROWS, encoder="nobody/nothing")
    with pytest.raises(UserError, match="does not exist"):
        tj.check(MODEL, ROWS, encoder=tmp_path / "missing")


def test_the_teacher_is_the_encoder_unless_one_is_named():
    assert tj.check(MODEL, ROWS, teacher=ENCODER)["reference"]["encoder"] == str(ENCODER)
    assert tj.check(MODEL, ROWS, teacher=ENCODER, encoder="none")["reference"]["encoder"] is None


def test_a_result_without_the_encoder_does_not_pass_for_one_with_it(hub, tmp_path):
    hub.failure = ConnectionError()
    tj.check(MODEL, ROWS, workdir=tmp_path / "run")
    assert tj.check(MODEL, ROWS, workdir=tmp_path / "run")["resumed"]
    hub.failure = None
    with pytest.raises(UserError, match=r"other settings \('encoder'\)"):
        tj.check(MODEL, ROWS, workdir=tmp_path / "run")


def test_a_folder_from_before_the_encoder_still_gives_its_result(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "copy"))
    monkeypatch.setenv("TRADER_JAX_ENCODER", "encoder")
    stored = json.loads(Path("check/result.json").read_text())
    result = tj.check("train", "reviews.csv", workdir="check")
    assert dict(result) == stored | {"resumed": True} and result.reference is None
