"""The vector that replaces masked tokens, for any task.

With the mean embedding in both texts of a pair, the two look alike, and every pair is called a duplicate. Such a mask
gives an answer of its own. The vector here is the one under which the model does best with nothing to read ("optimal
ablation", Li and Janson, 2024). It can only say "no information", so it favours no answer.
"""

import jax
import numpy as np
from jaxtyping import Array, Float

from trader_jax.data.corpus import Batch
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel
from trader_jax.probes.replacement import LARGE_NETWORK, MIN_PASSES, minimize_near, replacement_vector
from trader_jax.training.tasks.masked import Loss, embed_masked
from trader_jax.training.tasks.task import Task, encode_rows

# The rows that the vector is fitted on, for a small and for a large network.
ROWS = 256
ROWS_IF_LARGE = 16
# The multiples of the usual replacement from which the best is optimised further.
SCALES = np.geomspace(1, 1e-5, 24).tolist()


def task_replacement(task: Task, model: TextModel, rows: Dataset, kind: str = "auto") -> Float[Array, " dim"]:
    """The replacement that `--replacement=KIND` names. With `auto`, it favours no answer.

    A classifier of whole texts needs only the lengths of `rows`. For any other task it is fitted on some of them.
    """
    if kind != "auto" or model.task_name in ("classifier", "multi_label"):
        longest = len(model.words(max(rows.texts, key=len)))
        return replacement_vector(model, kind, longest, pairs=PAIR_MARK in rows.texts[0])
    network = model.classifier
    is_large = network.network_weights > LARGE_NETWORK
    corpus = encode_rows(task, model, rows.sample(ROWS_IF_LARGE if is_large else ROWS, 0))
    batch = corpus.batch(np.arange(len(corpus)), int(corpus.lengths.max()))

    def loss_and_gradient(vector: Array) -> tuple[float, Array, bool]:
        loss, gradient = _masked_loss_and_gradient(task.loss, network, vector, batch)
        return float(loss), gradient, False

    # A network that normalises its texts' vectors has no gradient along the length, so lengths are tried first.
    usual = model.replacement(kind)
    scales = [1.0] if is_large else SCALES
    start = min((scale * usual for scale in scales), key=lambda vector: loss_and_gradient(vector)[0])
    return minimize_near(network, start, loss_and_gradient, MIN_PASSES)


@jax.jit(static_argnames="loss")
@jax.default_matmul_precision("highest")
def _masked_loss_and_gradient(loss: Loss, network: TableModel, vector: Array, batch: Batch) -> tuple[Array, Array]:
    keep = (batch.word_numbers() < 0).astype(vector.dtype)
    return jax.value_and_grad(lambda vector: loss(network, batch, embed_masked(network, batch, vector, keep)))(vector)
