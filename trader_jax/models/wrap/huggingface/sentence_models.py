"""Models of sentence-transformers that end in a head, and SetFit models."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import nn

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.label_order import match_labels
from trader_jax.models.model import Model, UserObject
from trader_jax.models.wrap.adapting import classes_for, wrap_network
from trader_jax.models.wrap.failures import user_code
from trader_jax.models.wrap.frameworks.pytorch import TorchAdapter
from trader_jax.models.wrap.frameworks.sklearn import wrap_estimator
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head, Output
from trader_jax.models.wrap.huggingface.models import classes_of, own_labels
from trader_jax.models.wrap.inputs.layout import as_array
from trader_jax.models.wrap.packages import is_a


class SentenceClassifier(nn.Module):
    """A differentiable path from tokens to scores. Both libraries predict under `no_grad` only."""

    def __init__(self, body: Any, head: nn.Module | None = None, unit_length: bool = False):
        super().__init__()
        self.body = body
        self.head = head
        self.unit_length = unit_length

    def forward(self, **features: Any) -> Any:
        outputs = self.body(features)
        if _is_cross_encoder(self.body):
            return outputs["scores"]
        vectors = outputs["sentence_embedding"][:, : self.body.truncate_dim]
        if self.unit_length:
            vectors = nn.functional.normalize(vectors, dim=1)
        return vectors if self.head is None else self.head(vectors.float())


class SentenceAdapter(TorchAdapter):
    framework = "sentence-transformers"

    def __init__(self, classifier: SentenceClassifier, as_given: Callable[[Any], Any], name: str):
        super().__init__(classifier, as_given)
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def features(self, texts: list[str]) -> dict[str, Any]:
        """The `encode`: the library's own tokenizing, with the model's default prompt."""
        body = self.model.body
        prompt = body.prompts.get(body.default_prompt_name)
        return dict(body.preprocess(_inputs(body, texts), prompt=prompt))

    def probabilities(
        self, model: UserObject, texts: list[str], encode: Encode | None, head: Head
    ) -> Float[np.ndarray, "texts labels"]:
        body = model.body
        with user_code(self.name):
            if _is_cross_encoder(body):
                options = {"activation_fn": nn.Identity(), "convert_to_tensor": True, "show_progress_bar": False}
                scores = body.predict(_inputs(body, texts), **options)
            else:
                scores = body.encode(texts, convert_to_tensor=True, show_progress_bar=False)
        return head.probabilities(head.output.rows(scores, len(texts)))


class SetFitAdapter(SentenceAdapter):
    framework = "setfit"

    def probabilities(
        self, model: UserObject, texts: list[str], encode: Encode | None, head: Head
    ) -> Float[np.ndarray, "texts labels"]:
        with user_code(self.name):
            table = self.as_given(model).predict_proba(texts, as_numpy=True, show_progress_bar=False)
        return head.classes.ordered(np.asarray(table, np.float64))


def wrap_sentence_model(
    model: UserObject, labels: tuple[str, ...] | None, multi_label: bool, output: Output | None
) -> Model:
    """A `CrossEncoder`, or a `SentenceTransformer` whose last module gives a score for each class."""
    if not hasattr(model, "preprocess"):
        raise UserError("This needs a newer sentence-transformers. Run: pip install -U sentence-transformers")
    adapter = SentenceAdapter(SentenceClassifier(model), lambda classifier: classifier.body, type(model).__name__)
    own = own_labels(model.config) if _is_cross_encoder(model) else ()
    if len(own) == 1 and len(labels or own) == 1:
        multi_label = multi_label or isinstance(model.activation_fn, nn.Sigmoid)
    return wrap_network(adapter, classes_of(own, labels, multi_label), adapter.features, output)


def wrap_setfit(model: UserObject, labels: tuple[str, ...] | None, multi_label: bool) -> Model:
    """With logistic regression or a PyTorch head it is a network. With any other estimator it is that estimator."""
    head = model.model_head
    if not isinstance(head, nn.Module):
        if not hasattr(head, "classes_"):
            raise UserError("This SetFitModel has an untrained head. Train it first.")
        if type(head).__name__ not in ("LogisticRegression", "LogisticRegressionCV"):
            return _wrap_head(model, labels, multi_label)
        own = _class_names(model, head.classes_)
        head = _as_linear(head).to(model.model_body.device)
    else:
        own = _class_names(model, range(head.out_features)) if hasattr(head, "out_features") else ()
        own = own or tuple(map(str, model.labels or ()))
        multi_label = multi_label or getattr(head, "multitarget", False)
    template = copy.copy(model)
    template.model_body = None
    template.model_head = None if isinstance(model.model_head, nn.Module) else copy.deepcopy(model.model_head)
    classifier = SentenceClassifier(model.model_body, head, model.normalize_embeddings)
    adapter = SetFitAdapter(classifier, functools.partial(_as_setfit, template), type(model).__name__)
    return wrap_network(adapter, classes_for(own, labels, multi_label), adapter.features)


def _wrap_head(model: UserObject, labels: tuple[str, ...] | None, multi_label: bool) -> Model:
    model = copy.deepcopy(model)
    encode = functools.partial(model.encode, show_progress_bar=False)
    plain = wrap_estimator(model.model_head, None, encode, multi_label)
    is_named = model.labels and all(label.isdigit() for label in plain.labels)
    names, order = match_labels(_class_names(model, map(int, plain.labels)) if is_named else plain.labels, labels)
    ordered = wrap_estimator(model.model_head, tuple(plain.labels[n] for n in order), encode, multi_label)
    note = f"Its head is a {type(model.model_head).__name__}, which has no gradient, so this model is not repaired."
    origin = ordered.origin | {"framework": "setfit", "notes": [*ordered.origin["notes"], note]}
    return dataclasses.replace(ordered, labels=names, origin=origin, source=model)


def _class_names(model: UserObject, classes: Any) -> tuple[str, ...]:
    """As in SetFit's `predict`, a class that is a number stands for that entry of `labels`."""
    return tuple(
        str(model.labels[int(each)] if model.labels and not isinstance(each, str) else each) for each in classes
    )


def _as_linear(regression: Any) -> nn.Linear:
    outputs, inputs = regression.coef_.shape
    layer: Any = nn.utils.skip_init(nn.Linear, inputs, outputs)
    layer.weight.data = torch.tensor(regression.coef_, dtype=torch.float32)
    layer.bias.data = torch.tensor(regression.intercept_, dtype=torch.float32)
    return layer


def _as_setfit(template: Any, classifier: Any) -> Any:
    model = copy.copy(template)
    model.model_body = classifier.body
    if template.model_head is None:
        model.model_head = classifier.head
    else:
        model.model_head = copy.deepcopy(template.model_head)
        model.model_head.coef_ = as_array(classifier.head.weight).astype(np.float64)
        model.model_head.intercept_ = as_array(classifier.head.bias).astype(np.float64)
    return model


def _is_cross_encoder(model: UserObject) -> bool:
    return is_a(model, "sentence_transformers", "CrossEncoder")


def _inputs(body: Any, texts: list[str]) -> list[Any]:
    return [text.partition(PAIR_MARK)[::2] for text in texts] if _is_cross_encoder(body) else texts
