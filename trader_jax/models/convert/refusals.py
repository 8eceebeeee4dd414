"""The error for a model that cannot be converted to JAX. It points to `tj.wrap`, which runs the model unconverted."""

from trader_jax.errors import UserError


def needs_wrap(cause: str) -> UserError:
    return UserError(f"{cause} To run the model as it is, pass it to tj.wrap, or use --model=FILE.py:FUNCTION.")
