"""Data parallelism: batches are split over every device of every process, and all else is copied to each."""

import functools
import os
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int

Tree = TypeVar("Tree")


@functools.cache
def data_mesh() -> Mesh:
    """A mesh of all devices along one axis, "data"."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    # Explicit axes, the default of `jax.make_mesh`, refuse to index a table with sharded ids.
    return Mesh(np.array(devices), ("data",), axis_types=(AxisType.Auto,))


def parallel_workers() -> int:
    """How many trainings may run in parallel threads. With several devices it is 1, since they could deadlock."""
    return _cores() if jax.default_backend() == "cpu" and data_mesh().size == 1 else 1


def _cores() -> int:
    """The CPU cores that this process may use, which in a container can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _place(tree: Tree, split: PartitionSpec) -> Tree:
    sharding = NamedSharding(data_mesh(), split)
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)
    return jax.make_array_from_process_local_data(sharding, jax.tree.map(np.asarray, tree))


def replicate(tree: Tree) -> Tree:
    """Copies the arrays to every device."""
    return _place(tree, PartitionSpec())


def fill_devices(rows: Int[np.ndarray, "*steps batch"]) -> Int[np.ndarray, "*steps filled"]:
    """Adds filler rows (-1) until the batch divides evenly over the devices."""
    missing = -rows.shape[-1] % data_mesh().size
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, missing)], constant_values=-1)


def own_share(rows: Int[np.ndarray, "*steps batch"]) -> Int[np.ndarray, "*steps own"]:
    """The rows of a batch that this process reads, with filler rows."""
    return np.split(fill_devices(rows), jax.process_count(), axis=-1)[jax.process_index()]


def shard(own: Tree, axis: int = 0) -> Tree:
    """Joins each process's local rows into arrays that are split over all devices."""
    return _place(own, PartitionSpec(*[None] * axis, "data"))


def fetch_own(array: jax.Array) -> np.ndarray:
    """This process's share of an array that is split along its first axis."""
    if jax.process_count() == 1:
        return np.asarray(array)
    split = jax.device_put(array, NamedSharding(data_mesh(), PartitionSpec("data")))
    return np.concatenate([each.data for each in sorted(split.addressable_shards, key=lambda each: each.index)])


def fetch(tree: Tree) -> Tree:
    """Gathers sharded arrays on the host. Every process must call this."""
    return jax.device_get(tree) if jax.process_count() == 1 else multihost_utils.process_allgather(tree, tiled=True)
