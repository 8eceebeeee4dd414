"""Every repair method, by name."""

import functools
from collections.abc import Callable

from trader_jax.repairs import auto, controls, penalties, recipes, trader
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.problem import Problem

METHODS: dict[str, Callable[[Problem], Repair]] = {
    "auto": auto.auto,
    "original": lambda problem: problem.original,
    "trader": trader.trader,
    "trader_artifact": trader.trader_artifact,
    "finetune": controls.finetune,
    "random_dims": controls.random_dims,
    "all_dims": controls.all_dims,
    "rs": penalties.rs,
    **{f"rs_{name}": functools.partial(penalties.rs, strategies=[name]) for name in penalties.STRENGTHS},
    **{name: functools.partial(recipes.follow, recipe=recipe) for name, recipe in recipes.RECIPES.items()},
}
