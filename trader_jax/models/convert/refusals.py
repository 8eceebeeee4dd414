"""The refusal of a model that cannot be rebuilt from its files."""

from trader_jax.errors import UserError


def needs_wrap(cause: str) -> UserError:
    return UserError(f"{cause} To run the model as it is, pass it to tj.wrap, or use --model=FILE.py:FUNCTION.")
