"""The processes of a job on several hosts. A program that has not imported JAX is one process, and stays without it."""

import sys

import numpy as np
from jaxtyping import Shaped


def process_count() -> int:
    return sys.modules["jax"].process_count() if "jax" in sys.modules else 1


def process_index() -> int:
    return sys.modules["jax"].process_index() if "jax" in sys.modules else 0


def is_main_process() -> bool:
    """Whether this is process 0, which alone prints and writes files."""
    return process_index() == 0


def gathered(array: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "processes *shape"]:
    """Stacks this array from every process. It is sent as bytes, because JAX would round float64."""
    if process_count() == 1:
        return array[None]
    from jax.experimental import multihost_utils

    packed = multihost_utils.process_allgather(np.frombuffer(array.tobytes(), np.uint8))
    return np.frombuffer(packed.tobytes(), array.dtype).reshape(len(packed), *array.shape)


def wait_for_all() -> None:
    """Returns once every process has come here."""
    gathered(np.zeros(1, np.uint8))
