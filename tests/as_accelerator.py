"""Runs steps of `benchmarks/accelerator.py` on the CPU, as nearly as can be as a GPU or a TPU would run them.

python tests/as_accelerator.py gpu|tpu FUNCTION...

The package takes the branches of that backend, and products of default precision round their factors as its do. Every
program that is compiled is then lowered for it. This needs a process of its own, since JAX keeps what it has traced.
"""

import contextlib
import json
import os
import runpy
import sys
import tempfile
from pathlib import Path

import jax
import jax.extend
import numpy as np
from jax._src.interpreters import pxla
from jax._src.lax import lax as primitives
from jax.interpreters import mlir

from trader_jax.models.wrap.buffers import TorchViews

# TF32 and bfloat16.
MANTISSA_BITS = {"gpu": 10, "tpu": 7}
# A GPU can run whatever a TPU's branches give, so those are lowered for both.
PLATFORMS = {"gpu": ["cuda"], "tpu": ["tpu", "cuda"]}
# A machine with an accelerator need not have these.
ABSENT = ("datasets", "ml_collections", "openpyxl", "platformdirs", "pydantic", "skops")


def round_default_products(bits):
    rounded = mlir.lower_fun(lambda *factors: [jax.lax.reduce_precision(each, 8, bits) for each in factors])

    def lower(context, *factors, precision, **settings):
        is_default = precision is None or set(precision) == {jax.lax.Precision.DEFAULT}
        if is_default and all(factor.dtype == np.float32 for factor in context.avals_in):
            factors = rounded(context.replace(avals_out=context.avals_in, primitive=None), *factors)
        return primitives._dot_general_lower(context, *factors, precision=precision, platform="cpu", **settings)

    mlir.register_lowering(jax.lax.dot_general_p, lower, platform="cpu")
    third = np.full((8, 8), 1 / 3, np.float32)
    errors = [abs(jax.numpy.dot(third, np.eye(8), precision=name) - third).max() for name in ("default", "highest")]
    assert 2.0 ** -(bits + 5) < errors[0] < 2.0**-bits and errors[1] == 0, errors


@contextlib.contextmanager
def compiled_programs():
    """Collects the name and the jaxpr of whatever is compiled, be it a jitted function or a single operation."""
    programs = []
    lower = pxla.lower_sharding_computation

    def recording(jaxpr, api, name, *others, **settings):
        programs.append((name, jaxpr, jax.config.jax_enable_x64))
        return lower(jaxpr, api, name, *others, **settings)

    pxla.lower_sharding_computation = recording
    yield programs
    pxla.lower_sharding_computation = lower


def lowered_text(jaxpr, has_x64, platform):
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype, weak_type=each.weak_type) for each in jaxpr.in_avals]
    with jax.enable_x64(has_x64):
        traced = jax.jit(jax.extend.core.jaxpr_as_fun(jaxpr)).trace(*shapes)
        return traced.lower(lowering_platforms=(platform,)).as_text()


def main(backend, names):
    os.environ["TRADER_JAX_CACHE"] = "off"
    sys.modules.update(dict.fromkeys(ABSENT))
    jax.default_backend = lambda: backend
    # The buffers are the CPU's, but they take the way that a GPU's do.
    TorchViews.works_on = lambda self, backend: backend == "gpu"
    round_default_products(MANTISSA_BITS[backend])
    steps = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "accelerator_steps.py"))
    with compiled_programs() as programs, tempfile.TemporaryDirectory() as scratch:
        for name in names:
            steps[name](steps["SIZES"]["small"], Path(scratch))
    texts = [
        (name, lowered_text(jaxpr, has_x64, platform))
        for name, jaxpr, has_x64 in programs
        for platform in PLATFORMS[backend]
    ]
    markers = {"all": "", "float64": "f64>", "in_place": "xla_buffer_python_gpu", "copying": "xla_ffi_python_gpu"}
    print(json.dumps({key: sorted({name for name, text in texts if mark in text}) for key, mark in markers.items()}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
