"""`train --model`: fine-tuning a pre-trained transformer."""

import dataclasses
import functools
import math

import jax

from trader_jax.config import TrainConfig
from trader_jax.data.examples import Labelled
from trader_jax.data.splits import Splits
from trader_jax.errors import UserError
from trader_jax.io.foreign.transformer import load_transformer
from trader_jax.io.opening import check_reachable
from trader_jax.io.saved_models import model_folder, read_model
from trader_jax.models.text_model import TextModel
from trader_jax.networks.transformer import Transformer
from trader_jax.systems.task import DROPOUT, FINE_TUNING_EPOCHS, RATE_TIMES_WIDTH
from trader_jax.tasks.classification import class_loss
from trader_jax.tasks.fitting import validation_score
from trader_jax.tasks.masked import Masked
from trader_jax.training.loop import Fitted, Trial, fit
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress
from trader_jax.training.step import Optimizer


def starting_model(config: TrainConfig, data: Labelled) -> TextModel:
    """A saved transformer as it is, or a Hugging Face one with a new head for the data's classes."""
    name = str(config.model).removeprefix("hf:")
    if config.ensemble > 1 or config.vectors:
        raise UserError("--ensemble and --vectors are for RNNs, and do not go with --model.")
    if folder := model_folder(name):
        model = read_model(folder)
    else:
        check_reachable(name)
        model = load_transformer(name, labels=data.classes, seed=config.seed)
    if not isinstance(model.classifier, Transformer):
        raise UserError("train --model fine-tunes transformers. To improve an RNN, use repair --model.")
    longest = min(config.max_length, model.tokenizer.max_length)
    return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, max_length=longest))


def fine_tune(
    config: TrainConfig, model: TextModel, splits: Splits, progress: Progress, memory: Memory
) -> tuple[Fitted, int]:
    """Returns the best step on validation, and the number of steps taken."""
    steps = config.steps or FINE_TUNING_EPOCHS * math.ceil(len(splits.train) / config.batch_size)
    rate = config.learning_rate or RATE_TIMES_WIDTH / model.classifier.table.shape[1]
    trial = Trial(
        model.classifier,
        Masked(class_loss, model.replacement(), config.mask_rate, config.whole_words, DROPOUT),
        Optimizer(rate, rate, decay_steps=steps),
        model.corpus(splits.train),
        jax.random.key(config.seed),
        steps,
        functools.partial(validation_score, corpus=model.corpus(splits.validation)),
    )
    return fit([trial], batch_size=config.batch_size, stage="Fine-tuning", progress=progress, memory=memory)[0], steps
