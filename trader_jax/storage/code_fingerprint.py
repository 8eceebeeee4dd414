"""Hashes a user's prediction function or model object, to detect whether it has changed between runs.

The hash covers its code, and all the code and values that it refers to.

Pickling would not do. It fails for connections and locks, and it holds file names, line numbers and addresses, which
differ between two runs of one program. Objects of libraries count by their type, unless they hold a model's parameters.
"""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import dis
import enum
import functools
import hashlib
import json
import re
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import jax
import numpy as np
import regex

from trader_jax.models.function_model import FunctionModel
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.checkpointer import content_hash
from trader_jax.runtime.files import checksum
from trader_jax.storage.user_code import NameUses, imported_files, is_user_file, is_user_module

# A hash, or the parts of a value by their names.
Tree = str | dict[str, Any]
# The names that lead to one hash of a tree.
TreePath = tuple[str, ...]

# A larger container gets one hash, rather than one for each item.
MAX_PARTS = 32
MAX_DEPTH = 60
_SCALARS = (
    *(type(None), bool, int, float, complex, str, bytes, range, np.generic),
    *(PurePath, decimal.Decimal, datetime.date, datetime.timedelta, enum.Enum),
)
_ESTIMATOR_PACKAGES = frozenset({"sklearn", "scipy", "xgboost", "lightgbm"})
# Attributes that are not hashed: they hold an address, a duration, a mode or a serial number, and no parameter.
_INCIDENTAL = frozenset({"_stop_words_id", "cv_results_", "refit_time_", "training", "name", "name_or_path"})
_TORCH_PARTS = ("_modules", "_parameters", "_buffers")


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """The state of a function at one moment.

    Attributes:
        tree: The hashes.
        guards: The names in the code that only decide whether it raises.
        volatile: The parts that the function changes itself, such as a count of its calls.
    """

    tree: Tree
    guards: frozenset[str] = frozenset()
    volatile: frozenset[TreePath] = frozenset()

    def matches(self, now: "Fingerprint") -> bool:
        """Whether everything that can affect the function's outputs is unchanged."""
        return all(
            not now.guards.isdisjoint(path) or any(path[:depth] in self.volatile for depth in range(len(path) + 1))
            for path in _changed_paths(self.tree, now.tree)
        )

    def after_running(self, now: "Fingerprint") -> "Fingerprint":
        """Learns which parts are volatile, from the state after some calls and no other change."""
        return dataclasses.replace(self, volatile=self.volatile | set(_changed_paths(self.tree, now.tree)))


def code_fingerprint(value: Any) -> Fingerprint:
    """The fingerprint of a function, a model or any other object."""
    hasher = _Hasher()
    return Fingerprint(hasher.tree(value), hasher.names.guards())


def _changed_paths(before: Tree | None, after: Tree | None, path: TreePath = ()) -> Iterator[TreePath]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _changed_paths(before.get(name), after.get(name), (*path, name))
    elif before != after:
        yield path


def _hashed(value: Any) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


