"""The loss and the beam search of code summarizers.

A row of token ids has two fixed-width segments ("slots"): first the summary, and then the code.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_texts
from trader_jax.models.networks.table import Ids, TableModel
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


class _Beams(NamedTuple):
    """The state of a beam search. `caches` has each model's cache of its decoder."""

    time: Int[Array, ""]
    words: Int[Array, "batch width length"]
    totals: Float[Array, "batch width"]
    ended: Bool[Array, "batch width"]
    caches: list[Any]


@jax.jit(static_argnames="width")
@jax.default_matmul_precision("highest")
def beam_search(models: Sequence[Summarizer], replacement: Replacement, batch: Batch, width: int) -> Ids:
    """The summary with the best mean log-probability, under the models' mean distribution. Width 1 is greedy."""
    max_length = models[0].architecture.slots[0]
    rows = jnp.arange(len(batch.ids))[:, None]
    encoded = [_encode_code(model, batch, embed_masked(model, batch, replacement)) for model in models]
    started = [model.start_decoding(code) for model, (code, _) in zip(models, encoded, strict=True)]

    def step_one_beam(last_words: Ids, caches: list[Any], time: Array) -> tuple[Array, list[Any]]:
        probabilities = []
        new_caches = []
        for model, (code, keep), (memory, _), cache in zip(models, encoded, started, caches, strict=True):
            features, new_cache = model.decode_step(memory, cache, model.embed(last_words[:, None]), time)
            probabilities.append(_word_probabilities(model, code, keep, features))
            new_caches.append(new_cache)
        return jnp.stack(probabilities).mean(axis=0), new_caches

    def extend(beams: _Beams) -> _Beams:
        time = beams.time
        last_words = jnp.where(time == 0, END, beams.words[:, :, time - 1])
        probabilities, caches = jax.vmap(step_one_beam, (1, 1, None), 1)(last_words, beams.caches, time)
        vocabulary_size = probabilities.shape[-1]
        allowed = _allowed_words(beams.words, time, vocabulary_size, models[0].architecture.min_summary)
        if_running = jnp.where(allowed, jnp.log(probabilities + _EPSILON), -jnp.inf)
        # A finished beam is extended with padding, at no cost.
        if_ended = jnp.where(jnp.arange(vocabulary_size)[None, None] == PAD, 0, -jnp.inf)
        candidates = beams.totals[..., None] + jnp.where(beams.ended[..., None], if_ended, if_running)
        totals, best = jax.lax.top_k(candidates.reshape(len(rows), -1), width)
        parents, word = jnp.divmod(best, vocabulary_size)
        words, caches = jax.tree.map(lambda leaf: leaf[rows, parents], (beams.words, caches))
        return _Beams(time + 1, words.at[:, :, time].set(word), totals, word <= END, caches)

    shape = (len(rows), width)
    # All beams start equal, so only the first may be extended.
    totals = jnp.broadcast_to(jnp.where(jnp.arange(width) == 0, 0.0, -jnp.inf), shape)
    caches = jax.tree.map(lambda leaf: leaf[:, None].repeat(width, axis=1), [cache for _, cache in started])
    start = _Beams(jnp.int32(0), jnp.zeros((*shape, max_length), jnp.int32), totals, jnp.zeros(shape, bool), caches)
    found = jax.lax.while_loop(lambda beams: (beams.time < max_length) & ~beams.ended.all(), extend, start)
    lengths = jnp.maximum((found.words != PAD).sum(axis=-1), 1)
    return found.words[rows[:, 0], (found.totals / lengths).argmax(axis=1)]


def _allowed_words(
    written: Int[Array, "batch width length"], time: Array, vocabulary_size: int, min_words: int
) -> Bool[Array, "batch width words"]:
    """A summary has `min_words` or more, holds no padding or unknown word, and ends at the last position at the latest.

    No trigram occurs twice in it (Paulus et al., 2018), since a small model would repeat a phrase until the end.
    """
    batch, width, length = written.shape
    words = jnp.arange(vocabulary_size)[None, None]
    allowed = jnp.where(time == length - 1, words == END, words >= END + (time < min_words))
    same_first = written[:, :, :-2] == written[:, :, time - 2, None]
    same_second = written[:, :, 1:-1] == written[:, :, time - 1, None]
    followers = jnp.where(same_first & same_second, written[:, :, 2:], PAD)
    repeats = jnp.zeros((batch, width, vocabulary_size), bool)
    repeats = repeats.at[jnp.arange(batch)[:, None, None], jnp.arange(width)[None, :, None], followers].set(True)
    return allowed & (~repeats | (words == END))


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


def _word_probabilities(
    model: Summarizer, code: SlotBatch, keep: Array, features: Float[Array, "batch 1 dim"]
) -> Float[Array, "batch words"]:
    """The next word's distribution, with generating and copying added up."""
    generated, copied = model.next_word(code, keep, features)
    if copied is None:
        return generated[:, 0]
    probabilities = jnp.pad(generated[:, 0], ((0, 0), (0, model.words - generated.shape[-1])))
    return probabilities.at[jnp.arange(len(probabilities))[:, None], code.ids].add(copied[:, 0])
