"""Exceptions for when a user's network cannot be run on word vectors in place of token ids, as `tj.wrap` tries to.

Any other exception is a bug, and propagates.
"""

import contextlib
import re
from collections.abc import Iterator

from trader_jax.errors import brief


class CannotAdapt(Exception):
    """A network cannot be run from its word vectors. The message ends the sentence "This is because ..."."""


class UserCodeFailed(CannotAdapt):
    """The user's network, `encode` or `output` raised the exception that is this one's cause."""


@contextlib.contextmanager
def user_code(name: str) -> Iterator[None]:
    """Marks a call of the user's code, which may raise anything when it is run in a way that it does not expect."""
    try:
        yield
    except CannotAdapt:
        raise
    except Exception as error:
        if _is_out_of_memory(error):
            raise
        raise UserCodeFailed(f"{name} raised {type(error).__name__}: {brief(error)}") from error


def failure_in(traceback: str) -> str | None:
    """The message of a `CannotAdapt` that a callback raised. JAX keeps only the traceback's text."""
    messages = re.findall(rf"(?:{CannotAdapt.__name__}|{UserCodeFailed.__name__}): (.*)", traceback)
    return messages[-1] if messages else None


def _is_out_of_memory(error: Exception) -> bool:
    """Out-of-memory errors are not the network's fault, so they propagate. Frameworks have no common class for them."""
    names = ("MemoryError", "OutOfMemoryError", "ResourceExhaustedError")
    return type(error).__name__ in names or any(sign in str(error) for sign in ("RESOURCE_EXHAUSTED", "can't allocate"))
