"""The interface through which long work saves its progress, without knowing about files."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Part = TypeVar("Part")


class Checkpointer:
    """Where a job saves progress and finds it again after an interruption.

    This base class saves nothing, and serves runs without `--workdir`. `storage.checkpoints` writes files.
    """

    def name_for(self, kind: str, inputs: Any) -> str:
        """A name under which to save arrays, which is the same whenever `inputs` are."""
        return kind

    def restore(self, name: str) -> list[np.ndarray] | None:
        """Starts a piece of work. Returns the arrays that an interrupted job last saved for it, if any."""
        return None

    def should_save(self, name: str) -> bool:
        """Whether it is time to save work that is not finished."""
        return False

    def save(self, name: str, arrays: list[Any]) -> None:
        """Saves arrays. Call it when `should_save` says so, and when the work is finished."""

    def drop_arrays(self) -> None:
        """Deletes all saved arrays, once the work that they checkpoint is finished."""

    def once(self, name: str, work: Callable[[], Part]) -> Part:
        """Runs `work` and stores its result, which must be JSON. If an earlier run stored one, returns that instead."""
        return work()

    def get(self, name: str) -> Any:
        """What `once` saved under this name, or None."""
        return None


NO_CHECKPOINTS = Checkpointer()


def content_hash(tree: Any) -> str:
    """A hash that is the same for pytrees of equal arrays, numbers and texts."""
    digest = hashlib.blake2b(digest_size=10)
    for leaf in jax.tree.leaves(tree):
        digest.update(repr(np.shape(leaf)).encode())
        digest.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
