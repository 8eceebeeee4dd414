"""Things that are looked up by name, and registered where they are defined."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

Item = TypeVar("Item")
Registered = TypeVar("Registered")


class Registry(Mapping[str, Item]):
    """A mapping that is filled by importing the modules that hold its items.

    Args:
        sources: The names of modules, or of packages whose modules are all imported. A later source is only imported
            when a name is not in the earlier ones, or when all names are listed.

    Example:
        >>> greetings = Registry()
        >>> @greetings.register("plain")
        ... def plain():
        ...     return "hello"
        >>> greetings["plain"]()
        'hello'
    """

    def __init__(self, *sources: str):
        self._sources = sources
        self._items: dict[str, Item] = {}

    def add(self, name: str, item: Item) -> None:
        if name in self._items:
            raise ValueError(f"{name!r} is registered twice.")
        self._items[name] = item

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """A decorator that adds a function or class under this name."""

        def decorate(item: Registered) -> Registered:
            self.add(name, item)  # type: ignore[arg-type]
            return item

        return decorate

    def __getitem__(self, name: str) -> Item:
        for source in self._sources:
            if name in self._items:
                break
            _import_all(source)
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        """Sorted by name, since the order of imports depends on what a program did first."""
        return iter(sorted(self.in_order_added()))

    def in_order_added(self) -> list[str]:
        """The names, for a registry whose items are always added in one order."""
        for source in self._sources:
            _import_all(source)
        return list(self._items)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _import_all(name: str) -> None:
    source = importlib.import_module(name)
    for module in pkgutil.iter_modules(getattr(source, "__path__", ()), f"{name}."):
        importlib.import_module(module.name)
