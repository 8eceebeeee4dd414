"""Trace divergence analysis of CODE-NN's decoder, where a step is correct if it predicts the reference word.

CODE-NN is an LSTM that summarizes code. As in TRADER (Tao et al., ICSE 2020), two linear models ("machines") map its
state to its logits: one is fitted to the correct steps, and one to the wrong ones. The state dimensions that contribute
most to their difference are "faulty".
"""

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
from trader_jax.diagnosis.machines import Machine, Machines, solve
from trader_jax.diagnosis.moments import merge, moments
from trader_jax.models.inference import map_texts
from trader_jax.papers.overinterpretation.generation import decoder_inputs
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN


class DecoderSteps(NamedTuple):
    """The decoder's steps on a batch.

    Attributes:
        states: `[x, context, c, h]`: the previous word's embedding, the attention's output, and the LSTM's state.
        features: The input of the output layer.
        correct: Whether the likeliest word is the reference word.
        real: False at padding.
    """

    states: Float[Array, "batch time state"]
    features: Float[Array, "batch time dim"]
    correct: Bool[Array, "batch time"]
    real: Bool[Array, "batch time"]


def decoder_blocks(model: CodeNN) -> dict[str, int]:
    """The name and width of each part of the state vector."""
    return dict.fromkeys(("x", "context", "c", "h"), model.architecture.dim)


@jax.jit
@jax.default_matmul_precision("highest")
def decoder_steps(model: CodeNN, batch: Batch) -> DecoderSteps:
    """Runs the decoder with teacher forcing."""
    summary, code = model.slots(model.embed(batch.ids), batch.ids, batch.lengths)
    inputs = model.embed(decoder_inputs(summary.ids))
    run, context = model.attend(code, inputs, summary.lengths)
    features = model.features(run.outputs, context)
    states = jnp.concatenate([inputs, context, *(block.swapaxes(0, 1) for block in run.entering)], axis=-1)
    return DecoderSteps(states, features, model.head(features).argmax(axis=-1) == summary.ids, summary.real)


def correct_steps(model: CodeNN, corpus: Corpus) -> tuple[Bool[np.ndarray, " steps"], np.ndarray]:
    """Whether each reference word is predicted, and the row that it belongs to."""

    def flags(batch: Batch, _: object) -> Bool[Array, "batch 2 time"]:
        steps = decoder_steps(model, batch)
        return jnp.stack([steps.correct, steps.real], axis=1)

    correct, real = map_texts(flags, corpus).swapaxes(0, 1)
    return correct[real], np.nonzero(real)[0]


def _batches(model: CodeNN, corpus: Corpus) -> Iterator[tuple[Batch, Any]]:
    """Each batch, and its `DecoderSteps` as NumPy arrays."""
    for rows, width in pass_rows(corpus.lengths):
        batch = corpus.batch(rows, width)
        yield batch, jax.device_get(decoder_steps(model, batch))


def diagnose_decoder(
    model: CodeNN, corpus: Corpus, *, theta: float | str = "10%", aggregation: str = "steps", ridge: float = 0.0
) -> Diagnosis:
    """Finds the faulty dimensions of the decoder's state. The result's `texts` and `misclassified` count steps.

    The logits span only as many dimensions as the head's input. The machines are fitted in that span, which gives the
    same solution and R² as fitting to every word's logit.
    """
    size = sum(decoder_blocks(model).values())
    basis, factor = np.linalg.qr(np.asarray(model.head.kernel[...], float).T)
    correct_moments = wrong_moments = moments(np.zeros((0, size)), np.zeros((0, len(factor))))
    for _, steps in _batches(model, corpus):
        correct = steps.real & steps.correct
        wrong = steps.real & ~steps.correct
        correct_moments = merge([correct_moments, moments(steps.states[correct], steps.features[correct] @ factor.T)])
        wrong_moments = merge([wrong_moments, moments(steps.states[wrong], steps.features[wrong] @ factor.T)])
    wrong_count = int(wrong_moments.steps)
    step_count = int(correct_moments.steps) + wrong_count
    no_faults = (np.zeros(size), np.zeros(size, bool))
    if not wrong_count:
        return Diagnosis("no_misclassified_text", step_count, wrong_count, *no_faults)
    if wrong_count == step_count:
        return Diagnosis("no_correct_text", step_count, wrong_count, *no_faults)

    def over_words(machine: Machine) -> Machine:
        """Maps a machine from the reduced basis back to one logit for each word."""
        bias = np.asarray(model.head(jnp.zeros(model.architecture.dim)))
        return machine._replace(weights=basis @ machine.weights, bias=basis @ machine.bias + bias)

    machines = Machines(over_words(solve(correct_moments, size, ridge)), over_words(solve(wrong_moments, size, ridge)))
    total = np.zeros(size)
    # How often each reference word is at a diverged step, and at any wrong step.
    diverged_words = Counter[int]()
    wrong_words = Counter[int]()
    for batch, steps in _batches(model, corpus):
        wrong = steps.real & ~steps.correct
        batch_total, is_diverged = contributions(machines, steps.states[wrong].astype(float), aggregation)
        words = np.asarray(batch.ids)[:, : wrong.shape[1]][wrong]
        total += batch_total
        diverged_words.update(words[is_diverged].tolist())
        wrong_words.update(words.tolist())
    if not diverged_words:
        return Diagnosis("no_diverged_step", step_count, wrong_count, *no_faults, machines)
    scores = np.abs(total)
    faulty = faulty_dimensions(scores, theta)
    return Diagnosis("diagnosed", step_count, wrong_count, scores, faulty, machines, None, diverged_words, wrong_words)
