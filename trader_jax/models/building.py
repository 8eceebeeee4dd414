"""The specification of a new model, and the builder of a new RNN classifier."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Protocol

import jax

from trader_jax.config.training import ADVERSARIAL, ShapeOptions, SystemShapeOptions
from trader_jax.data.embedding import VectorFacts, build_embedding
from trader_jax.data.learned_vectors import DIM
from trader_jax.data.vectors import VectorSource
from trader_jax.models.networks.rnn import RNNClassifier, architecture_of, init_network
from trader_jax.models.text_model import TextModel

# The width of word vectors that are trained adversarially.
ADVERSARIAL_DIM = 256


class PretrainedLoader(Protocol):
    def __call__(self, labels: Sequence[str], multi_label: bool = False) -> TextModel:
        """Gives a pre-trained model with a head for these labels. A single label means regression."""


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """What a new model is built from.

    Attributes:
        shape: Its size, and the seed of its weights.
        sizes: The vocabulary size, vector width and variant of a `--system` that is trained from scratch.
        vectors: Its word vectors. Without them, they are learned from the training text.
        adversarial: Whether those learned vectors are then trained adversarially.
        pretrained: Loads a model to fine-tune, in place of a new one.
    """

    shape: ShapeOptions = dataclasses.field(default_factory=ShapeOptions)
    sizes: SystemShapeOptions = dataclasses.field(default_factory=SystemShapeOptions)
    vectors: VectorSource | None = None
    adversarial: bool = False
    pretrained: PretrainedLoader | None = None

    def seeded(self, seed: int) -> "ModelSpec":
        """The same specification with another seed for the weights."""
        return dataclasses.replace(self, shape=dataclasses.replace(self.shape, seed=seed))


@dataclasses.dataclass(frozen=True)
class NewModel:
    """A model that is yet to be trained, and what the user should know of its word vectors."""

    model: TextModel
    vectors: VectorFacts | None = None
    notes: tuple[str, ...] = ()


def new_rnn(model_spec: ModelSpec, texts: Iterable[str], labels: tuple[str, ...]) -> NewModel:
    """An untrained RNN, whose vocabulary comes from these texts and the vectors."""
    shape = model_spec.shape
    width = ADVERSARIAL_DIM if model_spec.adversarial else DIM
    tokenizer, table, facts, notes = build_embedding(model_spec.vectors, texts, shape.max_length, shape.seed, width)
    network = init_network(architecture_of(shape, table.shape[1], len(labels)), jax.random.key(shape.seed))
    if model_spec.adversarial:
        facts = dataclasses.replace(facts, source=ADVERSARIAL)
    return NewModel(TextModel(RNNClassifier(table, network), tokenizer, labels), facts, tuple(notes))


def with_max_length(model: TextModel, max_length: int) -> TextModel:
    """The same model, reading at most `max_length` tokens of a text."""
    length = min(max_length, model.tokenizer.max_length)
    return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, max_length=length))
