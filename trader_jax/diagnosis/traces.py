"""Records a model's trace: its hidden state and its logits at each token of a text."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.batching import TOKENS_PER_PASS, pass_width
from trader_jax.data.corpus import Corpus
from trader_jax.errors import UserError
from trader_jax.models.networks.scan import loop_cell
from trader_jax.models.networks.table import TableModel, real_tokens
from trader_jax.runtime.sharding import fetch_own, own_share, shard

MAX_BATCH = 64
# On a CPU, an RNN's trace takes about as long to compile as to be padded with this many tokens.
TOKENS_PER_COMPILATION = 500_000


class Trace(NamedTuple):
    """`states[b, t]` holds the model's `state_blocks` side by side: in an LSTM, `[x_t, c_{t-1}, h_{t-1}]`.

    Only `real` steps count. The others are padding.
    """

    states: Float[Array, "batch time state"]
    logits: Float[Array, "batch time classes"]
    real: Bool[Array, "batch time"]
    predictions: Int[Array, " batch"]


def state_size(model: TableModel) -> int:
    """The width of the model's state at one token."""
    if not model.state_blocks:
        raise UserError("This model cannot give its states, so it has no trace to diagnose. It can be audited.")
    return sum(model.state_blocks.values())


@jax.default_matmul_precision("highest")
def trace(model: TableModel, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"]) -> Trace:
    """Runs a model, and records its state and its logits at every token.

    For an RNN this is a `lax.scan`, and it works under `jit`, `vmap`, `grad` and `jvp`.

    Args:
        model: A network that has states, such as an `RNNClassifier` or a transformer.
        ids: Token ids, padded on the right.
        lengths: The number of real tokens in each row.

    Returns:
        A `Trace` of `states`, `logits`, the mask of `real` steps, and each text's predicted class.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> network = tj.init_network(tj.Architecture(tj.Cell("lstm"), dim=4, hidden=3, outputs=2), jax.random.key(0))
        >>> model = tj.RNNClassifier(np.eye(4, dtype="float32"), network)
        >>> jax.jit(tj.trace)(model, np.array([[2, 1, 0]]), np.array([2])).states.shape
        (1, 3, 10)
    """
    state_size(model)
    steps = model.steps(model.embed(ids), ids, lengths)
    return Trace(steps.states, steps.logits, real_tokens(lengths, ids.shape[1]), steps.final.argmax(axis=-1))


class TracedTexts(NamedTuple):
    """Some rows of a corpus, with the states, logits and predictions of their `Trace`, on the host."""

    rows: Int[np.ndarray, " batch"]
    states: Float[np.ndarray, "batch time state"]
    logits: Float[np.ndarray, "batch time classes"]
    predictions: Int[np.ndarray, " batch"]


def trace_widths(model: TableModel, lengths: Int[np.ndarray, " texts"]) -> list[int]:
    """The lengths that batches are padded to, in ascending order. Each costs a compilation."""
    needed = np.unique([pass_width(length) for length in np.unique(lengths)]).tolist()
    if model.as_rnn() is None or jax.default_backend() != "cpu":
        return needed
    # The loop skips padding, which then costs only its copies.
    widths = needed[-1:]
    for width in reversed(needed[:-1]):
        if np.count_nonzero(lengths <= width) * (widths[0] - width) > TOKENS_PER_COMPILATION:
            widths.insert(0, width)
    return widths


def trace_corpus(model: TableModel, corpus: Corpus, widths: list[int]) -> Iterator[TracedTexts]:
    """Traces this process's share of every batch. A thread works one batch ahead of the caller."""

    def traced(rows: Int[np.ndarray, " batch"], width: int) -> TracedTexts:
        local_rows = own_share(rows)
        batch = corpus.batch(local_rows, width)
        count = np.count_nonzero(local_rows >= 0)
        fields = _trace_batch(model, *shard((batch.ids, batch.lengths)))
        return TracedTexts(local_rows[:count], *(fetch_own(field)[:count] for field in fields))

    with ThreadPoolExecutor(1) as thread:
        ahead = None
        for rows, width in _batches(corpus.lengths, widths):
            current = ahead
            ahead = thread.submit(traced, rows, width)
            if current:
                yield current.result()
        if ahead:
            yield ahead.result()


def _batches(lengths: Int[np.ndarray, " texts"], widths: list[int]) -> Iterator[tuple[Int[np.ndarray, " batch"], int]]:
    """Every row once, longest first, in batches with their widths. Filler rows (-1) come last."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        width = widths[np.searchsorted(widths, lengths[order[0]])]
        size = int(np.clip(TOKENS_PER_PASS // width, 1, MAX_BATCH))
        rows = order[:size]
        order = order[size:]
        yield np.pad(rows, (0, size - len(rows)), constant_values=-1), width


@jax.jit
@jax.default_matmul_precision("highest")
def _trace_batch(model: TableModel, ids: Int[Array, "batch time"], lengths: Int[Array, " batch"]) -> tuple[Array, ...]:
    """The states, logits and predictions of `trace`. An RNN runs in its faster loop."""
    vectors = model.embed(ids)
    rnn = model.as_rnn()
    steps = model.steps(vectors, ids, lengths) if rnn is None else rnn.steps(vectors, ids, lengths, loop_cell)
    return steps.states, steps.logits, steps.final.argmax(axis=-1)
