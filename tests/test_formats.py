"""Models saved by earlier releases. The samples are never rewritten: a new format version adds new ones."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import run

from trader_jax import UserError, load_model, save_model
from trader_jax.runtime.files import files_under
from trader_jax.storage.saved_models import read_model

SAMPLES = sorted((Path(__file__).parent / "samples").glob("format_*/*/"))


def test_there_is_a_sample_of_every_kind():
    kinds = {json.loads((sample / "model" / "model.json").read_text())["kind"] for sample in SAMPLES}
    assert kinds == {"rnn", "ensemble", "transformer", "system", "declining", "estimator"}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample.parent.name}-{sample.name}")
def test_a_saved_model_gives_its_recorded_predictions(sample, tmp_path):
    pandas = pytest.importorskip("pandas")
    run("predict", model=sample / "model", data=sample / "input.csv", out=tmp_path / "said.csv")
    said = pandas.read_csv(tmp_path / "said.csv")
    recorded = pandas.read_csv(sample / "predicted.csv")
    pandas.testing.assert_frame_equal(said, recorded, atol=1e-4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = dataclasses.replace(load_model(SAMPLES[0].parent / "lstm" / "model"), thresholds=(0.25, 0.5))
    save_model(model, folder := tmp_path_factory.mktemp("saved"))
    return folder


def test_thresholds_are_saved_and_the_place_of_saving_is_not(saved):
    assert load_model(saved).thresholds == (0.25, 0.5)
    assert not any(saved.name.encode() in (saved / name).read_bytes() for name in files_under(saved))


def test_a_flipped_bit_or_a_lost_file_is_refused(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    random = np.random.default_rng(0)
    for path in (folder / name for name in files_under(folder)):
        sound = path.read_bytes()
        # Most bytes of model.json but its spaces carry meaning.
        places = [place for place, byte in enumerate(sound) if path.name != "model.json" or chr(byte).isalnum()]
        for place in random.permutation(places)[:20]:
            path.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << random.integers(7)]) + sound[place + 1 :])
            with pytest.raises(UserError, match=r"damaged|newer"):
                read_model(folder)
        path.unlink()
        with pytest.raises(UserError, match="damaged"):
            read_model(folder)
        path.write_bytes(sound)
    read_model(folder)


def test_another_models_tokenizer_is_refused(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"vocabulary": tokenizer["vocabulary"][::-1]}))
    with pytest.raises(UserError, match=r"'tokenizer\.json' does not match its checksum"):
        load_model(folder)
