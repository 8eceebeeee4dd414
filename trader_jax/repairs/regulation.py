"""Embedding regulation: train the table alone, so that noise on the faulty dimensions stops changing the output.

The table is the embedding table. "Faulty" dimensions are those of the hidden state that the diagnosis links to
misclassifications.
"""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch, Corpus
from trader_jax.errors import UserError
from trader_jax.models.networks.rnn import recurrent_layers
from trader_jax.models.networks.table import TableModel
from trader_jax.runtime import noise
from trader_jax.training.loop import TrainingRun
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.losses import cross_entropy, link_for
from trader_jax.training.trainer import Trainer, class_count

# The standard deviation of the noise on the recurrent states: λ in the TRADER paper (Tao et al., ICSE 2020).
STATE_NOISE = 1e-4

AnyModel = TypeVar("AnyModel", bound=TableModel)


def perturbation(
    blocks: Sequence[int],
    shape: tuple[int, ...],
    faulty: Bool[ArrayLike, " state"],
    key: PRNGKeyArray,
    *,
    epsilon: float,
    state_noise: float = STATE_NOISE,
    shared: bool = False,
) -> tuple[Float[Array, "batch time dim"], Float[Array, "batch recurrent_state"]]:
    """Gaussian noise on the faulty dimensions of a state for a batch of ids of the given `shape`.

    `blocks` are the widths of the state's parts: the word vector first, and then each recurrent state.
    The inputs get a draw for each token. The state gets one for each text, which is added at every step, as in the
    paper's Algorithm 2. With `shared`, the dimensions of a block take the same draw.
    """
    faulty = jnp.asarray(faulty)
    dim, *states = blocks
    if faulty.shape != (sum(blocks),):
        raise ValueError(f"`faulty` needs one entry for each of the {sum(blocks)} state dimensions.")
    on_inputs = noise.normal(key, (*shape, 1 if shared else dim), stream=0)
    on_state = noise.normal(key, (shape[0], len(states) if shared else sum(states)), stream=1)
    if shared:
        on_state = on_state[:, np.repeat(np.arange(len(states)), states)]
    return epsilon * on_inputs * faulty[:dim], state_noise * on_state * faulty[dim:]


def divergence_loss(
    model: TableModel,
    batch: Batch,
    faulty: Bool[ArrayLike, " state"],
    key: PRNGKeyArray,
    *,
    epsilon: float,
    state_noise: float = STATE_NOISE,
    artifact: bool = False,
) -> Float[Array, ""]:
    """Measures how wrong a model is on a batch, and how far noise on its faulty dimensions moves its answers.

    Args:
        model: Any network with an embedding table. Only an `RNNClassifier` takes noise on its states; for any other,
            the entries of `faulty` after the input dimensions are ignored, and may be left out.
        batch: Texts and their labels, from `Corpus.batch`.
        faulty: Which dimensions of the state get noise, as from `faulty_dimensions`. The inputs come first.
        key: The random key for the noise.
        epsilon: The deviation of the noise on the inputs.
        state_noise: The deviation of the noise on the recurrent states.
        artifact: Whether to follow TRADER's published code instead of its paper: the dimensions of a block share
            their noise, and the last hidden states (or else the logits) are compared in place of the probabilities.

    Returns:
        The clean run's mean cross-entropy, plus half the summed squared distance to the perturbed run.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> key = jax.random.key(0)
        >>> model = tj.RNNClassifier(np.eye(4), tj.init_network(tj.Architecture(tj.Cell("rnn"), 4, 3, 2), key))
        >>> batch = tj.Corpus.from_texts([[0, 1], [2, 3]], [0, 1]).batch(np.arange(2), width=2)
        >>> loss = jax.jit(lambda epsilon: tj.divergence_loss(model, batch, np.ones(7, bool), key, epsilon=epsilon))
        >>> bool(loss(1.0) > loss(0.0))
        True
    """
    blocks = noisy_blocks(model)
    faulty = jnp.asarray(faulty)[: blocks[0] if len(blocks) == 1 else None]
    on_inputs, on_state = perturbation(
        blocks, batch.ids.shape, faulty, key, epsilon=epsilon, state_noise=state_noise, shared=artifact
    )
    return _loss_under_noise(model, batch, on_inputs, on_state, artifact)


def noisy_blocks(model: TableModel) -> list[int]:
    """The widths of the state's parts that can take noise: the word vector, and each recurrent state of our RNNs."""
    return [model.table.shape[1]] if recurrent_layers(model) is None else list(model.state_blocks.values())


