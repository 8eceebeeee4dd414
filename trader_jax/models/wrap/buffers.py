"""How a callback sees JAX's buffers without copying them: as NumPy arrays on a CPU, or as tensors on a GPU too."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trader_jax.models.wrap.inputs.layout import as_array


class NumpyViews:
    """For any framework. Off the CPU, JAX has to copy the buffers to the host first."""

    def works_on(self, backend: str) -> bool:
        """Whether `view` takes the buffers of this JAX backend."""
        return backend == "cpu"

    def view(self, buffer: Any) -> Any:
        return np.asarray(buffer)

    def write(self, target: Any, value: Any) -> None:
        """Copies an array or a tensor into a view with as many numbers."""
        target[...] = as_array(value).reshape(target.shape)

    def synchronized(self, views: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        """A context in which JAX has finished writing the buffers, and after which the framework has."""
        return contextlib.nullcontext()


class TorchViews(NumpyViews):
    """Through DLPack, so weights and their gradients stay on the device."""

    def works_on(self, backend: str) -> bool:
        import torch

        return backend == "cpu" or (backend == "gpu" and torch.cuda.is_available())

    def view(self, buffer: Any) -> Any:
        import torch

        return torch.from_dlpack(buffer)

    def write(self, target: Any, value: Any) -> None:
        import torch

        target.copy_(torch.as_tensor(value).reshape(target.shape))

    @contextlib.contextmanager
    def synchronized(self, views: Sequence[Any]) -> Iterator[None]:
        import torch

        # JAX and PyTorch queue their work on different streams.
        devices = {view.device for view in views if view.is_cuda}
        for device in devices:
            torch.cuda.synchronize(device)
        yield
        for device in devices:
            torch.cuda.synchronize(device)
