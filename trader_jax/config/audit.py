"""Settings for audits and explanations."""

import dataclasses

from trader_jax.config.base import Options, option, seed_option
from trader_jax.config.training import beam_option, field_option

USUAL_THRESHOLD = 0.9


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """How much of a prediction a sufficient input subset has to keep, for each kind of task."""

    seed: int = seed_option()
    beam: int = beam_option()
    field: str | None = field_option()
    threshold: float | None = option(
        None,
        "The probability, or share of a summary's likelihood, to keep. By default 0.9, or in an audit a classifier's "
        "median confidence if that is lower.",
        above=0,
        below=1,
    )
    rank: int = option(10, "In code search, the rank that the right snippet has to keep.", at_least=1)
    tolerance: float | None = option(
        None, "In regression, how far a value may move. By default a quarter of the values' deviation.", above=0
    )

    @property
    def kept_probability(self) -> float:
        return self.threshold or USUAL_THRESHOLD


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeOptions(Options):
    """How texts are masked, and how their sufficient input subsets are searched for."""

    task: TaskOptions = TaskOptions()
    seed: int = seed_option()
    sis: str = option(
        "fast", "The subset search. With a small model, both are exact on short texts.", choices=("exact", "fast")
    )
    limit: int = option(500, "Texts to search for subsets, drawn at random. 0 takes all.", at_least=0)
    max_subsets: int = option(1, "Disjoint subsets to find in each text. 0 finds all.", at_least=0)
    mask_rates: tuple[float, ...] = option((0.15, 0.4, 0.8), "The masking curve's rates.", at_least=0, at_most=1)
    whole_words: bool = option(False, "Mask whole words rather than tokens on the curve.")
    replacement: str = option(
        "auto",
        "What a masked token becomes. 'auto' is a vector that leans to no class, and for a function 'delete'.",
        choices=("auto", "mean", "zero", "unknown", "mask", "delete"),
    )
    budget: int | None = option(
        None, "The most texts to give the model. For a network it is a close estimate.", at_least=50
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplainOptions(Options):
    """Which texts are explained, and at what cost."""

    seed: int = seed_option()
    limit: int = option(100, "The most rows to explain, from the top of the table. 0 takes all.", at_least=0)
    budget: int | None = option(None, "The most texts to give the model. A sentence takes about 600.", at_least=1)
    label: str | None = option(None, "The label of a multi-label model to explain. By default the likeliest.")
    neighbours: int = option(3, "The nearest training texts to show for each text.", at_least=0)
