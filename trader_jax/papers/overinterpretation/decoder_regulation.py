"""TRADER's embedding regulation for CODE-NN, which has one embedding table for code and one for summaries.

Regulation trains the embeddings alone, so that noise on the state dimensions that are linked to errors (the "faulty"
ones) stops changing the output. CODE-NN is an LSTM that summarizes code.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from trader_jax.data.corpus import Batch
from trader_jax.papers.overinterpretation.generation import decoder_inputs
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN
from trader_jax.repairs.regulation import STATE_NOISE
from trader_jax.runtime import noise
from trader_jax.training.tasks.masked import weighted_mean


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DecoderDivergence:
    """The clean run's cross-entropy, plus half the squared distance to a perturbed run's predictions, for each word.

    Faulty dimensions of `x` are perturbed in the summary's vectors, and those of `context` in the code's.
    """

    faulty: Bool[np.ndarray, " state"]
    epsilon: float

    def __call__(self, model: CodeNN, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        summary, code = model.slots(model.embed(batch.ids), batch.ids, batch.lengths)
        inputs = model.embed(decoder_inputs(summary.ids))
        dim = model.architecture.dim
        in_summary, in_code, in_state = jnp.split(jnp.asarray(self.faulty), [dim, 2 * dim])

        def logits(scale: Array) -> Array:
            """A scale of 0 gives the clean run, and 1 the perturbed run."""
            summary_noise = scale * self.epsilon * in_summary[None, None] * noise.normal(key, inputs.shape, 0)
            code_noise = scale * self.epsilon * in_code[None, None] * noise.normal(key, code.vectors.shape, 1)
            state_noise = scale * STATE_NOISE * in_state[None] * noise.normal(key, (len(inputs), 2 * dim), 2)
            noisy_code = code._replace(vectors=code.vectors + code_noise)
            run, context = model.attend(noisy_code, inputs + summary_noise, summary.lengths, state_noise)
            return model.head(model.features(run.outputs, context))

        both_logits = jax.vmap(logits)(jnp.array([0.0, 1.0]))
        clean, perturbed = jax.nn.softmax(both_logits)
        losses = optax.softmax_cross_entropy_with_integer_labels(both_logits[0], summary.ids)
        return weighted_mean(losses + 0.5 * ((clean - perturbed) ** 2).sum(axis=-1), summary.real)
