"""SetFit and sentence-transformers against their own answers."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from test_wrapped_hugging_face import changed
from test_wrapped_transformers import saved, torch, transformers
from wrapping_helpers import TEXTS

import trader_jax as tj
from trader_jax.data.tokenizer import PAIR_MARK

library = pytest.importorskip("sentence_transformers")
pytestmark = pytest.mark.slow
NAMES = ["billing", "delivery", "account"]


@pytest.fixture
def body(tmp_path):
    return library.SentenceTransformer(saved(tmp_path / "body", "bert", transformers.AutoModel))


def assert_repairable(model, answers, folder, texts=TEXTS):
    """`answers(object)` are the library's own probabilities for the texts."""
    trained = changed(model)
    np.testing.assert_allclose(trained.probabilities(texts), answers(trained.unwrap()), atol=1e-5)
    assert trained.confirmed(texts) is trained
    tj.save_model(trained, folder / "saved")


@pytest.mark.parametrize("prompt", [None, "i like "])
def test_a_sentence_transformer_with_a_head(prompt, body, tmp_path):
    body.append(library.sentence_transformer.modules.Dense(8, 3, activation_function=torch.nn.Identity()))
    if prompt:
        body.prompts["classify"] = prompt
        body.default_prompt_name = "classify"
    model = tj.wrap(body, NAMES)
    np.testing.assert_allclose(model.probabilities(TEXTS), softmax(body.encode(TEXTS), axis=1), atol=1e-5)
    assert model.words("a good film") == ["a", "good", "film"]
    assert_repairable(model, lambda own: softmax(own.encode(TEXTS), axis=1), tmp_path)


def test_a_cross_encoder(tmp_path):
    net = library.CrossEncoder(saved(tmp_path / "theirs", "bert"))
    pairs = [(text, "a good film") for text in TEXTS]
    texts = list(map(PAIR_MARK.join, pairs))
    model = tj.wrap(net)
    assert model.labels == ("neg", "pos")
    np.testing.assert_allclose(model.probabilities(texts), net.predict(pairs, apply_softmax=True), atol=1e-5)
    assert_repairable(model, lambda own: own.predict(pairs, apply_softmax=True), tmp_path, texts)


@pytest.mark.parametrize("head", ["strings", "numbers", "two_classes", "pytorch"])
def test_setfit_is_repairable(head, body, tmp_path):
    setfit = pytest.importorskip("setfit")
    names = NAMES[:2] if head == "two_classes" else NAMES
    if head == "pytorch":
        net = setfit.SetFitModel(body, setfit.SetFitHead(8, 3, temperature=0.5), labels=names)
    else:
        net = setfit.SetFitModel(body, LogisticRegression(C=100), labels=names, normalize_embeddings=True)
        classes = np.arange(len(TEXTS)) % len(names)
        net.fit(TEXTS, np.take(names, classes).tolist() if head == "strings" else classes, num_epochs=1)
    model = tj.wrap(net)
    np.testing.assert_allclose(model.probabilities(TEXTS), net.predict_proba(TEXTS), atol=1e-5)
    assert np.take(model.labels, model.classify(TEXTS).decisions).tolist() == list(net.predict(TEXTS))
    reordered = tj.wrap(net, model.labels[::-1])
    np.testing.assert_allclose(reordered.probabilities(TEXTS), model.probabilities(TEXTS)[:, ::-1], atol=1e-6)
    assert_repairable(model, lambda own: own.predict_proba(TEXTS), tmp_path)


def test_setfit_with_another_estimator_decides_as_it_does(body):
    setfit = pytest.importorskip("setfit")
    net = setfit.SetFitModel(body, SVC(C=100), labels=NAMES)
    net.fit(TEXTS, np.arange(len(TEXTS)) % 3, num_epochs=1)
    model = tj.wrap(net, NAMES[::-1])
    assert np.take(model.labels, model.classify(TEXTS).decisions).tolist() == list(net.predict(TEXTS))
    assert type(model.unwrap()) is setfit.SetFitModel
