"""Which probe audits a model, and how a budget of calls is shared among the steps of an audit."""

from collections.abc import Sequence
from typing import Any

from trader_jax.audits.network_probe import NetworkProbe
from trader_jax.config.audit import ProbeOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError
from trader_jax.models.model import Ability, Model
from trader_jax.probes.deletion import TextProbe, stand_in
from trader_jax.probes.probe import RANDOM_DRAWS, Probe
from trader_jax.probes.replacement import replacement_vector
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.progress import Progress
from trader_jax.training.tasks.labelling import Labelling
from trader_jax.training.tasks.task import Task


def edits_texts(model: Model, options: ProbeOptions) -> bool:
    """Whether words are masked in the text itself, and not in their vectors."""
    return options.replacement == "delete" or bool(model.lacks(Ability.VECTORS))


def masked_as(model: Model, options: ProbeOptions) -> str:
    """What happens to a masked word, to follow "Masked words are"."""
    if edits_texts(model, options):
        word = stand_in(options.replacement)
        return "deleted" if word is None else f"replaced by {word}"
    names = {
        "mean": "the mean vector",
        "zero": "a zero vector",
        "unknown": "the unknown word",
        "mask": "the mask token",
    }
    is_classifier = model.task_name in ("classifier", "multi_label")
    usual = "a vector that leans to no class" if is_classifier else "the mask token or the mean vector"
    return f"replaced by {names.get(options.replacement, usual)}"


def budgeted(model: Any, budget: int | None) -> Model:
    """A function that refuses to be asked about more texts than this. A network keeps to it by estimates."""
    return model.with_budget(budget) if model.lacks(Ability.VECTORS) else model


def remaining(model: Any) -> int | None:
    """How many more texts a model may be given, if there is a limit."""
    return model.remaining if model.lacks(Ability.VECTORS) else None


def curve_rates(options: ProbeOptions) -> list[float]:
    return sorted({0.0, *options.mask_rates, 1.0})


def affordable(rows: Dataset, models: Sequence[Model], options: ProbeOptions, notes: list[str]) -> Dataset:
    """The rows whose masking curve takes at most a third of the budget."""
    budgets = [budget for budget in (*map(remaining, models), options.budget) if budget is not None]
    if not budgets or (most := max(min(budgets) // (3 * len(curve_rates(options))), 1)) >= len(rows):
        return rows
    notes.append(f"The budget allows {most:,} of the {len(rows):,} held-out texts, which were drawn at random.")
    return rows.sample(most, options.seed)


def probe_of(
    task: Task,
    model: Any,
    rows: Dataset,
    options: ProbeOptions,
    progress: Progress,
    checkpointer: Checkpointer,
    role: str = "model",
    set_aside: int = 0,
) -> Probe:
    """`set_aside` is the part of the budget that later steps need. `role` keeps two models' saved searches apart."""
    if not edits_texts(model, options):
        longest = len(model.words(max(rows.texts, key=len)))
        replacement = replacement_vector(model, options.replacement, longest, pairs=PAIR_MARK in rows.texts[0])
        # The curve and the suspects each have a third of the budget.
        budget = options.budget and options.budget // 3
        focused = task.focused(model, options.field)
        return NetworkProbe(task, focused, rows, replacement, options, progress, checkpointer, budget)
    if options.field or not isinstance(task, Labelling):
        raise UserError("Words are deleted from the whole text of a classifier, so not with --field or for this task.")
    if (budget := remaining(model)) is not None:
        # The curve is paid for before the search, and the random controls after it.
        budget -= set_aside + len(rows) * len(curve_rates(options))
        subsets = min(len(rows), options.limit or len(rows)) * (options.max_subsets or budget)
        budget = max(budget - min(budget // 4, RANDOM_DRAWS * subsets), 0)
    return TextProbe(
        model,
        rows.texts,
        threshold=options.threshold,
        replacement=options.replacement,
        exact=options.sis == "exact",
        max_subsets=options.max_subsets or None,
        budget=budget,
        seed=options.seed,
        progress=progress,
        checkpointer=checkpointer,
        name=role,
    )
