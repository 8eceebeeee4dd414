"""`UserError`, and helpers that put a user's text safely into messages."""

import re
from collections.abc import Iterable

# Control characters, line and paragraph separators, marks that change the writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(text: str) -> str:
    r"""One line that a terminal only prints: nothing in it moves the cursor, sets a colour or reverses the text.

    Example:
        >>> print(printable("red\x1b[31m\nline"))
        red\x1b[31m line
    """
    return _UNPRINTABLE.sub(lambda found: " " if found[0].isspace() else ascii(found[0])[1:-1], text)


def quoted(names: Iterable[object], limit: int = 8) -> str:
    """Lists names for a message, shortened when they are many or long."""
    shown = [repr(str(name)[:60]) for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def counted(count: float, one: str, several: str | None = None) -> str:
    """The number with the words that follow it. By default the plural adds an s.

    Example:
        >>> counted(1, "text"), counted(1200, "test row"), counted(2, "row is", "rows are")
        ('1 text', '1,200 test rows', '2 rows are')
    """
    return f"{count:,.0f} {one if round(count) == 1 else several or one + 's'}"


def brief(error: Exception, limit: int = 300) -> str:
    """A library's error on one line."""
    return " ".join(str(error).split())[:limit]


class CannotSave(UserError):
    """A model consists of the user's code, which no folder holds."""
