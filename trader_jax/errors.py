"""The error that a user can mend."""

from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause; a command prints it alone and exits with status 2.

    Example:
        >>> import trader_jax as tj
        >>> try:
        ...     tj.run("train", hiden=8)
        ... except tj.UserError as error:
        ...     print(error)
        train has no flag 'hiden'. Did you mean 'hidden'?
    """


def quoted(names: Iterable[object], limit: int = 8) -> str:
    """Lists names for a message, shortened when they are many or long."""
    shown = [repr(str(name)[:60]) for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def brief(error: Exception, limit: int = 300) -> str:
    """A library's error on one line."""
    return " ".join(str(error).split())[:limit]
