"""Embedding regulation: train the table alone, so that noise on the faulty dimensions stops changing the output."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from trader_jax.networks.rnn import Architecture, RNNClassifier
from trader_jax.tasks.classification import cross_entropy
from trader_jax.tasks.fitting import fit_classifiers
from trader_jax.training import noise
from trader_jax.training.corpus import Batch, Corpus
from trader_jax.training.loop import Trial
from trader_jax.training.step import Optimizer

# The paper's λ.
STATE_NOISE = 1e-4


def perturbation(
    architecture: Architecture,
    shape: tuple[int, ...],
    faulty: Bool[ArrayLike, " state"],
    key: PRNGKeyArray,
    *,
    epsilon: float,
    state_noise: float = STATE_NOISE,
    shared: bool = False,
) -> tuple[Float[Array, "batch time dim"], Float[Array, "batch recurrent_state"]]:
    """Gaussian noise on the faulty dimensions of a batch of ids of the given shape.

    The inputs get a draw for each token. The state gets one for each text, which is added at every step, as in the
    paper's Algorithm 2. With `shared`, the dimensions of a block take the same draw.
    """
    faulty, (dim, *blocks) = jnp.asarray(faulty), architecture.blocks.values()
    if faulty.shape != (architecture.state_size,):
        raise ValueError(f"`faulty` needs one entry for each of the {architecture.state_size} state dimensions.")
    on_inputs = noise.normal(key, (*shape, 1 if shared else dim), stream=0)
    on_state = noise.normal(key, (shape[0], len(blocks) if shared else sum(blocks)), stream=1)
    if shared:
        on_state = jnp.repeat(on_state, np.array(blocks), axis=1)
    return epsilon * on_inputs * faulty[:dim], state_noise * on_state * faulty[dim:]


def divergence_loss(
    model: RNNClassifier,
    batch: Batch,
    faulty: Bool[ArrayLike, " state"],
    key: PRNGKeyArray,
    *,
    epsilon: float,
    state_noise: float = STATE_NOISE,
    artifact: bool = False,
) -> Float[Array, ""]:
    """The clean run's mean cross-entropy, plus half the summed squared distance to a perturbed run.

    The paper compares predicted probabilities, under independent noise. With `artifact` it is what the authors ran:
    the last hidden states, under noise that a block's dimensions share.
    """
    vectors = model.embed(batch.ids)
    on_inputs, on_state = perturbation(
        model.architecture, batch.ids.shape, faulty, key, epsilon=epsilon, state_noise=state_noise, shared=artifact
    )

    def pooled(scale: Array) -> Array:
        return model.network.run(vectors + scale * on_inputs, batch.lengths, scale * on_state).pooled

    features = jax.vmap(pooled)(jnp.array([0.0, 1.0]))
    logits = model.network.read_out(features)
    clean, perturbed = features if artifact else jax.nn.softmax(logits)
    return cross_entropy(logits[0], batch) + 0.5 * jnp.sum(batch.weights[:, None] * (clean - perturbed) ** 2)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DivergenceLoss:
    """`divergence_loss` as an objective. The dimensions and scales are data, so all candidates share a program."""

    faulty: Bool[np.ndarray, " state"]
    epsilon: float
    state_noise: float = STATE_NOISE
    artifact: bool = dataclasses.field(default=False, metadata={"static": True})

    def __call__(self, model: RNNClassifier, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        return divergence_loss(
            model, batch, self.faulty, key, epsilon=self.epsilon, state_noise=self.state_noise, artifact=self.artifact
        )


def regulate(
    model: RNNClassifier,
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
) -> RNNClassifier:
    """Returns the model with a regulated table. Its other weights, and words outside `corpus`, stay bit for bit."""
    objective = DivergenceLoss(np.asarray(faulty, bool), epsilon, state_noise, artifact)
    trial = Trial(model, objective, Optimizer(network_rate=None, table_rate=learning_rate), corpus, key, steps)
    return fit_classifiers([trial], batch_size=batch_size)[0].params
