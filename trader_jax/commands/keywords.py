"""What the commands' Python functions share: the types of their keywords, and a hint for a misspelt one."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

from trader_jax.config.base import nearest
from trader_jax.errors import UserError

PathLike: TypeAlias = str | os.PathLike[str]
# A path, `hf:NAME`, a DataFrame, a `datasets` object, a dict of columns or a list of texts.
DataLike: TypeAlias = Any
# A folder, a hub name, `FILE.py:FUNCTION`, a model, an earlier result, or an object that `wrap` takes by itself.
ModelLike: TypeAlias = Any

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def suggests_keywords(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Makes an unknown keyword a `UserError` that names the nearest known one, as an unknown flag is."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
        for name in keywords:
            if name not in known:
                raise UserError(f"{function.__name__} has no flag {name!r}.{nearest(name, known)}")
        return function(*args, **keywords)

    return checked