class _Hasher:
    """Hashes an object and, recursively, everything that it refers to."""

    def __init__(self) -> None:
        self.names = NameUses()
        # The objects are held, so that no other one gets the id of a temporary.
        self._seen: dict[int, Any] = {}
        self._depth = 0

    def tree(self, value: Any) -> Tree:
        if isinstance(value, _SCALARS):
            return _hashed(value)
        if id(value) in self._seen or self._depth > MAX_DEPTH:
            return type(value).__name__
        # Whether two equal tuples are one object is up to the interpreter.
        if not isinstance(value, tuple | frozenset):
            self._seen[id(value)] = value
        self._depth += 1
        try:
            return self._of_code(value) or self._of_data(value) or self._of_instance(value)
        except Exception:  # A proxy or a handle may raise anything when it is read. It counts as a library's object.
            return type(value).__name__
        finally:
            self._depth -= 1

    def _parts(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.tree(part) for name, part in parts.items()}

    def _of_code(self, value: Any) -> Tree | None:
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, types.MethodType):
            return self._parts({"<function>": value.__func__, "<self>": value.__self__})
        if isinstance(value, types.BuiltinMethodType):
            return self._parts({"<function>": value.__name__, "<self>": value.__self__})
        if isinstance(value, functools.partial):
            return self._parts({"<function>": value.func, "<arguments>": value.args, **value.keywords})
        if isinstance(value, staticmethod | classmethod):
            return self.tree(value.__func__)
        if isinstance(value, property | functools.cached_property):
            return self.tree(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, types.ModuleType):
            return self._of_module(value, [name for name in vars(value) if not name.startswith("__")])
        if isinstance(value, type):
            return self._of_class(value)
        return None

    def _of_function(self, function: types.FunctionType) -> Tree:
        """Hashes a function's bytecode, and the closure variables, globals, defaults and imports that it uses."""
        code = function.__code__
        used = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                used[name] = cell.cell_contents
        if not is_user_file(code.co_filename):
            inner = {"<wrapped>": function.__wrapped__} if hasattr(function, "__wrapped__") else used
            return self._parts({"<name>": function.__qualname__, **inner})
        self.names.add(function)
        instructions = [each for inner in _nested(code) for each in dis.get_instructions(inner)]
        loaded = (each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        used |= {name: function.__globals__[name] for name in loaded if name in function.__globals__}
        used |= zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        used |= (function.__kwdefaults__ or {}) | vars(function)
        attributes = [name for inner in _nested(code) for name in inner.co_names]
        tree = {
            name: self._of_module(part, attributes) if isinstance(part, types.ModuleType) else self.tree(part)
            for name, part in used.items()
        }
        imports = [each.argval for each in instructions if each.opname == "IMPORT_NAME" and each.argval]
        members = [
            f"{module}.{each.argval}" for module in imports for each in instructions if each.opname == "IMPORT_FROM"
        ]
        sources = list(map(checksum, imported_files([*imports, *members])))
        return tree | {"<code>": _hashed([_instructions(code), sources])}

    def _of_module(self, module: types.ModuleType, names: Collection[str], above: tuple[str, ...] = ()) -> Tree:
        """Only the members that the code names count."""
        if not is_user_module(module.__name__) or module.__name__ in above:
            return module.__name__
        members = {name: vars(module)[name] for name in names if name in vars(module)}
        return {"<module>": ""} | {
            name: self._of_module(part, names, (*above, module.__name__))
            if isinstance(part, types.ModuleType)
            else self.tree(part)
            for name, part in members.items()
        }

    def _of_class(self, kind: type) -> Tree:
        members = {
            f"{name} of {base.__name__}" if base is not kind else name: member
            for base in kind.__mro__
            if is_user_module(base.__module__)
            for name, member in vars(base).items()
            if isinstance(member, types.FunctionType) or not name.startswith("__")
        }
        return self._parts({"<name>": kind.__name__, **members})

    def _of_data(self, value: Any) -> Tree | None:
        packages = _packages(value)
        if isinstance(value, re.Pattern | regex.Pattern):
            return _hashed([value.pattern, value.flags])
        if "pandas" in packages and hasattr(value, "to_dict"):
            return _hashed(value.to_csv())
        if "torch" in packages and hasattr(value, "detach"):
            return content_hash(value.detach().cpu().to_dense().dequantize().numpy())
        if isinstance(value, jax.Array):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            return content_hash(jax.random.key_data(value) if is_key else value)
        if isinstance(value, np.ndarray):
            if value.dtype.names:
                return self._parts({name: value[name] for name in value.dtype.names})
            return (
                self._of_items(value.tolist() if value.ndim else []) if value.dtype.hasobject else content_hash(value)
            )
        if isinstance(value, set | frozenset):
            return _hashed(sorted(json.dumps(_Hasher().tree(item)) for item in value))
        if isinstance(value, list | tuple | collections.deque):
            return self._of_items(list(value))
        if isinstance(value, dict | types.MappingProxyType):
            named = {key if isinstance(key, str) else json.dumps(self.tree(key)): part for key, part in value.items()}
            if len(named) <= MAX_PARTS:
                return self._parts({"<order>": list(named), **named})
            names = sorted(named)
            return _hashed([names, self._of_items([named[name] for name in names])])
        return None

    def _of_items(self, items: list[Any]) -> Tree:
        if all(issubclass(kind, _SCALARS) for kind in set(map(type, items))):
            return _hashed(items)
        parts = self._parts({str(place): item for place, item in enumerate(items)})
        return parts if len(parts) <= MAX_PARTS else _hashed(parts)

    def _of_instance(self, value: Any) -> Tree:
        return self._parts({"<class>": type(value), **_attributes(value)})


def _attributes(value: Any) -> Mapping[str, Any]:
    """The attributes of an object that can affect its outputs."""
    packages = _packages(value)
    own = getattr(value, "__dict__", {})
    public = {name: part for name, part in own.items() if not name.startswith("_") and name not in _INCIDENTAL}
    if isinstance(value, FunctionModel):
        return {"function": value.function, "outputs": value.output_names, "thresholds": value.thresholds}
    if isinstance(value, TextModel):
        return {"weights": content_hash(value.classifier), "labels": value.labels, "thresholds": value.thresholds}
    if packages & _ESTIMATOR_PACKAGES:
        state = value.__getstate__()
        named = state if isinstance(state, dict) else {"<state>": state}
        return {name: part for name, part in sorted(named.items()) if name not in _INCIDENTAL}
    if "torch" in packages and "_modules" in own:
        return public | {name: own[name] for name in _TORCH_PARTS}
    if "keras" in packages and hasattr(value, "get_weights"):
        settings = {name: part for name, part in public.items() if isinstance(part, (*_SCALARS, types.FunctionType))}
        return settings | {"<weights>": value.get_weights(), "<layers>": getattr(value, "layers", ())}
    if "flax" in packages:
        return public | {"<arrays>": [leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.Array)]}
    if "trader_jax" in packages:
        return public
    if is_user_module(type(value).__module__) or packages & {"types", "argparse"}:
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        return {**own, **{name: getattr(value, name, None) for name in slots if not name.startswith("__")}}
    # A decorated function, or a pipeline around a network.
    return {name: own[name] for name in ("__wrapped__", "model", "model_body", "model_head") if name in own}


def _packages(value: Any) -> set[str]:
    return {str(base.__module__).partition(".")[0] for base in type(value).__mro__}


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType) -> list[Any]:
    """What the code does, without its name and its place in a file."""
    constants = [
        _instructions(each) if isinstance(each, types.CodeType) else _Hasher().tree(each) for each in code.co_consts
    ]
    return [code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_freevars, constants]
