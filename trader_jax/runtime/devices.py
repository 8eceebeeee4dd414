"""The machine's accelerators: which ones JAX uses, which it should have, and which belong to this process."""

import importlib.metadata
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import jax

_DEVICE_FILES = Path("/dev")
_PROCESSOR = Path("/proc/cpuinfo")
_CUDA_PLUGINS = ("jax-cuda12-plugin", "jax-cuda13-plugin")


def device_notice() -> tuple[str, str | None]:
    """A line that says what a job runs on, and a warning if the machine has an NVIDIA GPU that JAX cannot use."""
    kinds = Counter(device.device_kind for device in jax.devices())
    devices = ", ".join(kind if count == 1 else f"{count} x {kind}" for kind, count in kinds.items())
    if jax.process_count() > 1:
        devices += f", in {jax.process_count()} processes"
    # A user who sets JAX_PLATFORMS runs on the CPU on purpose.
    is_chosen = jax.config.jax_platforms  # type: ignore[attr-defined]
    has_idle_gpu = jax.default_backend() == "cpu" and not is_chosen and visible_gpus(os.environ)
    return f"Running on {devices}.", _why_no_gpu() if has_idle_gpu else None


def has_fast_bfloat16() -> bool:
    """Whether matrix products are known to be quicker in bfloat16, as on a processor with AMX under Linux."""
    return jax.default_backend() == "cpu" and _PROCESSOR.exists() and "amx_bf16" in _PROCESSOR.read_text()


def _why_no_gpu() -> str:
    names = ("jaxlib", *_CUDA_PLUGINS)
    installed = {name: each.version for name in names for each in importlib.metadata.distributions(name=name)}
    version = installed["jaxlib"]
    plugin = next((name for name in _CUDA_PLUGINS if name in installed), None)
    start = "This machine has an NVIDIA GPU, but JAX cannot use it"
    if plugin is None:
        return f"{start}: its CUDA plugin is not installed. Run: pip install 'jax[cuda12]=={version}'"
    if installed[plugin] != version:
        return (
            f"{start}: {plugin} is at {installed[plugin]} and jaxlib at {version}. "
            f"Run: pip install 'jax[{plugin.split('-')[1]}]=={version}'"
        )
    return f"{start}. Check the driver with nvidia-smi. With JAX_PLATFORMS=cuda, JAX stops and gives its reason."


def visible_gpus(environment: Mapping[str, str]) -> int:
    """How many NVIDIA GPUs this process may use. It is found without JAX, which cannot be asked before it starts."""
    present = len(list(_DEVICE_FILES.glob("nvidia[0-9]*")))
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    if listed is None or not present:
        return present
    return len([name for name in listed.split(",") if re.match(r"\d|GPU-|MIG-", name.strip())])


def own_device_ids(environment: Mapping[str, str]) -> list[int]:
    """This process's equal share of its host's GPUs under Slurm or Open MPI. An empty list stands for all that it sees.

    Left to itself, JAX gives each process of a cluster one GPU, and the host's others stay idle.
    """
    if chosen := environment.get("JAX_LOCAL_DEVICE_IDS"):
        return [int(number) for number in chosen.split(",")]
    place, tasks = _place_on_host(environment)
    gpus = visible_gpus(environment)
    # The scheduler may have assigned the GPUs already, as with --gpus-per-task. Each task then sees only its own.
    is_assigned = gpus < max(tasks, int(environment.get("SLURM_GPUS_ON_NODE", 0)))
    if tasks == 1 or is_assigned or "SLURM_GPUS_PER_TASK" in environment:
        return []
    share = gpus // tasks
    return list(range(place * share, (place + 1) * share))


def _place_on_host(environment: Mapping[str, str]) -> tuple[int, int]:
    """This process's number among the job's tasks on its host, and how many those are."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        return int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]), int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if "SLURM_STEP_TASKS_PER_NODE" in environment:
        # Slurm writes 2, 2, 2, 1 as "2(x3),1".
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
        by_host = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
        return int(environment["SLURM_LOCALID"]), by_host[int(environment["SLURM_NODEID"])]
    return 0, 1
