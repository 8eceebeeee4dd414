"""Tells objects of optional packages apart without importing those."""

from trader_jax.models.model import UserObject


def is_a(model: UserObject, package: str, name: str) -> bool:
    """`isinstance` for a class of a package that need not be installed."""
    return any(each.__name__ == name and each.__module__.startswith(package) for each in type(model).__mro__)
