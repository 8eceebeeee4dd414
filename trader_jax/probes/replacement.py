"""Chooses the vector that replaces a masked token. By default it is one that favours no class.

Many models confidently predict one class for a text in which every token is the mean embedding or the mask token.
Texts of that class then seem to need none of their words, which is an artefact of the mask.
"""

import contextlib
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from scipy import optimize

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.data.tokenizer import PAIR_MARK, Tokenizer
from trader_jax.models.networks.table import TableModel
from trader_jax.models.text_model import TextModel

# The optimisation ends once no label's probability on a fully masked text exceeds uniform by more than this.
TOLERANCE = 0.05
# The L2 penalty that keeps the vector near its start, in nats for a move as long as a word vector.
DISTANCE_PENALTY = 0.05
# A network with more weights than this, not counting embeddings, is fitted on four short texts and not on eight.
LARGE_NETWORK = 5_000_000
# The budget of gradient evaluations is this number divided by the parameter count, clipped to the bounds below.
PASSES_TIMES_WEIGHTS = 60_000_000
MIN_PASSES = 30
MAX_PASSES = 300


def replacement_vector(model: TextModel, kind: str, longest: int, pairs: bool = False) -> Float[Array, " dim"]:
    """The vector that replaces a classifier's masked tokens. `kind` is the value of `--replacement`.

    `auto` starts from the mask token or the mean embedding, and moves it until it favours no class.
    It is fitted on fully masked texts, or pairs, of up to `longest` words, since a user's network may reject longer
    ones.
    """
    start = model.replacement(kind)
    network = model.classifier
    if kind != "auto":
        return start
    weights = max(network.network_weights, 1)
    count = 4 if weights > LARGE_NETWORK else 8
    limit = 30 if weights > LARGE_NETWORK else 250
    lengths = np.geomspace(2, np.clip(longest, 2, limit), count).round().astype(int).tolist()
    passes = int(np.clip(PASSES_TIMES_WEIGHTS // weights, MIN_PASSES, MAX_PASSES))
    return neutral_vector(network, start, blank_texts(model.tokenizer, lengths, pairs), model.multi_label, passes)


def blank_texts(tokenizer: Tokenizer, lengths: Sequence[int], pairs: bool = False) -> Corpus:
    """Texts of these lengths to be masked, with the special tokens and the padding that the model expects."""
    # Any word will do that the tokenizer does not drop.
    words = (word for word in ("the", *tokenizer.vocabulary) if word.isalpha() and tokenizer.encode(word).words)
    word = next(words, "the")
    parts = 2 if pairs else 1
    texts = []
    for length in lengths:
        part = " ".join([word] * max(length // parts, 1))
        texts.append(PAIR_MARK.join([part] * parts))
    return tokenizer.corpus(texts)


@jax.jit(static_argnames="multi_label")
@jax.default_matmul_precision("highest")
def _bias_and_gradient(
    network: TableModel, vector: Array, batch: Batch, multi_label: bool
) -> tuple[tuple[Array, Array], Array]:
    """The cross-entropy of fully masked texts to uniform labels, the largest excess over uniform, and the gradient."""

    def loss(vector: Array) -> tuple[Array, Array]:
        logits = network(batch.ids, batch.lengths, batch.word_numbers() < 0, vector)
        uniform = jnp.full_like(logits, 1 / max(logits.shape[-1], 2))
        if multi_label:
            losses = optax.sigmoid_binary_cross_entropy(logits, uniform).sum(axis=-1)
            probabilities = jax.nn.sigmoid(logits)
        else:
            losses = optax.softmax_cross_entropy(logits, uniform)
            probabilities = jax.nn.softmax(logits)
        return losses.mean(), (probabilities - uniform).max()

    return jax.value_and_grad(loss, has_aux=True)(vector)


def neutral_vector(
    network: TableModel,
    start: Float[Array, " dim"],
    texts: Corpus,
    multi_label: bool = False,
    passes: int = MAX_PASSES,
) -> Float[Array, " dim"]:
    """The vector near `start` at which `texts`, with every word masked, get uniform probabilities. It uses no data.

    For a multi-label network, uniform means one label for each text, and any of them as likely as another.
    """
    batch = texts.batch(np.arange(len(texts)), int(texts.lengths.max()))

    def bias_and_gradient(vector: Array) -> tuple[float, Array, bool]:
        (loss, excess), gradient = _bias_and_gradient(network, vector, batch, multi_label)
        return float(loss), gradient, bool(excess <= TOLERANCE)

    return minimize_near(network, start, bias_and_gradient, passes)


def minimize_near(
    network: TableModel,
    start: Float[Array, " dim"],
    evaluate: Callable[[Array], tuple[float, Array, bool]],
    passes: int,
) -> Float[Array, " dim"]:
    """The word vector near `start` with the lowest loss, after at most `passes` calls of `evaluate`.

    `evaluate` gives a vector's loss, its gradient, and whether it is good enough to stop at.
    """
    size = float(jnp.sqrt(jnp.square(network.table[...]).sum(axis=1).mean())) or 1.0
    tried: list[tuple[float, Array]] = []

    def objective(move: np.ndarray) -> tuple[float, np.ndarray]:
        # L-BFGS begins with a step of length 1, which is scaled here to a tenth of a word vector's norm.
        vector = start + jnp.asarray(0.1 * size * move, start.dtype)
        loss, gradient, suffices = evaluate(vector)
        value = loss + DISTANCE_PENALTY * 0.01 * move @ move
        tried.append((-np.inf if suffices else value, vector))
        if suffices or len(tried) == passes:
            raise StopIteration
        return value, 0.1 * size * np.asarray(gradient, float) + DISTANCE_PENALTY * 0.02 * move

    with contextlib.suppress(StopIteration):
        optimize.minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B")
    return min(tried, key=lambda attempt: attempt[0])[1]
