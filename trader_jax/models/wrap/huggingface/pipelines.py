"""A `text-classification` pipeline of transformers. It is taken like its model, and checked against its own scores."""

import copy
import functools
from typing import Any

import numpy as np
import transformers
from jaxtyping import Float
from scipy.special import expit, softmax
from torch import nn

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.model import Model, UserObject
from trader_jax.models.wrap.adapting import wrap_network
from trader_jax.models.wrap.failures import CannotAdapt, user_code
from trader_jax.models.wrap.fallback import as_function
from trader_jax.models.wrap.frameworks.pytorch import copied, uncompiled, without_wrappers
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head, OutputLabels
from trader_jax.models.wrap.huggingface.adapter import TransformersAdapter, with_stated_thresholds
from trader_jax.models.wrap.huggingface.encoding import TokenizerEncode, encode_for, position_limit
from trader_jax.models.wrap.huggingface.lora import base_model
from trader_jax.models.wrap.huggingface.models import classes_of, fits_config, own_labels, plain_model


class PipelineAdapter(TransformersAdapter):
    def __init__(self, model: nn.Module, pipeline: Any, encode: TokenizerEncode):
        # Without its model, so that the user's own can be freed.
        super().__init__(model, encode.tokenizer, functools.partial(_with_model, _with_model(pipeline, None)))

    def probabilities(
        self, model: UserObject, texts: list[str], encode: Encode | None, head: Head
    ) -> Float[np.ndarray, "texts labels"]:
        return _probabilities(self.as_given(model), self.tokenizer.model_max_length, head.classes, texts)


def wrap_pipeline(pipeline: Any, labels: tuple[str, ...] | None, multi_label: bool) -> Model:
    if not isinstance(pipeline, transformers.TextClassificationPipeline):
        raise UserError(f"This pipeline does {pipeline.task}. Wrap a function that gives its classes' probabilities.")
    config = pipeline.model.config
    own = own_labels(config)
    activation = _activation(pipeline)
    is_second_class = len(own) == 1 and len(labels or ()) == 2
    if activation == "sigmoid":
        multi_label = multi_label or not is_second_class
    elif activation == "none" and config.problem_type == "regression" and len(own) > 1:
        raise UserError("This pipeline predicts several numbers. Wrap its model, and choose one with output=.")
    elif activation == "none":
        multi_label = multi_label or config.problem_type == "multi_label_classification"
    if labels and len(labels) != len(own) and not is_second_class:
        raise UserError(f"labels has {len(labels)} names, but this pipeline has {len(own)} classes.")
    classes = classes_of(own, labels, multi_label)
    is_module = isinstance(pipeline.model, nn.Module)
    module = without_wrappers(pipeline.model)[0] if is_module else None
    base = base_model(module) if module is not None else None
    encode = encode_for(pipeline.tokenizer, base, _max_length(pipeline, base))
    try:
        adapter = PipelineAdapter(_repairable_model(pipeline, module, encode), pipeline, encode)
    except CannotAdapt as error:
        private = _with_model(pipeline, copied(pipeline.model).eval() if is_module else pipeline.model)
        probabilities = functools.partial(_probabilities, private, encode.tokenizer.model_max_length, classes)
        return as_function(probabilities, classes, "transformers", private, str(error))
    return with_stated_thresholds(wrap_network(adapter, classes, encode), config, classes)


def _repairable_model(pipeline: Any, module: nn.Module | None, encode: Encode) -> nn.Module:
    """The pipeline's model, if a folder with it and its tokenizer would load as the same pipeline."""
    if module is None:
        raise CannotAdapt("its model is not a PyTorch module")
    if type(pipeline) is not transformers.TextClassificationPipeline:
        raise CannotAdapt("it is a pipeline of its own class")
    options = dict(pipeline._preprocess_params)
    if options.pop("truncation", None) not in (None, True, False, "longest_first", "do_not_truncate"):
        raise CannotAdapt("it cuts only one text of a pair")
    if others := options.keys() - {"max_length", "padding"}:
        raise CannotAdapt(f"it gives its tokenizer the option {min(others)}")
    model = plain_model(module, encode)
    if not fits_config(model):
        raise CannotAdapt("its model has other layers than its config describes")
    return model


def _max_length(pipeline: Any, model: UserObject) -> int | None:
    """A pipeline that does not truncate reads as far as its model can, whatever its tokenizer states."""
    options = pipeline._preprocess_params
    is_whole = options.get("truncation") in (False, "do_not_truncate")
    if options.get("max_length") and not is_whole:
        return options["max_length"]
    return None if options.get("truncation") and not is_whole else position_limit(model)


def _activation(pipeline: Any) -> str:
    """`softmax`, `sigmoid` or `none`: what the pipeline applies to its logits."""
    if (chosen := pipeline._postprocess_params.get("function_to_apply")) is not None:
        return chosen.value
    config = pipeline.model.config
    if config.problem_type == "regression":
        return "none"
    return "sigmoid" if config.problem_type == "multi_label_classification" or config.num_labels == 1 else "softmax"


def _probabilities(
    pipeline: Any, max_length: int, classes: OutputLabels, texts: list[str]
) -> Float[np.ndarray, "texts labels"]:
    tokenizer = pipeline.tokenizer
    cut = pipeline._preprocess_params.get("truncation")
    options = {"truncation": cut if cut in ("only_first", "only_second") else True, "max_length": max_length}
    rows = []
    for text in texts:
        inputs: Any = text
        if PAIR_MARK in text:
            first, second = text.split(PAIR_MARK, 1)
            inputs = {"text": first, "text_pair": second}
        # A decoder has no BOS token, and cannot classify an empty sequence.
        if not text.strip() and not tokenizer(text)["input_ids"]:
            inputs = tokenizer.eos_token or tokenizer.unk_token
        with uncompiled(), user_code("the pipeline"):
            (row,) = pipeline([inputs], top_k=None, batch_size=1, **options)
            scores = {str(each["label"]): each["score"] for each in row}
            rows.append([scores[label] for label in own_labels(pipeline.model.config)])
    table = np.array(rows)
    is_second_class = table.shape[1] < len(classes.labels)
    if _activation(pipeline) == "none" and not classes.is_regression:
        table = expit(table) if classes.multi_label or is_second_class else softmax(table, axis=1)
    return np.hstack([1 - table, table]) if is_second_class else classes.ordered(table)


def _with_model(pipeline: Any, model: UserObject) -> Any:
    new = copy.copy(pipeline)
    new.model = model
    return new
