import importlib.metadata
import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from absl import flags
from helpers import assert_trees_close, on_cpus, reviews, write_csv

from trader_jax import load_model
from trader_jax.runtime import devices

LAUNCH = Path(__file__).parents[1] / "launch" / "distributed.py"
# The launch script, with a checkpoint at every chance.
SAVING_OFTEN = f"""
import runpy
from trader_jax.storage.checkpoints import FolderCheckpointer
FolderCheckpointer.should_save = lambda self, name: True
runpy.run_path({str(LAUNCH)!r}, run_name="__main__")
"""


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def on_loopback(address):
    """The environment of a process whose coordinator, unlike JAX's default, does not listen to the network."""
    return on_cpus(1) | {"JAX_COORDINATOR_BIND_ADDRESS": address}


@pytest.mark.slow
def test_one_device_four_devices_and_two_processes_agree(tmp_path):
    """Neither the batch nor any split divides evenly. The models then open here, on another number of devices."""
    data = write_csv(tmp_path / "reviews.csv", reviews(411))
    job = f"repair --data={data} --method=trader_artifact --hidden=4 --steps=60 --regulation_steps=20 --batch_size=9"
    job = [*job.split(), "--learning_rate=0.01", "--resamples=0", "--ridge=0.01"]
    address = free_address()
    hosts = [f"--coordinator={address}", "--processes=2"]

    def start(program, name, count):
        command = [sys.executable, *program, *job, f"--workdir={tmp_path / name}"]
        return subprocess.Popen(command, env=on_loopback(address) | on_cpus(count))

    for running in (
        lambda: [start(["-c", SAVING_OFTEN, *hosts, f"--process={number}"], "hosts", 1) for number in range(2)],
        lambda: [start(["-m", "trader_jax"], name, count) for name, count in (("one", 1), ("four", 4))],
    ):
        processes = running()
        try:
            assert [process.wait(600) for process in processes] == [0, 0]
        finally:
            for process in processes:
                process.kill()

    one, four, both = (json.loads((tmp_path / name / "result.json").read_text()) for name in ("one", "four", "hosts"))
    assert (four["run"]["devices"], both["run"]["processes"]) == ({"cpu": 4}, 2) and one["diagnosis"]["faulty"]
    for name, other in (("four", four), ("hosts", both)):
        assert_trees_close(load_model(tmp_path / "one").classifier, load_model(tmp_path / name).classifier, atol=1e-4)
        np.testing.assert_allclose(other["diagnosis"]["scores"], one["diagnosis"]["scores"], rtol=1e-2)
        assert (other["diagnosis"]["faulty"], other["after"]) == (one["diagnosis"]["faulty"], one["after"])


@pytest.fixture
def four_gpus(tmp_path, monkeypatch):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def slurm(tasks, host, place, **more):
    return {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": str(host), "SLURM_LOCALID": str(place), **more}


def open_mpi(tasks, place, **more):
    return {"OMPI_COMM_WORLD_LOCAL_SIZE": str(tasks), "OMPI_COMM_WORLD_LOCAL_RANK": str(place), **more}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, []),
        (slurm("1(x2)", 1, 0), []),
        (open_mpi(1, 0), []),
        (slurm("2(x3),4", 2, 1), [2, 3]),
        (slurm("2(x3),4", 3, 1), [1]),
        (open_mpi(2, 0), [0, 1]),
        (open_mpi(2, 1, CUDA_VISIBLE_DEVICES="2,3"), [1]),
        (open_mpi(2, 1, **slurm("1", 0, 0)), [2, 3]),
        (open_mpi(4, 3, CUDA_VISIBLE_DEVICES="3"), []),
        (slurm("2", 0, 1, CUDA_VISIBLE_DEVICES="0,1", SLURM_GPUS_ON_NODE="4"), []),
        (slurm("2", 0, 1, CUDA_VISIBLE_DEVICES="0,1", SLURM_GPUS_PER_TASK="2"), []),
        (slurm("1", 0, 0, JAX_LOCAL_DEVICE_IDS="0,3"), [0, 3]),
    ],
)
def test_the_tasks_of_a_host_share_all_of_its_gpus(four_gpus, environment, expected):
    assert devices.own_device_ids(environment) == expected


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["slurm", "open_mpi"])
def test_under_a_scheduler_jax_is_not_held_to_one_gpu(cluster):
    """The launch script joins a cluster of one. Its job is replaced by a look at what JAX was told."""
    program = f"""
import jax, runpy, trader_jax.cli.main
trader_jax.cli.main.main = lambda _: print("visible:", jax.config.read("jax_cuda_visible_devices"))
runpy.run_path({str(LAUNCH)!r}, run_name="__main__")
"""
    described = {
        "slurm": slurm(
            "1", 0, 0, SLURM_JOB_ID="1", SLURM_STEP_NODELIST="localhost", SLURM_NTASKS="1", SLURM_PROCID="0"
        ),
        "open_mpi": open_mpi(1, 0, OMPI_COMM_WORLD_SIZE="1", OMPI_COMM_WORLD_RANK="0", OMPI_MCA_orte_hnp_uri="0.0;"),
    }
    address = free_address()
    command = [sys.executable, "-c", program, f"--coordinator={address}"]
    done = subprocess.run(
        command, env=on_loopback(address) | described[cluster], capture_output=True, text=True, check=True
    )
    assert "visible: all" in done.stdout


