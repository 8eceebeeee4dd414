"""What is left of a kernel's fit once it only has to answer new texts."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from trader_jax.reference.kernels import Kernel, Rows, Vectors, chunks

Scores = Float[np.ndarray, "rows classes"]


@dataclasses.dataclass(frozen=True, eq=False)
class KernelExpansion:
    """A weighted sum of a text's similarities to `known` inputs: the training rows, or Nystrom's landmarks."""

    known: Vectors | sparse.csr_matrix
    coefficients: Float[np.ndarray, "known classes"]

    def scores(self, kernel: Kernel, rows: Rows) -> Scores:
        blocks = (kernel.between(kernel.inputs(rows[chunk]), self.known) for chunk in chunks(len(rows)))
        return np.concatenate([block @ self.coefficients for block in blocks])


@dataclasses.dataclass(frozen=True, eq=False)
class LinearExpansion:
    """A linear function of some `columns` of a sparse kernel's inputs."""

    columns: Int[np.ndarray, " used"]
    weights: Float[np.ndarray, "used classes"]
    bias: Float[np.ndarray, " classes"]

    def scores(self, kernel: Kernel, rows: Rows) -> Scores:
        return kernel.inputs(rows)[:, self.columns] @ self.weights + self.bias


Expansion = KernelExpansion | LinearExpansion
