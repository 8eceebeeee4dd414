"""`auto` on token ids. Without texts it can seek no cause and fit no reference model, so only recipes compete.

On texts, `repairs/automatic.py` runs the same search over more candidates.
"""

import dataclasses
from collections.abc import Sequence

from trader_jax.repairs.baseline import network_to_repair
from trader_jax.repairs.candidates import networks
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.outcome import Details, Repair
from trader_jax.repairs.problem import Problem
from trader_jax.repairs.search import Candidate, SearchResult, search


@METHODS.register("auto")
def auto(problem: Problem) -> Repair:
    candidates: Sequence[Candidate[Repair]]
    if problem.start.pretrained:
        candidates = [networks.fine_tuning(problem, lambda: network_to_repair(problem))]
    else:
        candidates = [networks.by_recipe(problem, name) for name in networks.RECIPE_DESCRIPTIONS]
    found = search(
        [networks.original(problem), *candidates], problem.options.auto.optimize, len(problem.data.validation)
    )
    repair = found.attempt.finish()
    return dataclasses.replace(repair, details=search_details(found, repair.details.note))


def search_details(found: SearchResult, note: str | None = None) -> Details:
    """What the search tried and chose."""
    kept_original = None
    if found.winner.name == networks.ORIGINAL:
        kept_original = "No candidate beat it on the validation rows." if found.tried[1:] else "It needed no repair."
    return Details(
        chosen_method=found.winner.name,
        chosen_by="validation split",
        candidates=found.tried,
        chosen=found.chosen,
        kept_original=kept_original,
        note=note,
    )
