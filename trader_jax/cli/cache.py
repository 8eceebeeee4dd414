"""The commands keep compiled programs between runs. The library leaves JAX's settings to its user."""

import os
from pathlib import Path

import platformdirs

from trader_jax.errors import UserError

VARIABLE = "TRADER_JAX_CACHE"
# Past this, JAX deletes the programs that were used longest ago.
MOST_BYTES = 1 << 30


def keep_compiled_programs() -> None:
    """`TRADER_JAX_CACHE` is `off` or a folder. A cache that was set up in JAX itself stays as it is."""
    import jax

    chosen = os.environ.get(VARIABLE)
    if chosen == "off" or jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    folder = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("trader-jax")
    try:
        # JAX runs what it finds there, so nobody else may write to it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        if chosen:
            raise UserError(f"{VARIABLE} names a folder that cannot be made: {error}") from None
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
