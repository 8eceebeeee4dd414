"""The examples of docs/models.md, on small stand-ins for the reader's own objects."""

import functools
import re
import types
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from wrapping_helpers import IDS, LABELS, WORDS, token_ids

import trader_jax as tj

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[1] / "docs" / "models.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"## ([\w -]+)\n\n```py\n(.*?)```", PAGE, re.DOTALL))


def function(folder):
    return {"service": types.SimpleNamespace(score=lambda text: 0.95 if "good" in text else 0.05)}


def scikit_learn(folder):
    return {each.__name__: each for each in (make_pipeline, TfidfVectorizer, LogisticRegression)}


def pytorch(folder):
    from test_wrapped_pytorch import attention_net, rnn, torch

    return {"torch": torch, "pad_sequence": rnn.pad_sequence, "vocabulary": IDS, "net": attention_net()}


def keras(folder):
    from test_wrapped_keras import embedding, keras, layers

    model = keras.Sequential([keras.Input((50,)), embedding(), layers.Flatten(), layers.Dense(1, "sigmoid")])
    return {"keras_model": model, "pad_sequences": keras.utils.pad_sequences, "to_ids": lambda t: [*map(token_ids, t)]}


def flax(folder):
    from test_wrapped_flax import Averaging, fixed_width

    variables = Averaging().init(jax.random.key(0), fixed_width(["good"]), train=False)
    return {"linen_module": Averaging(), "variables": variables, "encode": fixed_width}


def transformers(folder):
    from test_wrapped_transformers import saved, tokenizer, transformers

    kind = transformers.AutoModelForSequenceClassification
    return {"AutoModelForSequenceClassification": kind, "name": saved(folder, "deberta-v2"), "tokenizer": tokenizer()}


STAND_INS = dict(zip(EXAMPLES, (function, scikit_learn, pytorch, keras, flax, transformers), strict=True))


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example_runs(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tj, "repair", functools.partial(tj.repair, method="regularized", steps=100, learning_rate=0.02))
    random = np.random.default_rng(0)
    labels = random.choice(LABELS, 160)
    texts = [" ".join([*random.choice(WORDS[10:], 4), "good" if label == "pos" else "bad"]) for label in labels]
    frame = pd.DataFrame({"text": texts, "label": labels})
    names = {"tj": tj, "train": frame[:100], "dev": frame[100:130], "test": frame[130:]} | STAND_INS[title](tmp_path)
    exec(EXAMPLES[title], names)
    if "fixed" in names:
        assert names["fixed"]["after"]["accuracy"] > names["fixed"]["before"]["accuracy"]
    else:
        assert names["audited"]["accuracy"] == 1
