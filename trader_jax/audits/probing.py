"""Chooses how an audit masks words, and divides `--budget` (a number of model calls) among the audit's steps.

An audit measures how little of its input a model needs. A `Probe` runs the model on texts with words masked. There are
three steps: the masking curve (the score as more words are masked), the suspects (words that may be shortcuts), and the
search for sufficient input subsets.

The first two each get up to a third of the budget. For a network, whose cost is estimated, the search gets the last
third. For a "function" (a black-box model, which counts the texts that it is sent), it gets whatever is left.
"""

from collections.abc import Sequence

from trader_jax.audits.network_probe import NetworkProbe
from trader_jax.audits.suspects import Suspect, find_suspects
from trader_jax.config.audit import ProbeOptions
from trader_jax.data.dataset import Dataset
from trader_jax.errors import UserError
from trader_jax.models.model import Ability, Model
from trader_jax.probes.probe import RANDOM_DRAWS, Probe
from trader_jax.probes.text_probe import TextProbe, replacement_word
from trader_jax.runtime.checkpointer import Checkpointer
from trader_jax.runtime.progress import Progress
from trader_jax.training.tasks.ablation import task_replacement
from trader_jax.training.tasks.task import Task, focus_on_field

# The masking curve, the suspects and the subset search.
BUDGETED_STEPS = 3


def edits_texts(model: Model, options: ProbeOptions) -> bool:
    """Whether words are masked in the text itself, and not in their vectors."""
    return options.replacement == "delete" or not model.can(Ability.VECTORS)


def masked_as(model: Model, options: ProbeOptions) -> str:
    """What happens to a masked word. It completes the sentence "Masked words are ..."."""
    if edits_texts(model, options):
        word = replacement_word(options.replacement)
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


def with_budget(model: Model, budget: int | None) -> Model:
    """For a black-box model, a copy that classifies at most `budget` texts. A network is returned as it is."""
    return model if model.black_box is None else model.black_box.with_budget(budget)


def _remaining(model: Model) -> int | None:
    """How many more texts a black-box model may be given. None for a network, and where there is no limit."""
    return None if model.black_box is None else model.black_box.remaining


def curve_rates(options: ProbeOptions) -> list[float]:
    """The masking curve's rates, from the full text to none of it."""
    return sorted({0.0, *options.mask_rates, 1.0})


def rows_within_budget(rows: Dataset, models: Sequence[Model], options: ProbeOptions) -> Dataset:
    """A random part of the rows, as large as the masking curve's share of the budget allows."""
    budgets = [budget for budget in (*map(_remaining, models), options.budget) if budget is not None]
    if not budgets:
        return rows
    count = max(min(budgets) // (BUDGETED_STEPS * len(curve_rates(options))), 1)
    return rows if count >= len(rows) else rows.sample(count, options.seed)


def suspects_within_budget(model: Model, rows: Dataset, options: ProbeOptions) -> list[Suspect]:
    """Looks for suspects within that step's budget. Raises `BudgetSpent` if a black-box model needs more."""
    budget = _remaining(model)
    if budget is None:
        budget = options.budget
    if budget is None:
        return find_suspects(model, rows, options.seed)
    # Classifying rows takes an eighth of the budget, which leaves the rest of the share for testing words.
    limited = with_budget(model, budget // BUDGETED_STEPS)
    return find_suspects(limited, rows, options.seed, max_scored_rows=max(budget // 8, 1))


def _search_budget(model: Model, rows: int, options: ProbeOptions, reserved: int) -> int | None:
    """A black-box model's budget for the search, less the cost of the masking curve and the random controls."""
    budget = _remaining(model)
    if budget is None:
        return None
    budget -= reserved + rows * len(curve_rates(options))
    most_subsets = min(rows, options.limit or rows) * (options.max_subsets or budget)
    controls = min(budget // 4, RANDOM_DRAWS * most_subsets)
    return max(budget - controls, 0)


def make_probe(
    task: Task,
    model: Model,
    rows: Dataset,
    options: ProbeOptions,
    progress: Progress,
    checkpointer: Checkpointer,
    role: str = "model",
    reserved: int = 0,
    other_rows: Dataset | None = None,
) -> Probe:
    """A probe that masks word vectors if it can, and otherwise one that edits the texts.

    `reserved` is the part of the budget that later steps need. `role` keeps two models' saved searches apart. Where the
    replacement is fitted to labelled rows, it takes `other_rows`, if there are any.
    """
    if not edits_texts(model, options):
        network = model.require_network(Ability.VECTORS)
        budget = None if options.budget is None else options.budget // BUDGETED_STEPS
        focused = focus_on_field(task, network, options.task.field)
        replacement = task_replacement(task, focused, other_rows or rows, options.replacement)
        return NetworkProbe(task, focused, rows, replacement, options, progress, checkpointer, budget)
    if options.task.field or not task.has_class_labels:
        raise UserError("Words are deleted from the whole text of a classifier, so not with --field or for this task.")
    return TextProbe(
        model,
        rows.texts,
        threshold=options.task.kept_probability,
        replacement=options.replacement,
        exact=options.sis == "exact",
        max_subsets=options.max_subsets or None,
        budget=_search_budget(model, len(rows), options, reserved),
        seed=options.seed,
        progress=progress,
        checkpointer=checkpointer,
        name=role,
    )
