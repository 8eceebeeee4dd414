"""Tells objects of optional packages apart without importing those."""

from typing import Any


def is_a(model: Any, package: str, name: str) -> bool:
    """`isinstance` for a class of a package that need not be installed."""
    return any(each.__name__ == name and each.__module__.startswith(package) for each in type(model).__mro__)
