"""What a new model is built from, and the two usual kinds: an RNN, and a pre-trained transformer with a new head."""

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

ADVERSARIAL_DIM = 256


class Pretrained(Protocol):
    def __call__(self, labels: Sequence[str], multi_label: bool = False) -> TextModel:
        """Gives a pre-trained model with a head for these labels. One label is a number to regress."""


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """What a new model is built from.

    Attributes:
        shape: Its size, and the seed of its weights.
        sizes: The vocabulary of a system for code or bug reports.
        vectors: Its word vectors. Without them, they are learned from the training text.
        adversarial: Whether those learned vectors are then trained adversarially.
        pretrained: A model to go on from, in place of all that.
    """

    shape: ShapeOptions = dataclasses.field(default_factory=ShapeOptions)
    sizes: SystemShapeOptions = dataclasses.field(default_factory=SystemShapeOptions)
    vectors: VectorSource | None = None
    adversarial: bool = False
    pretrained: Pretrained | None = None

    def seeded(self, seed: int) -> "ModelSpec":
        return dataclasses.replace(self, shape=dataclasses.replace(self.shape, seed=seed))


@dataclasses.dataclass(frozen=True)
class NewModel:
    """A model that is yet to be trained, and what the user should know of its word vectors."""

    model: TextModel
    vectors: VectorFacts | None = None
    notes: tuple[str, ...] = ()


def new_rnn(model_spec: ModelSpec, texts: Iterable[str], labels: tuple[str, ...]) -> NewModel:
    """An untrained RNN, whose vocabulary comes from these texts and the vectors."""
    shape, width = model_spec.shape, ADVERSARIAL_DIM if model_spec.adversarial else DIM
    tokenizer, table, facts, notes = build_embedding(model_spec.vectors, texts, shape.max_length, shape.seed, width)
    network = init_network(architecture_of(shape, table.shape[1], len(labels)), jax.random.key(shape.seed))
    facts = dataclasses.replace(facts, source=ADVERSARIAL) if model_spec.adversarial else facts
    return NewModel(TextModel(RNNClassifier(table, network), tokenizer, labels), facts, tuple(notes))


def with_max_length(model: TextModel, max_length: int) -> TextModel:
    """The same model, reading at most so many tokens of a text."""
    longest = min(max_length, model.tokenizer.max_length)
    return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, max_length=longest))


Built, cut_to = NewModel, with_max_length  # TEMP
