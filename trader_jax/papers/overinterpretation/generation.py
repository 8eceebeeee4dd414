"""The loss and the beam search of code summarizers. A row's first slot is its summary, and its second the code."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_texts
from trader_jax.models.networks.table import Ids, TableModel, keep_all
from trader_jax.papers.overinterpretation.networks.summarizers import Summarizer
from trader_jax.papers.overinterpretation.networks.system import END, PAD, UNKNOWN, SlotBatch
from trader_jax.runtime.sharding import replicate
from trader_jax.training.tasks.masked import MaskedInput, Replacement, embed_masked, weighted_mean

# Keeps logarithms finite.
_EPSILON = 1e-12


def decoder_inputs(summary: Ids) -> Ids:
    """The summary shifted right by one, for teacher forcing. The end token is also the start token."""
    return jnp.pad(summary[:, :-1], ((0, 0), (1, 0)), constant_values=END)


def word_likelihoods(
    model: Summarizer, batch: Batch, inputs: MaskedInput, strict: bool = False
) -> tuple[Float[Array, "batch time"], Float[Array, "batch time"]]:
    """The log-probability of each word of the batch's summaries, and a mask that is 0 at padding.

    Unless `strict`, a word that can be neither generated nor copied is scored as the unknown word.
    """
    code, keep = _encode_code(model, batch, inputs)
    summary = batch.ids[:, : model.architecture.slots[0]]
    real = summary != PAD
    features = model.decode(code, model.embed(decoder_inputs(summary)), real.sum(axis=1), inputs.drop)
    generated, copied = model.next_word(code, keep, features)
    can_generate = summary < generated.shape[-1]
    probability = jnp.take_along_axis(generated, jnp.where(can_generate, summary, UNKNOWN)[..., None], axis=-1)[..., 0]
    if copied is not None:
        matches = (summary[:, :, None] == code.ids[:, None]) & (summary != UNKNOWN)[..., None]
        copy_only = ~can_generate & (strict | (matches & (keep[:, None] > 0)).any(axis=-1))
        probability = jnp.where(copy_only, 0, probability) + (copied * matches).sum(axis=-1)
    return jnp.log(probability + _EPSILON), real.astype(jnp.float32)


def summary_loss(model: Summarizer, batch: Batch, inputs: MaskedInput) -> Float[Array, ""]:
    """The mean negative log-likelihood of the reference words."""
    return -weighted_mean(*word_likelihoods(model, batch, inputs))


def mean_likelihoods(model: TableModel, replacement: Replacement, corpus: Corpus) -> Float[np.ndarray, " texts"]:
    """Each summary's mean log-probability per word."""
    model = replicate(model)
    return map_texts(lambda batch, _: _batch_mean_likelihoods(model, replacement, batch), corpus)


def likelihood_ratio(model: Summarizer, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    """A summary's likelihood per word under the mask `keep`, divided by that on the full code.

    `batch.labels` holds the logarithm of the latter.
    """
    likelihoods = word_likelihoods(model, batch, embed_masked(model, batch, replacement, keep), strict=True)
    return jnp.exp(jax.vmap(weighted_mean)(*likelihoods) - batch.labels)


@jax.jit(static_argnames="width")
@jax.default_matmul_precision("highest")
def beam_search(models: Sequence[Summarizer], replacement: Replacement, batch: Batch, width: int) -> Ids:
    """The summary with the best mean log-probability, under the models' mean distribution. Width 1 is greedy."""
    max_length = models[0].architecture.slots[0]
    rows = jnp.arange(len(batch.ids))[:, None]
    encoded = [_encode_code(model, batch, embed_masked(model, batch, replacement)) for model in models]

    def is_running(carry: tuple) -> Array:
        time, _, _, ended = carry
        return (time < max_length) & ~ended.all()

    def extend(carry: tuple) -> tuple:
        time, beams, totals, ended = carry

        def summed_probabilities(beam: Ids) -> Array:
            members = [_next_word(model, *code, beam, time) for model, code in zip(models, encoded, strict=True)]
            return sum(members[1:], members[0])

        log_probabilities = jnp.log(jax.vmap(summed_probabilities, 1, 1)(beams) / len(models) + _EPSILON)
        vocabulary_size = log_probabilities.shape[-1]
        words = jnp.arange(vocabulary_size)[None, None]
        # A summary is never empty, holds no padding or unknown word, and ends at the last position at the latest.
        allowed = jnp.where(time == max_length - 1, words == END, words >= END + (time == 0))
        if_running = jnp.where(allowed, log_probabilities, -jnp.inf)
        # A finished beam is extended with padding, at no cost.
        if_ended = jnp.where(words == PAD, 0, -jnp.inf)
        candidates = totals[..., None] + jnp.where(ended[..., None], if_ended, if_running)
        totals, best = jax.lax.top_k(candidates.reshape(len(rows), -1), width)
        parents, word = jnp.divmod(best, vocabulary_size)
        return time + 1, beams[rows, parents].at[:, :, time].set(word), totals, word <= END

    shape = (len(rows), width)
    # All beams start equal, so only the first may be extended.
    totals = jnp.broadcast_to(jnp.where(jnp.arange(width) == 0, 0.0, -jnp.inf), shape)
    start = (jnp.int32(0), jnp.zeros((*shape, max_length), jnp.int32), totals, jnp.zeros(shape, bool))
    _, beams, totals, _ = jax.lax.while_loop(is_running, extend, start)
    lengths = jnp.maximum((beams != PAD).sum(axis=-1), 1)
    return beams[rows[:, 0], (totals / lengths).argmax(axis=1)]


def summaries(
    models: Sequence[TableModel], replacement: Replacement, corpus: Corpus, width: int
) -> Int[np.ndarray, "texts length"]:
    """The token ids of each row's summary, from a beam search of this width."""
    models = replicate(list(models))
    return map_texts(lambda batch, _: beam_search(models, replacement, batch, width), corpus)


def _encode_code(model: Summarizer, batch: Batch, inputs: MaskedInput) -> tuple[SlotBatch, Float[Array, "batch code"]]:
    """The encoder's output, and which of the code's tokens are not masked."""
    _, code = model.slots(inputs.vectors, batch.ids, batch.lengths)
    start = model.architecture.slots[0]
    return model.encode(code, inputs.drop), inputs.keep[:, start : start + code.ids.shape[1]]


@jax.jit
@jax.default_matmul_precision("highest")
def _batch_mean_likelihoods(model: Summarizer, replacement: Replacement, batch: Batch) -> Float[Array, " batch"]:
    return jax.vmap(weighted_mean)(*word_likelihoods(model, batch, embed_masked(model, batch, replacement)))


def _next_word(
    model: Summarizer, code: SlotBatch, keep: Array, summary: Ids, time: Array
) -> Float[Array, "batch words"]:
    """The distribution of the word at position `time`, with generating and copying added up."""
    features = model.decode(code, model.embed(decoder_inputs(summary)), jnp.full(len(summary), time + 1), keep_all)
    generated, copied = model.next_word(code, keep, jax.lax.dynamic_slice_in_dim(features, time, 1, axis=1))
    if copied is None:
        return generated[:, 0]
    probabilities = jnp.pad(generated[:, 0], ((0, 0), (0, model.words - generated.shape[-1])))
    return probabilities.at[jnp.arange(len(probabilities))[:, None], code.ids].add(copied[:, 0])
