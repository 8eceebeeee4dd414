"""Trace divergence analysis of CODE-NN's decoder, where a step is right when it predicts the reference word."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from trader_jax.data.batching import pass_rows
from trader_jax.data.corpus import Batch, Corpus
from trader_jax.diagnosis.analysis import Diagnosis
from trader_jax.diagnosis.divergence import contributions, faulty_dimensions
from trader_jax.diagnosis.machines import Machine, Machines, merge, moments, solve
from trader_jax.models.inference import map_texts
from trader_jax.papers.overinterpretation.generation import shifted
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN


class Steps(NamedTuple):
    """`states` is `[x, context, c, h]`: a row of the summary's table, a mix of the code's, and the LSTM's state."""

    states: Float[Array, "batch time state"]
    features: Float[Array, "batch time dim"]
    right: Bool[Array, "batch time"]
    real: Bool[Array, "batch time"]


def decoder_blocks(model: CodeNN) -> dict[str, int]:
    return dict.fromkeys(("x", "context", "c", "h"), model.architecture.dim)


@jax.jit
@jax.default_matmul_precision("highest")
def decoder_steps(model: CodeNN, batch: Batch) -> Steps:
    """Every step, with the reference's earlier words as the input."""
    summary, code = model.slots(model.embed(batch.ids), batch.ids, batch.lengths)
    inputs = model.embed(shifted(summary.ids))
    run, context = model.attend(code, inputs, summary.lengths)
    features = model.features(run, context)
    states = jnp.concatenate([inputs, context, *(block.swapaxes(0, 1) for block in run.entering)], axis=-1)
    return Steps(states, features, model.head(features).argmax(axis=-1) == summary.ids, summary.real)


def right_steps(model: CodeNN, corpus: Corpus) -> tuple[Bool[np.ndarray, " steps"], np.ndarray]:
    """Whether each reference word is predicted, and the row that it belongs to."""
    marks = map_texts(lambda batch, _: jnp.stack(decoder_steps(model, batch)[2:], axis=1), corpus)
    return marks[:, 0][marks[:, 1]], np.nonzero(marks[:, 1])[0]


def _batches(model: CodeNN, corpus: Corpus) -> Iterator[tuple[Batch, Any]]:
    for rows, width in pass_rows(corpus.lengths):
        batch = corpus.batch(rows, width)
        yield batch, jax.device_get(decoder_steps(model, batch))


def diagnose_decoder(
    model: CodeNN, corpus: Corpus, *, theta: float | str = "10%", aggregation: str = "steps", ridge: float = 0.0
) -> Diagnosis:
    """Its `texts` and `misclassified` count steps.

    The logits span only as many dimensions as the head's input. The machines are fitted in that span, which gives the
    same solution and R² as fitting to every word's logit.
    """
    size = sum(decoder_blocks(model).values())
    basis, factor = np.linalg.qr(np.asarray(model.head.kernel[...], float).T)
    sides = [moments(np.zeros((0, size)), np.zeros((0, len(factor))))] * 2
    for _, steps in _batches(model, corpus):
        for side, chosen in enumerate((steps.real & steps.right, steps.real & ~steps.right)):
            sides[side] = merge([sides[side], moments(steps.states[chosen], steps.features[chosen] @ factor.T)])
    right, wrong = (int(side.steps) for side in sides)
    counts, blank = (right + wrong, wrong), (np.zeros(size), np.zeros(size, bool))
    if not (right and wrong):
        return Diagnosis("no_correct_text" if wrong else "no_misclassified_text", *counts, *blank)

    def over_words(machine: Machine) -> Machine:
        bias = np.asarray(model.head(jnp.zeros(model.architecture.dim)))
        return machine._replace(weights=basis @ machine.weights, bias=basis @ machine.bias + bias)

    machines = Machines(*(over_words(solve(side, size, ridge)) for side in sides))
    total, diverged, buggy = np.zeros(size), Counter[int](), Counter[int]()
    for batch, steps in _batches(model, corpus):
        chosen = steps.real & ~steps.right
        more, marks = contributions(machines, steps.states[chosen].astype(float), aggregation)
        words = np.asarray(batch.ids)[:, : chosen.shape[1]][chosen]
        total += more
        diverged.update(words[marks].tolist())
        buggy.update(words.tolist())
    if not diverged:
        return Diagnosis("no_diverged_step", *counts, *blank, machines)
    return Diagnosis(
        "diagnosed", *counts, np.abs(total), faulty_dimensions(np.abs(total), theta), machines, None, diverged, buggy
    )