def test_the_launch_script_leaves_the_coordinators_binding_to_jax(monkeypatch):
    """The name under which other hosts reach process 0 need not be an address that it can bind."""
    calls = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **named: calls.append((given, named)))
    monkeypatch.setattr("trader_jax.cli.main.main", calls.append)
    monkeypatch.setattr(flags, "DEFINE_string", lambda *_: SimpleNamespace(value="localhost:1234"))
    monkeypatch.setattr(flags, "DEFINE_integer", lambda *_: SimpleNamespace(value=1))
    runpy.run_path(str(LAUNCH))["join_and_run"](["distributed.py", "train"])
    assert calls == [(("localhost:1234", 1, 1, []), {}), ["train"]]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX can use this machine's accelerator")
@pytest.mark.parametrize(
    ("plugins", "advice"),
    [
        ({}, "pip install 'jax[cuda12]==0.10.2'"),
        ({"jax-cuda13-plugin": "0.7.2"}, "at 0.7.2 and jaxlib at 0.10.2. Run: pip install 'jax[cuda13]==0.10.2'"),
        ({"jax-cuda12-plugin": "0.10.2"}, "nvidia-smi"),
    ],
)
def test_a_gpu_that_jax_cannot_use_gets_a_warning_with_the_remedy(four_gpus, monkeypatch, plugins, advice):
    installed = {name: [SimpleNamespace(version=each)] for name, each in ({"jaxlib": "0.10.2"} | plugins).items()}
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: installed.get(name, []))
    monkeypatch.setattr(type(jax.config), "jax_platforms", None)
    line, warning = devices.device_notice()
    assert "cpu" in line and advice in warning
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.device_notice() == (line, None)


@pytest.mark.slow
def test_two_processes_each_read_half_of_a_dataset_and_both_get_all_of_it():
    program = """
import sys, datasets, jax
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
from trader_jax.config.data import ReadOptions
from trader_jax.data.readers import arrow
from trader_jax.data.readers import sources
arrow.SHARD_ROWS, read, fetch = 10, [], datasets.Dataset.__getitem__
datasets.Dataset.__getitem__ = lambda self, key: read.append(fetch(self, key)) or read[-1]
columns = {"text": [f"é{n}" * n for n in range(41)], "label": ["a", "b"] * 20 + ["c"]}
data = datasets.Dataset.from_dict(columns).shuffle(0).class_encode_column("label")
expected, read[:] = [row["text"] for row in data.to_list()], []
(table,) = sources.read_data(data, None, None, ReadOptions()).tables["all"]
print(list(table.columns["text"]) == expected, table.classes["label"], sum(map(len, read)))
"""
    command = [sys.executable, "-c", program, free_address()]
    processes = [subprocess.Popen([*command, n], env=on_cpus(1), stdout=subprocess.PIPE, text=True) for n in "01"]
    try:
        said = [process.communicate(timeout=200)[0].splitlines()[-1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert said == ["True ('a', 'b', 'c') 21", "True ('a', 'b', 'c') 20"]