def _loss_under_noise(
    model: TableModel,
    batch: Batch,
    on_inputs: Float[Array, "*#tokens dim"],
    on_state: Float[Array, "batch recurrent_state"],
    artifact: bool,
) -> Float[Array, ""]:
    vectors = model.embed(batch.ids)
    layers = recurrent_layers(model)
    if layers is None:
        runs = [model.read(inputs, batch.ids, batch.lengths) for inputs in (vectors, vectors + on_inputs)]
        features = logits = jnp.stack(runs)
    else:
        # One batch holds each text twice. Under `vmap`, the recurrence is several times slower on a CPU.
        inputs = _clean_and_noisy(vectors, on_inputs)
        state_noises = _clean_and_noisy(jnp.zeros_like(on_state), on_state)
        pooled = layers.run(inputs, jnp.repeat(batch.lengths, 2), state_noises).pooled
        features = pooled.reshape(len(vectors), 2, -1).swapaxes(0, 1)
        logits = layers.read_out(features)
    clean, perturbed = features if artifact else link_for(batch).soft_targets(logits)
    return cross_entropy(logits[0], batch) + 0.5 * jnp.sum(batch.weights[:, None] * (clean - perturbed) ** 2)


def _clean_and_noisy(values: Array, added: Array) -> Array:
    """Each row without the noise and then with it, so that a text's two copies stay on its device."""
    # A product, since XLA does not vectorise the drawing of noise that is fused into `jnp.stack`.
    is_noisy = jnp.arange(2, dtype=values.dtype).reshape(1, 2, *[1] * (values.ndim - 1))
    both = values[:, None] + is_noisy * jnp.broadcast_to(added, values.shape)[:, None]
    return both.reshape(-1, *values.shape[1:])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DivergenceLoss:
    """`divergence_loss` as an objective. Its arrays are traced, so all settings share one compiled program."""

    faulty: Bool[np.ndarray, " state"]
    epsilon: float
    state_noise: float = STATE_NOISE
    artifact: bool = dataclasses.field(default=False, metadata={"static": True})

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return divergence_loss(
            model, batch, self.faulty, key, epsilon=self.epsilon, state_noise=self.state_noise, artifact=self.artifact
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FixedNoiseLoss:
    """The divergence loss of the paper's Algorithm 2 as it is written: the noise is drawn once, before training."""

    on_inputs: Float[np.ndarray, " dim"]
    on_state: Float[np.ndarray, " recurrent_state"]

    @classmethod
    def drawn(
        cls, blocks: Sequence[int], faulty: Bool[np.ndarray, " state"], epsilon: float, random: np.random.Generator
    ) -> "FixedNoiseLoss":
        """One vector of deviation `epsilon` serves every word, and one of variance λ every recurrent state."""
        on_words, *on_states = np.split(faulty[: sum(blocks)], np.cumsum(blocks)[:-1])
        is_faulty_unit = np.zeros(max(map(len, on_states), default=0), bool)
        for block in on_states:
            is_faulty_unit[: len(block)] |= block
        u = epsilon * random.normal(size=len(on_words)) * on_words
        v = STATE_NOISE**0.5 * random.normal(size=len(is_faulty_unit)) * is_faulty_unit
        on_state = np.concatenate([v[:0], *(v[: len(block)] for block in on_states)])
        return cls(u.astype(np.float32), on_state.astype(np.float32))

    def __call__(self, model: TableModel, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        on_state = jnp.broadcast_to(self.on_state, (len(batch.ids), len(self.on_state)))
        return _loss_under_noise(model, batch, jnp.asarray(self.on_inputs), on_state, artifact=False)


def regulate(
    model: AnyModel,
    corpus: Corpus,
    faulty: Bool[ArrayLike, " state"],
    key: PRNGKeyArray,
    *,
    epsilon: float,
    state_noise: float = STATE_NOISE,
    artifact: bool = False,
    steps: int = 500,
    batch_size: int = 24,
    learning_rate: float = 1e-3,
) -> AnyModel:
    """Trains a model's embedding table, and nothing else, to lower `divergence_loss`.

    Args:
        model: Any network with an embedding table.
        corpus: The training texts and their labels.
        faulty: Which dimensions of the state get noise, as from `faulty_dimensions`.
        key: The random key for the batches and the noise.
        epsilon: The deviation of the noise on the inputs.
        state_noise: The deviation of the noise on the recurrent states.
        artifact: Whether to use the loss that TRADER's authors ran. See `divergence_loss`.
        steps: The number of batches.
        batch_size: Texts in a batch.
        learning_rate: Adam's step size.

    Returns:
        A copy of the model with the new table. Its other weights, and words outside `corpus`, stay bit for bit.

    Example:
        >>> import jax, numpy as np, trader_jax as tj
        >>> key = jax.random.key(0)
        >>> model = tj.RNNClassifier(np.eye(4), tj.init_network(tj.Architecture(tj.Cell("rnn"), 4, 3, 2), key))
        >>> corpus = tj.Corpus.from_texts([[0, 1], [1, 2]], [0, 1])
        >>> regulated = tj.regulate(model, corpus, np.ones(7, bool), key, epsilon=0.1, steps=5)
        >>> (regulated.table[...] != model.table[...]).any(axis=1).tolist()
        [True, True, True, False]
    """
    classes = class_count(model)
    if corpus.labels.max(initial=0) >= classes:
        raise UserError(f"A label is past the model's {classes} classes.")
    objective = DivergenceLoss(np.asarray(faulty, bool), epsilon, state_noise, artifact)
    run = TrainingRun(model, objective, Optimizer(network_rate=None, table_rate=learning_rate), corpus, key, steps)
    return Trainer(batch_size).fit([run])[0].params
