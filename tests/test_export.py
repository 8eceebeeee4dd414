"""What is made from a transformer runs in transformers' `pipeline`, with no code of its own and the same answers."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import run
from test_encoders import mean_vectors, sentence_encoder
from test_transformers import FAMILIES, PAIRS, TEXTS, exported, joined, their_logits, tiny, torch, transformers

import trader_jax as tj
from trader_jax.models.convert import transformer_export
from trader_jax.storage.opening import open_pretrained

SAMPLES = Path(__file__).parent / "samples" / "release_0.2.0"


def pipeline_scores(folder, model, inputs, **options):
    pipeline = transformers.pipeline("text-classification", str(folder), trust_remote_code=False, **options)
    given = [each if isinstance(each, str) else {"text": each[0], "text_pair": each[1]} for each in inputs]
    answers = pipeline(given, top_k=None, truncation=True, batch_size=len(given))
    scores = [{each["label"]: each["score"] for each in answer} for answer in answers]
    return np.array([[row[label] for label in model.labels] for row in scores])


def assert_exports(model, folder, inputs=TEXTS):
    tj.run("export", model=model, format="transformers", out=str(folder))
    assert not list(folder.glob("*.py"))
    np.testing.assert_allclose(pipeline_scores(folder, model, inputs), model.probabilities(joined(inputs)), atol=2e-5)


def with_random_head(folder, labels=("a", "b", "c"), multi_label=False):
    """A new head is nearly zero, and would hide a fault in the layers before it."""
    model = open_pretrained(str(folder), labels, 0, multi_label)
    random = np.random.default_rng(0)
    head = jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype(np.float32), model.classifier.head)
    model.classifier.head = head
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sentence_encoder_of_every_family_exports_under_a_new_head(tmp_path, family):
    sentence_encoder(tmp_path / "base", family=family)
    assert_exports(with_random_head(tmp_path / "base"), tmp_path / "out", TEXTS + PAIRS)


@pytest.mark.parametrize(
    ("settings", "head"),
    [
        ({"mode": "cls_token"}, {"labels": ["value"]}),
        ({"mode": "max_tokens", "modules": ["Dense"]}, {"multi_label": True}),
        ({"prompt": "this film "}, {}),
    ],
)
def test_other_poolings_tasks_and_prompts_export(tmp_path, settings, head):
    sentence_encoder(tmp_path / "base", **settings)
    model = with_random_head(tmp_path / "base", **head)
    assert_exports(model, tmp_path / "out", TEXTS + PAIRS)
    texts = joined(TEXTS[:3] + PAIRS[:2])
    np.testing.assert_allclose(
        tj.load_model(tmp_path / "out").probabilities(texts), model.probabilities(texts), atol=2e-5
    )


def test_a_new_head_reads_the_mean_of_the_tokens_also_in_float16(tmp_path):
    body = sentence_encoder(tmp_path / "base")
    model = with_random_head(tmp_path / "base", labels=list("abcdefghijklmnop"))
    model.classifier.head.kernel[...] = np.eye(16, dtype=np.float32)
    model.classifier.head.bias[...] = np.zeros(16, np.float32)
    theirs, tokenizer = exported(model, tmp_path)
    mean = torch.nn.functional.layer_norm(mean_vectors(tmp_path / "base", body, TEXTS), [16])
    for network in (theirs, theirs.half()):
        assert torch.cosine_similarity(their_logits(network, tokenizer, TEXTS).float(), mean).min() > 0.99


def test_ignored_words_are_ignored_by_the_export_too(tmp_path):
    tiny(tmp_path / "base", "bert")
    model = tj.load_model(tmp_path / "base")
    model = dataclasses.replace(model, tokenizer=model.tokenizer.ignoring(["play", "good", "!"]))
    texts = ["Good film", "a GOOD playing film! bad", "bad!dull play", "good's good", "映good画", ("good a", "it good")]
    assert_exports(model, tmp_path / "out", texts)


def test_an_export_that_answers_otherwise_is_not_written(tmp_path, monkeypatch):
    tiny(tmp_path / "base", "bert")
    tensors = transformer_export.to_tensors

    def with_a_fault(network):
        return tensors(network) | {"classifier.bias": np.array([3, -3], np.float32)}

    monkeypatch.setattr(transformer_export, "to_tensors", with_a_fault)
    with pytest.raises(tj.UserError, match="answers differ"):
        tj.run("export", model=str(tmp_path / "base"), format="transformers", out=str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_a_model_with_the_head_of_release_0_2_0_exports_with_its_own_class(tmp_path):
    model = tj.load_model(SAMPLES / "pooled")
    theirs, tokenizer = exported(model, tmp_path, trust_remote_code=True)
    for network in (theirs, model.unwrap()):
        found = their_logits(network, tokenizer, TEXTS).softmax(-1)
        np.testing.assert_allclose(found, model.probabilities(TEXTS), atol=1e-5)
    np.testing.assert_array_equal(tj.load_model(tmp_path / "out").probabilities(TEXTS), model.probabilities(TEXTS))


@pytest.mark.slow
def test_what_train_and_repair_make_from_a_sentence_encoder_exports(tmp_path):
    flags = {"data": SAMPLES / "reviews.csv"}
    run("train", model=SAMPLES / "encoder", workdir=tmp_path / "tuned", steps=150, learning_rate=0.01, **flags)
    assert json.loads((tmp_path / "tuned" / "result.json").read_text())["test"]["accuracy"] > 0.75
    search = {"method": "trader", "regulation_steps": 20, "candidates": 2}
    run("repair", model=tmp_path / "tuned", workdir=tmp_path / "fixed", **search, **flags)
    taught = tj.repair(
        model=str(SAMPLES / "train"),
        data=str(flags["data"]),
        teacher=str(SAMPLES / "encoder"),
        workdir=tmp_path / "taught",
    )
    assert_exports(taught.teacher, tmp_path / "out")
    for name in ("tuned", "fixed", "taught/teacher"):
        assert_exports(tj.load_model(tmp_path / name), tmp_path / "exports" / name)
