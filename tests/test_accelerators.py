"""What can be shown of GPUs and TPUs without one. `benchmarks/accelerator.py` confirms the rest on a real one."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import on_cpus
from wrapping_helpers import LABELS, TEXTS, WORDS, batch_of, loss, padded

from trader_jax import wrap
from trader_jax.runtime.gpu_memory import share_gpu_memory

TESTS = Path(__file__).parent
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def programs_of(backend, *steps):
    """Runs the steps, which assert their own findings. Gives the names of the compiled programs, by what they hold."""
    pytest.importorskip("transformers")
    command = [sys.executable, TESTS / "as_accelerator.py", backend, *steps]
    done = subprocess.run(command, env=on_cpus(), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
def test_with_tf32_products_answers_hold_and_pytorch_gets_the_buffers_in_place():
    programs = programs_of("gpu", "rnn_parity", "wrapped_module", "reference")
    assert "_advance" in programs["in_place"] and programs["copying"] == []


@pytest.mark.slow
def test_with_bfloat16_products_findings_hold_and_no_program_needs_float64():
    programs = programs_of("tpu", "rnn_parity", "transformer_parity", "reference", "check", "repair", "audit")
    assert {"_advance", "factorize"} <= set(programs["all"]) and programs["float64"] == []


@pytest.fixture(scope="module")
def wrapped():
    torch = pytest.importorskip("torch")

    class Pooling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = torch.nn.Embedding(len(WORDS), 6, padding_idx=0)
            self.hidden = torch.nn.Linear(6, 13)
            self.head = torch.nn.Linear(13, 2)

        def forward(self, ids):
            return self.head((self.hidden(self.embed(ids)).tanh() * (ids > 0)[..., None]).sum(1))

    return wrap(Pooling(), LABELS, encode=lambda texts: torch.tensor(padded(texts)[0]))


def test_no_weight_and_no_gradient_of_one_passes_through_numpy(wrapped, monkeypatch):
    torch = pytest.importorskip("torch")
    shapes = {"cpu": [], "numpy": [], "from_numpy": [], "tensor": [], "from_dlpack": []}

    def record(owner, name):
        function = getattr(owner, name)

        def recording(*arguments, **keywords):
            result = function(*arguments, **keywords)
            shapes[name].append(tuple(result.shape))
            return result

        monkeypatch.setattr(owner, name, recording)

    for name in shapes:
        record(torch.Tensor if name in ("cpu", "numpy") else torch, name)
    gradients = jax.block_until_ready(jax.jit(jax.grad(loss))(wrapped.classifier, batch_of(wrapped)))
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(gradients))
    # Into the forward pass, into the backward pass, and its gradient out.
    assert shapes.pop("from_dlpack").count((13, 6)) == 3
    assert shapes["numpy"] and not [shape for seen in shapes.values() for shape in seen if 13 in shape]


def test_a_module_runs_on_its_own_device(wrapped):
    """PyTorch's device `meta` has no values, and like a GPU refuses to be mixed with tensors on the CPU."""
    from trader_jax.models.wrap.frameworks.pytorch import TorchAdapter

    runner = wrapped.classifier.runner
    adapter = TorchAdapter(wrapped.unwrap().to("meta"))
    batch = batch_of(wrapped)
    _, feed = runner.feed(np.asarray(wrapped.classifier.embed(batch.ids)), batch.ids, batch.lengths, 24)
    weights = {name: wrapped.classifier.arrays()[name] for name in runner.names}
    answer, _ = adapter.run(runner.spec, weights, feed._replace(vectors=adapter._tensor(feed.vectors)))
    assert (answer.device.type, answer.shape) == ("meta", (len(TEXTS), 2))
    assert {parameter.device.type for parameter in adapter.rebuild(weights).parameters()} == {"meta"}


@pytest.mark.parametrize(("platform", "has_cuda", "expected"), [("gpu", True, "cuda:2"), ("gpu", False, "cpu")])
def test_a_family_that_runs_in_transformers_goes_to_the_gpu_of_jax(monkeypatch, platform, has_cuda, expected):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from trader_jax.models.wrap.huggingface import pretrained

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(platform=platform, local_hardware_id=2)])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(pretrained, "_fine_tuned", lambda *_: (SimpleNamespace(to=str), None))
    monkeypatch.setattr(pretrained, "wrap_transformer", lambda moved, *_: SimpleNamespace(origin={"on": moved}))
    assert pretrained.open_transformer("any").origin["on"] == expected
    assert os.environ == {PREALLOCATE: "false"}


@pytest.mark.parametrize("uses_cuda", [False, True])
def test_jax_leaves_room_beside_a_cuda_model(monkeypatch, uses_cuda):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_initialized", lambda: uses_cuda)
    wrap(lambda texts: [0.5] * len(texts), LABELS)
    assert os.environ == ({PREALLOCATE: "false"} if uses_cuda else {})


@pytest.mark.parametrize("chosen", [{PREALLOCATE: "true"}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".3"}])
def test_a_users_own_choice_of_memory_stays(monkeypatch, chosen):
    monkeypatch.setattr(os, "environ", dict(chosen))
    share_gpu_memory()
    assert os.environ == chosen


def test_a_step_that_fails_or_takes_too_long_is_reported(tmp_path, monkeypatch):
    from absl import flags

    for name in ("DEFINE_multi_enum", "DEFINE_boolean", "DEFINE_string", "DEFINE_float"):
        monkeypatch.setattr(flags, name, lambda *_: None)
    run = runpy.run_path(str(TESTS.parent / "benchmarks" / "accelerator.py"))["run"]
    assert run(["-c", "pass"], tmp_path / "log", 60) is None
    assert "status 1" in run(["-c", "assert 0"], tmp_path / "log", 60)
    assert "stopped" in run(["-c", "import time; time.sleep(60)"], tmp_path / "log", 0.1)
