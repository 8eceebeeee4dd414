"""The default learning rate and number of steps for a classifier, and the random streams of its training."""

import dataclasses
import math
import zlib

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from trader_jax.config.training import TrainingOptions
from trader_jax.data.corpus import Corpus
from trader_jax.models.networks.rnn import recurrent_layers
from trader_jax.models.text_model import TextModel
from trader_jax.training.loop import STEPS_PER_DISPATCH

LEARNING_RATE = 1e-3
# Divided by the embedding width. This is half of BERT's usual 3e-5 at width 768, as the model is fine-tuned already.
PRETRAINED_RATE_TIMES_WIDTH = 1.5e-5 * 768
# A network with more weights than this, not counting its table, was hardly trained from scratch on one labelled set.
PRETRAINED_WEIGHTS = 10_000_000


def is_pretrained(model: TextModel) -> bool:
    """Whether a model was pre-trained on other text, and so needs a low learning rate and few epochs.

    That is assumed of every imported model that is no RNN, and comes from `transformers` or is large.
    """
    if not model.origin or recurrent_layers(model.classifier) is not None:
        return False
    return model.origin.get("framework") == "transformers" or model.classifier.network_weights > PRETRAINED_WEIGHTS


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The user's training options, with defaults that suit the data and the model.

    Attributes:
        options: What the user set.
        rows: The number of training rows.
        width: The width of the embedding table.
        pretrained: See `is_pretrained`.
    """

    options: TrainingOptions
    rows: int
    width: int
    pretrained: bool = False

    @property
    def learning_rate(self) -> float:
        default = PRETRAINED_RATE_TIMES_WIDTH / self.width if self.pretrained else LEARNING_RATE
        return self.options.learning_rate or default

    @property
    def steps(self) -> int:
        """The length of plain training."""
        return self.steps_or_epochs(10, at_least=1000, at_most=8000)

    def steps_or_epochs(self, epochs: float, *, at_least: int, at_most: int) -> int:
        """The user's number of steps, or else that of so many epochs. A pre-trained model always gets two epochs."""
        if self.options.steps:
            return self.options.steps
        if self.pretrained:
            return self.steps_for_epochs(2, at_least=100, at_most=1000)
        return self.steps_for_epochs(epochs, at_least=at_least, at_most=at_most)

    def steps_for_epochs(self, epochs: float, *, at_least: int, at_most: int) -> int:
        """The steps in so many epochs, rounded up to whole dispatches of the training loop."""
        steps = epochs * self.rows / self.options.batch_size
        rounded = math.ceil(steps / STEPS_PER_DISPATCH) * STEPS_PER_DISPATCH
        return min(max(rounded, at_least), at_most)

    def scaled_steps(self, steps: int, corpus: Corpus) -> int:
        """The steps for as many epochs of `corpus` as `steps` are of the training rows."""
        return max(round(steps * len(corpus) / self.rows), 1)

    def key(self, purpose: str) -> PRNGKeyArray:
        """A random key that depends only on the seed and the purpose, and not on what was drawn before."""
        return jax.random.fold_in(jax.random.key(self.options.seed), zlib.crc32(purpose.encode()))

    def random(self, purpose: str) -> np.random.Generator:
        """As `key`, for NumPy."""
        return np.random.default_rng(np.asarray(jax.random.key_data(self.key(purpose))))
