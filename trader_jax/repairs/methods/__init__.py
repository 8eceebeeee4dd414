"""The values of `--method`. To add one, put a file here with a function under `@METHODS.register("name")`."""

from collections.abc import Callable

from trader_jax.registry import Registry
from trader_jax.repairs.outcome import Repair
from trader_jax.repairs.problem import Problem

METHODS: Registry[Callable[[Problem], Repair]] = Registry(__name__)
