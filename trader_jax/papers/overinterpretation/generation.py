"""Summarization: the next word's likelihood, and beam search. A subset has to keep the own summary's likelihood."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.models.inference import map_texts
from trader_jax.models.networks.table import Ids, keep_all
from trader_jax.papers.overinterpretation.networks.system import END, PAD, UNKNOWN, Slot
from trader_jax.runtime.sharding import replicate
from trader_jax.training.tasks.masked import MaskedInput, Replacement, embed_masked, weighted_mean

_TINY = 1e-12


def shifted(summary: Ids) -> Ids:
    """The decoder's inputs. The end mark also starts a summary."""
    return jnp.pad(summary[:, :-1], ((0, 0), (1, 0)), constant_values=END)


def _code(model: Any, batch: Batch, seen: MaskedInput) -> tuple[Slot, Float[Array, "batch code"]]:
    code, start = model.slots(seen.vectors, batch.ids, batch.lengths)[1], model.architecture.slots[0]
    return model.encode(code, seen.drop), seen.keep[:, start : start + code.ids.shape[1]]


def word_likelihoods(
    model: Any, batch: Batch, seen: MaskedInput, strict: bool = False
) -> tuple[Float[Array, "batch time"], Float[Array, "batch time"]]:
    """The log-probability of each word of the batch's summaries, and which of them are real.

    Unless `strict`, a word that can be neither written nor copied counts as the unknown word.
    """
    (code, keep), summary = _code(model, batch, seen), batch.ids[:, : model.architecture.slots[0]]
    real = summary != PAD
    features = model.decode(code, model.embed(shifted(summary)), real.sum(axis=1), seen.drop)
    written, copied = model.choices(code, keep, features)
    can_write = summary < written.shape[-1]
    chance = jnp.take_along_axis(written, jnp.where(can_write, summary, UNKNOWN)[..., None], axis=-1)[..., 0]
    if copied is not None:
        matches = (summary[:, :, None] == code.ids[:, None]) & (summary != UNKNOWN)[..., None]
        copy_only = ~can_write & (strict | (matches & (keep[:, None] > 0)).any(axis=-1))
        chance = jnp.where(copy_only, 0, chance) + (copied * matches).sum(axis=-1)
    return jnp.log(chance + _TINY), real.astype(jnp.float32)


def summary_loss(model: Any, batch: Batch, seen: MaskedInput) -> Float[Array, ""]:
    return -weighted_mean(*word_likelihoods(model, batch, seen))


@jax.jit
@jax.default_matmul_precision("highest")
def _mean_likelihood(model: Any, replacement: Replacement, batch: Batch) -> Float[Array, " batch"]:
    return jax.vmap(weighted_mean)(*word_likelihoods(model, batch, embed_masked(model, batch, replacement)))


def mean_likelihoods(model: Any, replacement: Replacement, corpus: Corpus) -> Float[np.ndarray, " texts"]:
    """Each summary's mean log-probability for a word."""
    model = replicate(model)
    return map_texts(lambda batch, _: _mean_likelihood(model, replacement, batch), corpus)


def likelihood_ratio(model: Any, replacement: Replacement, batch: Batch, keep: Array) -> Float[Array, " batch"]:
    """A summary's likelihood for a word, over that on the full code. The row's label holds the latter's logarithm."""
    likelihoods = word_likelihoods(model, batch, embed_masked(model, batch, replacement, keep), strict=True)
    return jnp.exp(jax.vmap(weighted_mean)(*likelihoods) - batch.labels)


def _next_word(model: Any, code: Slot, keep: Array, summary: Ids, time: Array) -> Float[Array, "batch words"]:
    features = model.decode(code, model.embed(shifted(summary)), jnp.full(len(summary), time + 1), keep_all)
    written, copied = model.choices(code, keep, jax.lax.dynamic_slice_in_dim(features, time, 1, axis=1))
    if copied is None:
        return written[:, 0]
    every = jnp.pad(written[:, 0], ((0, 0), (0, model.words - written.shape[-1])))
    return every.at[jnp.arange(len(every))[:, None], code.ids].add(copied[:, 0])


@jax.jit(static_argnames="width")
@jax.default_matmul_precision("highest")
def beam_search(models: Sequence[Any], replacement: Replacement, batch: Batch, width: int) -> Ids:
    """The best summary by mean log-probability, under the models' mean distribution. Width 1 is greedy."""
    longest, rows = models[0].architecture.slots[0], jnp.arange(len(batch.ids))[:, None]
    codes = [_code(model, batch, embed_masked(model, batch, replacement)) for model in models]

    def extend(carry: tuple) -> tuple:
        time, summaries, totals, ended = carry

        def one_beam(summary: Ids) -> Array:
            return sum(_next_word(model, *code, summary, time) for model, code in zip(models, codes, strict=True))  # type: ignore[return-value]

        chances = jnp.log(jax.vmap(one_beam, 1, 1)(summaries) / len(models) + _TINY)
        words = jnp.arange(chances.shape[-1])[None, None]
        allowed = jnp.where(time == longest - 1, words == END, words >= END + (time == 0))
        chances = jnp.where(
            ended[..., None], jnp.where(words == PAD, 0, -jnp.inf), jnp.where(allowed, chances, -jnp.inf)
        )
        totals, best = jax.lax.top_k((totals[..., None] + chances).reshape(len(rows), -1), width)
        beams, word = jnp.divmod(best, chances.shape[-1])
        return time + 1, summaries[rows, beams].at[:, :, time].set(word), totals, word <= END

    shape = (len(rows), width)
    first = jnp.broadcast_to(jnp.where(jnp.arange(width) == 0, 0.0, -jnp.inf), shape)
    start = (jnp.int32(0), jnp.zeros((*shape, longest), jnp.int32), first, jnp.zeros(shape, bool))
    _, summaries, totals, _ = jax.lax.while_loop(lambda carry: (carry[0] < longest) & ~carry[3].all(), extend, start)
    return summaries[rows[:, 0], (totals / jnp.maximum((summaries != PAD).sum(axis=-1), 1)).argmax(axis=1)]


def summaries(
    models: Sequence[Any], replacement: Replacement, corpus: Corpus, width: int
) -> Int[np.ndarray, "texts longest"]:
    models = replicate(list(models))
    return map_texts(lambda batch, _: beam_search(models, replacement, batch, width), corpus)
