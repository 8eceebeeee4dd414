"""The trace of a wrapped transformer from one forward pass, where other wrapped networks need one for each prefix.

It records what our own `Transformer.steps` does: each token's state before the last layer, and the logits of its final
state. For those logits the network is run on one-token texts, with its layers skipped and that state in their place.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from trader_jax.models.wrap.adapter import temporary_attribute
from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.inputs.layout import as_array
from trader_jax.models.wrap.runner import Arrays, Runner


def token_trace(
    runner: Runner,
    weights: Arrays,
    vectors: Float[np.ndarray, "batch time dim"],
    ids: Int[np.ndarray, "batch time"],
    lengths: Int[np.ndarray, " batch"],
) -> list[Float[np.ndarray, "batch ..."]]:
    """Each token's scores with its state after them, and each text's scores. Padding gets zeros."""
    columns = runner.head.columns
    tokens = np.zeros((*ids.shape, runner.output_width(with_states=True)), np.float32)
    texts = np.zeros((len(ids), columns), np.float32)
    layout = runner.spec.layout
    for rows, time, width in runner.sub_batches(lengths):
        own_ids = ids[rows, :time]
        with runner.adapter.transformer_layers() as layers:
            with _recorded(layers) as calls:
                texts[rows] = runner.at_width(weights, vectors[rows, :time], own_ids, lengths[rows], width)
            if len(calls) != 1 or calls[0][0].shape != (len(rows), width, tokens.shape[-1] - columns):
                raise CannotAdapt("its last layer does not run once on each token")
            padded = layout.pad_batch(own_ids, lengths[rows], width)
            if not padded.real.any():
                continue
            entering, output = calls[0]
            with _skipped(layers, _selected(output, padded.real)):
                scores = _scores_of_single_tokens(runner, weights, int(padded.real.sum()))
        places = rows[np.nonzero(padded.real)[0]], padded.positions[padded.real]
        tokens[places] = np.concatenate([scores, as_array(entering)[padded.real]], axis=1)
    return [tokens, texts]


@contextlib.contextmanager
def _recorded(layers: Sequence[Any]) -> Iterator[list[tuple[Any, Any]]]:
    """Collects the input states and the output of each call of the last layer."""
    if not layers:
        raise CannotAdapt("it has no stack of transformer layers")
    calls: list[tuple[Any, Any]] = []

    def record(_: Any, arguments: tuple, keywords: dict[str, Any], output: Any) -> None:
        calls.append(([*arguments, *keywords.values()][0], output))

    with layers[-1].register_forward_hook(record, with_kwargs=True):
        yield calls


def _selected(output: Any, real: np.ndarray) -> Any:
    """A layer's output for a batch of one-token texts. Some families give a tuple that begins with the states."""
    if isinstance(output, tuple):
        return (_selected(output[0], real), *output[1:])
    return output[np.nonzero(real)][:, None]


@contextlib.contextmanager
def _skipped(layers: Sequence[Any], output: Any) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for layer in layers:
            patches.enter_context(temporary_attribute(layer, "forward", lambda *_, **__: output))
        yield


def _scores_of_single_tokens(runner: Runner, weights: Arrays, count: int) -> Float[np.ndarray, "count columns"]:
    """The tokens themselves play no part, as long as they are not padding."""
    vectors = np.zeros((count, 1, len(runner.pad_vector)), np.float32)
    ids = np.full((count, 1), int(runner.spec.layout.pad == 0))
    return runner.at_width(weights, vectors, ids, np.ones(count, int), 1)
