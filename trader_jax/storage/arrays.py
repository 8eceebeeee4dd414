"""Trees of NumPy arrays as Orbax checkpoints, written and read by one process on its own."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trader_jax.errors import brief

# Trainings run in threads, and Orbax numbers its operations in one global count.
_LOCK = threading.Lock()
# Upper bounds on Orbax's overhead on disk: for a checkpoint, and for each array.
_CHECKPOINT_BYTES = 1 << 16
_ARRAY_BYTES = 1 << 11


def save_arrays(tree: Any, folder: Path) -> None:
    """Writes a pytree of arrays as a new checkpoint folder."""
    _check_room(
        folder.parent, _CHECKPOINT_BYTES + sum(_ARRAY_BYTES + np.asarray(x).nbytes for x in jax.tree.leaves(tree))
    )
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(folder.resolve(), tree)
    except ValueError as error:  # TensorStore's class for a failed write.
        raise OSError(f"Orbax could not save: {brief(error, 2000)}") from None
    # Orbax notes the absolute path there, which should not leak when the folder is shared.
    (folder / "commit_success.txt").write_text("Checkpoint commit was successful")


def _check_room(folder: Path, size: int) -> None:
    """Tests for a full disk by writing `size` bytes. If Orbax met it, each of its threads would print a traceback."""
    folder.mkdir(parents=True, exist_ok=True)
    block = bytes(_CHECKPOINT_BYTES)
    with tempfile.TemporaryFile(dir=folder) as file:
        for _ in range(0, size, len(block)):
            file.write(block)


def load_arrays(folder: Path) -> Any:
    with _checkpointer() as checkpointer:
        return checkpointer.restore(folder.resolve())


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    """An Orbax checkpointer that never waits for other processes.

    Every process holds all arrays, and they decide at different times that a save is due. Orbax's v1 interface always
    waits, and hangs if it is mixed with this one.
    """
    import orbax.checkpoint as orbax

    process = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(process, {process}, barrier_sync_key_prefix=f"process{process}")
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with _LOCK, orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        yield checkpointer
