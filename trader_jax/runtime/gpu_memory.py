"""Leaves room on a GPU for a user's PyTorch or TensorFlow model."""

import os
import sys

_CHOSEN_BY_USER = ("XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")


def share_gpu_memory() -> None:
    """Has JAX take a GPU's memory as it needs it, and not 75% at once. It must come before JAX's first computation."""
    if not any(name in os.environ for name in _CHOSEN_BY_USER):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def share_gpu_memory_if_used() -> None:
    """The same, in a program whose PyTorch has started to use a GPU, or that has TensorFlow."""
    torch = sys.modules.get("torch")
    if (torch and torch.cuda.is_initialized()) or sys.modules.get("tensorflow"):
        share_gpu_memory()
