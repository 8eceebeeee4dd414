"""A pre-trained encoder is run as its own library runs it, or refused."""

import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from helpers import reviews
from test_transformers import TEXTS, tiny, torch, transformers

import trader_jax as tj
from trader_jax.models.convert.hub import NotNative, model_file
from trader_jax.models.convert.transformer import load_encoder, load_transformer

COMMIT = "0" * 40


def sentence_encoder(folder, mode="mean_tokens", modules=("Normalize",), family="bert", prompt=None, **pooling):
    """Saves a tiny encoder in the files of sentence-transformers, and returns it as a model of transformers."""
    body = tiny(folder, family)[0].base_model
    body.save_pretrained(folder)
    kinds = ["Transformer", "Pooling", *modules]
    listed = [
        {"path": f"{place}_{kind}" if place else "", "type": f"sentence_transformers.models.{kind}"}
        for place, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    modes = {"pooling_mode_lasttoken": False, f"pooling_mode_{mode}": True}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(modes | pooling))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 10}))
    if prompt:
        prompts = {"prompts": {"query": prompt, "passage": "the plot "}, "default_prompt_name": "query"}
        (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    return body


def token_states(folder, body, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return [body(**tokenizer(text, truncation=True, max_length=10, return_tensors="pt"))[0][0] for text in texts]


def mean_vectors(folder, body, texts):
    return torch.stack([states.mean(0) for states in token_states(folder, body, texts)])


def fine_tune(name):
    rows = reviews(40)
    data = {"text": [text for text, _ in rows], "label": [label for _, label in rows]}
    return tj.train(data, model=str(name), steps=1).model


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """The folder of someone/tiny in an offline cache."""
    repository = tmp_path / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return repository / "snapshots" / COMMIT


@pytest.mark.parametrize("removed", [(), ("config.json", "model.safetensors")])
def test_a_model_with_adapters_is_never_read_as_its_base(tmp_path, removed):
    tiny(tmp_path, "bert")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    for name in removed:
        (tmp_path / name).unlink()
    for load in (load_transformer, load_encoder, lambda name: load_transformer(name, labels=["a", "b"])):
        with pytest.raises(NotNative, match="has adapters"):
            load(str(tmp_path))


@pytest.mark.parametrize(
    ("mode", "pool"),
    [
        ("mean_tokens", lambda states: states.mean(0)),
        ("max_tokens", lambda states: states.amax(0)),
        ("cls_token", lambda states: states[0]),
    ],
)
def test_a_frozen_encoder_keeps_its_pooling(tmp_path, mode, pool):
    body = sentence_encoder(tmp_path, mode, modules=())
    expected = torch.stack(list(map(pool, token_states(tmp_path, body, TEXTS))))
    np.testing.assert_allclose(load_encoder(str(tmp_path))(TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize("modules", [("Dense", "Normalize"), ("Normalize", "Dense")])
def test_a_frozen_encoder_has_its_prompt_and_its_modules_in_their_order(tmp_path, modules):
    body = sentence_encoder(tmp_path, modules=modules, prompt="this film ")
    dense = torch.nn.Linear(16, 5).requires_grad_(False)
    folder = tmp_path / f"{2 + modules.index('Dense')}_Dense"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"activation_function": "torch.nn.modules.activation.Tanh"}))
    weights = {f"linear.{name}": tensor.numpy() for name, tensor in dense.state_dict().items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    expected = mean_vectors(tmp_path, body, [f"this film {text}" for text in TEXTS])
    for kind in modules:
        expected = dense(expected).tanh() if kind == "Dense" else torch.nn.functional.normalize(expected)
    np.testing.assert_allclose(load_encoder(str(tmp_path))(TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"modules": ["LayerNorm"]}, "LayerNorm"),
        ({"modules": ["Dense"]}, "2_Dense/config.json"),
        ({"prompt": "this ", "include_prompt": False}, "include_prompt"),
        ({"mode": "weightedmean_tokens"}, "weightedmean"),
    ],
)
def test_what_a_frozen_encoder_cannot_compute_is_refused_by_name(tmp_path, settings, cause):
    sentence_encoder(tmp_path, **settings)
    with pytest.raises(tj.UserError, match=cause):
        load_encoder(str(tmp_path))


def test_a_fine_tuned_encoder_reads_its_prompt_and_does_not_count_it_as_words(tmp_path):
    sentence_encoder(tmp_path, prompt="this film ")
    model = fine_tune(tmp_path)
    assert model.tokenizer.encode("good").tokens == ["[CLS]", "this", "film", "good", "[SEP]"]
    assert model.words("good") == ["good"]
    assert len(model.tokenizer.encode("good " * 20).ids) == 10


def test_a_prompt_that_fine_tuning_would_change_or_lose_is_refused(tmp_path):
    sentence_encoder(tmp_path / "joined", prompt="play")
    sentence_encoder(tmp_path / "foreign", mode="weightedmean_tokens", prompt="this ")
    for name in ("joined", "foreign"):
        with pytest.raises(tj.UserError, match="prompt"):
            fine_tune(tmp_path / name)


@pytest.mark.parametrize("missing", ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json"])
def test_an_encoder_with_a_file_missing_from_an_offline_cache_is_refused(offline, missing):
    sentence_encoder(offline, "cls_token")
    assert load_encoder("someone/tiny")(["good"]).shape == (1, 16)
    (offline / missing).unlink()
    for load in (load_encoder, fine_tune):
        with pytest.raises(tj.UserError, match=f"offline cache lacks {missing}"):
            load("someone/tiny")


def test_a_language_model_needs_no_record_of_those_files_offline(offline):
    tiny(offline, "bert", language=True)
    assert load_encoder("someone/tiny")(["good"]).shape == (1, 16)


def test_a_file_that_a_mirror_said_is_absent_is_not_missed_offline(offline, monkeypatch):
    body = sentence_encoder(offline)
    (offline / "modules.json").unlink()

    def from_a_mirror(_, name, **__):
        if (offline / name).exists():
            return offline / name
        cause = OSError()
        cause.response = type("Response", (), {"status_code": 404})
        raise huggingface_hub.errors.LocalEntryNotFoundError(name) from cause

    with monkeypatch.context() as online:
        online.setattr(huggingface_hub, "hf_hub_download", from_a_mirror)
        with pytest.raises(tj.UserError, match="offline cache lacks"):
            load_encoder("someone/tiny")
        assert model_file("someone/tiny", "modules.json") is None
    np.testing.assert_allclose(load_encoder("someone/tiny")(["good"]), mean_vectors(offline, body, ["good"]), atol=1e-4)
