"""Settings for building and training a model. Each field is a command-line flag.

A "system" is a model for another task than text classification, such as code search or summarization.
"""

import dataclasses
import pkgutil
from typing import Any

from trader_jax.config.base import Options, option, seed_option

# The value of --vectors that asks for adversarially trained word vectors.
ADVERSARIAL = "adversarial"
# Import paths of the registries that list a flag's choices. They load JAX, so they are imported on demand.
CELLS = "trader_jax.models.networks.cells:CELLS"
_TASKS = "trader_jax.training.tasks.task"


def beam_option() -> Any:
    return option(1, "The width of a summarizer's beam search. 1 is greedy.", at_least=1, at_most=64)


def field_option() -> Any:
    return option(None, "The part of a row to mask, such as code, query, summary or description.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    """The length and step size of training."""

    seed: int = seed_option()
    steps: int | None = option(None, "Steps for each model. By default ten epochs, from 1,000 to 8,000.", at_least=1)
    batch_size: int = option(24, "Texts in a step.", at_least=1)
    learning_rate: float | None = option(None, "Adam's step size. By default 0.001 for an RNN.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShapeOptions(Options):
    """The size of a new network."""

    seed: int = seed_option()
    cell: str = option("lstm", "The recurrent cell.", choices=CELLS)
    hidden: int = option(64, "Units in a layer.", at_least=1, at_most=4096)
    layers: int = option(1, "Stacked layers.", at_least=1, at_most=16)
    bidirectional: bool = option(False, "Read each text in both directions.")
    pooling: str = option("last", "What the head reads.", choices=("last", "mean", "max"))
    max_length: int = option(256, "Tokens kept from the start of a text.", at_least=1, at_most=100_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SystemShapeOptions(Options):
    """The word vectors and the variant of a system for code or bug reports."""

    dim: int = option(128, "The width of a system's own word vectors.", at_least=1, at_most=4096)
    vocabulary: int = option(10_000, "The most words in a system's own vocabulary.", at_least=2)
    summary_length: int | None = option(
        None, "The most tokens of a summary. By default 99% of the training summaries fit, up to 50.", at_least=2
    )
    min_summary: int = option(0, "The fewest words that a summarizer writes. A small one stops early.", at_least=0)
    published: bool = option(False, "Use the system's loss, dropout or input layer as its authors published it.")
    language: str | None = option(
        None, "Parse code as this language, to find names and calls.", choices=("python", "java")
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobustnessOptions(Options):
    """Ensembling and input masking. Both keep a model from being confident on a few meaningless words."""

    ensemble: int = option(1, "Networks to train and average.", at_least=1, at_most=64)
    mask_rate: float = option(0.0, "The share of each training text to mask, anew at every step.", at_least=0, below=1)
    whole_words: bool = option(False, "Mask whole words rather than tokens.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class VectorOptions(Options):
    vectors: str | None = option(
        None, "A file, hf:MODEL or 'adversarial'. By default vectors are learned from the text."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodingOptions(Options):
    beam: int = beam_option()


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampleOptions(Options):
    """How much of a large data set a system is trained and scored on."""

    seed: int = seed_option()
    beam: int = beam_option()
    field: str | None = field_option()
    max_train: int | None = option(None, "The most rows to train a system on, drawn at random.", at_least=2)
    max_test: int | None = option(None, "The most rows to score a system on, drawn at random.", at_least=2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SystemOptions(Options):
    """Which model is built for another task than classifying texts."""

    system: str | None = option(
        None, "A model for another task than classifying texts.", choices=f"{_TASKS}:SYSTEM_NAMES"
    )
    shape: SystemShapeOptions = dataclasses.field(default_factory=SystemShapeOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag in ("published", "language", "summary_length", "min_summary"):
            if getattr(self.shape, flag):
                pkgutil.resolve_name(f"{_TASKS}:check_optional_flag")(flag, self.system)
