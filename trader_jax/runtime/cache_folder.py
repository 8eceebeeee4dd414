"""The folder for what makes later jobs quicker, and may be deleted at any time."""

import os
from pathlib import Path

from trader_jax.errors import UserError

VARIABLE = "TRADER_JAX_CACHE"
# Names a folder that keeps the texts' vectors between processes.
ENCODINGS_VARIABLE = "TRADER_JAX_ENCODINGS"


def cache_folder() -> Path | None:
    """The folder, if there is one. `TRADER_JAX_CACHE` is `off` or a folder."""
    chosen = os.environ.get(VARIABLE)
    if chosen == "off":
        return None
    folder = Path(chosen).expanduser() if chosen else _default_folder()
    try:
        # JAX runs what it finds there, so nobody else may write to it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        if chosen:
            raise UserError(f"{VARIABLE} names a folder that cannot be made: {error}") from None
    return folder if os.access(folder, os.W_OK) else None


def _default_folder() -> Path:
    import platformdirs  # A job that names its folder runs without it.

    return platformdirs.user_cache_path("trader-jax")
