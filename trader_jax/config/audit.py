"""Settings for audits and explanations."""

import dataclasses

from trader_jax.config.base import WorkOptions, option
from trader_jax.config.data import DataOptions
from trader_jax.config.training import FieldOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskOptions(FieldOptions):
    """What a subset has to keep."""

    threshold: float = option(0.9, "The probability, or share of a summary's likelihood, to keep.", above=0, below=1)
    rank: int = option(10, "In code search, the rank that the right snippet has to keep.", at_least=1)
    tolerance: float | None = option(
        None, "In regression, how far a value may move. By default a quarter of the values' deviation.", above=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeOptions(TaskOptions):
    """How texts are masked, and how their subsets are searched for."""

    sis: str = option("fast", "The subset search. Both are exact on short texts.", choices=("exact", "fast"))
    limit: int = option(500, "Texts to search for subsets, drawn at random. 0 takes all.", at_least=0)
    max_subsets: int = option(1, "Disjoint subsets to find in each text. 0 finds all.", at_least=0)
    mask_rates: tuple[float, ...] = option((0.15, 0.4, 0.8), "The masking curve's rates.", at_least=0, at_most=1)
    whole_words: bool = option(False, "Mask whole words rather than tokens on the curve.")
    replacement: str = option(
        "auto",
        "What a masked token becomes. 'auto' is the mask token, or without one the mean embedding.",
        choices=("auto", "mean", "zero", "unknown"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditConfig(DataOptions, ProbeOptions, WorkOptions):
    model: str = option("", "A saved model, or a Hugging Face name or folder.", required=True)
    labels: tuple[str, ...] = option((), "Your names for the model's classes, in order, if its own do not match.")
    other_model: str | None = option(None, "A second model, to compare subsets with.")
