"""Static analysis of a user's own Python code: the files that it imports, and the names that only guard a `raise`."""

import ast
import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
# These methods do not run when a model object predicts.
_NOT_RUN_IN_PREDICTION = frozenset({"__init__", "__post_init__", "__repr__", "__eq__", "__hash__"})
_EXITS = frozenset({"exit", "_exit", "kill", "abort"})


@functools.cache
def is_user_file(name: str) -> bool:
    """Whether a file is outside the standard library and installed packages. Notebook cells count as the user's."""
    path = Path(name)
    if name.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def is_user_module(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return True
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return any(is_user_file(place) for place in places if place)


def imported_files(modules: Iterable[str] = (), files: Iterable[Path] = ()) -> list[Path]:
    """These files, the user's files behind these module names, and all that they import in turn. Nothing is run."""
    found = list(dict.fromkeys([*files, *(file for module in modules for file in _module_files(module))]))
    for file in found:
        found += [each for each in dict.fromkeys(_imports_of(file)) if each not in found]
    return found


def _imports_of(file: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(alias.name)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if node.module else alias.name
                yield from _files_below(file.parents[node.level - 1], name) if node.level else _module_files(name)


def _module_files(name: str) -> list[Path]:
    top, _, rest = name.partition(".")
    spec = None
    # A module that was made by hand has no spec.
    with contextlib.suppress(ValueError):
        spec = importlib.util.find_spec(top)
    if spec is None:
        return []
    files = [Path(spec.origin)] if spec.origin and spec.origin.endswith(".py") else []
    files += [file for place in spec.submodule_search_locations or () for file in _files_below(Path(place), rest)]
    return [file for file in files if is_user_file(str(file))]


def _files_below(folder: Path, name: str) -> list[Path]:
    files = []
    for part in name.split("."):
        files += [folder / f"{part}.py", folder / part / "__init__.py"]
        folder = folder / part
    return [file for file in files if file.is_file()]


@dataclasses.dataclass
class NameUses:
    """Finds the names in some functions that only decide whether an exception is raised.

    Changing such a value, like a switch that simulates a failure, does not change the function's outputs.
    """

    guarding: set[str] = dataclasses.field(default_factory=set)
    other: set[str] = dataclasses.field(default_factory=set)
    may_catch: bool = False

    def add(self, function: FunctionType) -> None:
        if function.__name__ in _NOT_RUN_IN_PREDICTION:
            return
        try:
            self._visit(ast.parse(textwrap.dedent(inspect.getsource(function.__code__))), self.other)
        except (OSError, SyntaxError):
            code = function.__code__
            self.other.update(code.co_names, code.co_freevars, code.co_varnames)
            self.other.update(constant for constant in code.co_consts if isinstance(constant, str))

    def guards(self) -> frozenset[str]:
        """The names that only guard a `raise`. Empty if any code catches exceptions, which could change an output."""
        return frozenset(() if self.may_catch else self.guarding - self.other)

    def _visit(self, node: ast.AST, names: set[str]) -> None:
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and not node.orelse and _stops(node.body[-1])):
            names = self.guarding
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            names.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
        elif isinstance(node, ast.ExceptHandler):
            self.may_catch = True
        for child in ast.iter_child_nodes(node):
            self._visit(child, names)


def _stops(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).rpartition(".")[2] in _EXITS
    return isinstance(statement, ast.Raise)
