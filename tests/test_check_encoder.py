"""Which encoder `check` gives its reference model, and what it does when there is none to be had.

The hub is a stand-in throughout, so nothing here opens a connection.
"""

import json
import shutil
import types

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants, errors
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import trader_jax as tj
from trader_jax.errors import UserError
from trader_jax.reference.encoder import DEFAULT_ENCODER

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
ROWS = pd.DataFrame({"text": [f"{word} film {row}" for row in range(15) for word in ("good", "bad")]})
ROWS["label"] = ["pos", "neg"] * 15
MODEL = tj.wrap(lambda texts: [0.9 if "good" in text else 0.1 for text in texts], ["neg", "pos"])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """The folder of a BERT with one layer and random weights."""
    folder = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"model_type": "bert", "vocab_size": 8, "max_position_embeddings": 16, "type_vocab_size": 2, **sizes}
    (folder / "config.json").write_text(json.dumps(config | {"hidden_act": "gelu", "layer_norm_eps": 1e-12}))

    tables = {"word": 8, "position": 16, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, 8) for name, rows in tables.items()}
    dense = "attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense"
    for name in [*(f"encoder.layer.0.{each}" for each in [*dense.split(), "output.dense"]), "pooler.dense"]:
        shapes |= {f"{name}.weight": (8, 8), f"{name}.bias": (8,)}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{name}.LayerNorm.weight": (8,), f"{name}.LayerNorm.bias": (8,)}
    random = np.random.default_rng(0)
    save_file(
        {name: random.normal(size=shape).astype("f") for name, shape in shapes.items()}, folder / "model.safetensors"
    )

    tokenizer = Tokenizer(models.WordPiece({word: number for number, word in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def hub(monkeypatch, tmp_path, encoder):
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
        if not (encoder / name).exists():
            raise errors.RemoteEntryNotFoundError.__new__(errors.RemoteEntryNotFoundError)
        cache.mkdir(exist_ok=True)
        return shutil.copy(encoder / name, cache)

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


def test_the_teacher_is_the_encoder_unless_one_is_named(encoder):
    assert tj.check(MODEL, ROWS, teacher=encoder)["reference"]["encoder"] == str(encoder)
    assert tj.check(MODEL, ROWS, teacher=encoder, encoder="none")["reference"]["encoder"] is None


def test_a_result_without_the_encoder_does_not_pass_for_one_with_it(hub, tmp_path):
    hub.failure = ConnectionError()
    tj.check(MODEL, ROWS, workdir=tmp_path / "run")
    assert tj.check(MODEL, ROWS, workdir=tmp_path / "run")["resumed"]
    hub.failure = None
    with pytest.raises(UserError, match=r"other settings \('encoder'\)"):
        tj.check(MODEL, ROWS, workdir=tmp_path / "run")
