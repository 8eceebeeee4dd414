"""A frozen pre-trained transformer that gives each text its mean token state at several layers."""

import hashlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trader_jax.data.tokenizer import Tokenizer
from trader_jax.models.building import with_max_length
from trader_jax.models.convert.transformer import load_transformer
from trader_jax.models.inference import map_model
from trader_jax.models.networks.table import Ids, Lengths, keep_all
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.networks.transformer_blocks import Block
from trader_jax.models.text_model import TextModel
from trader_jax.reference.encoding_cache import EncodingCache, Encodings, RecentEncodings, Vectors
from trader_jax.runtime.progress import Progress, silent

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The layers at a third, two thirds and all of the depth. Early ones know word order and style, the last the topic.
LAYERS = 3
MAX_TOKENS = 128
_TEXTS_PER_STEP = 2048
# Its vector is kept among the others, and shows which network gave them.
_PROBE = "Which encoder is this?"


class FrozenEncoder:
    """Encodes texts, each only once. Nothing is downloaded or loaded until a text needs it.

    Args:
        name: A hub name or a folder, of a family that runs natively.
        max_tokens: Longer texts are cut to this.
        cache: Keeps this network's vectors for later jobs.
        network: The network of that name, if it is open already.
        remembers: Whether vectors are kept. A model that serves texts without end must not keep them.

    Example:
        >>> FrozenEncoder().encode(["Where is my card?"]).shape  # doctest: +SKIP
        (1, 3, 384)
    """

    def __init__(
        self,
        name: str = DEFAULT_ENCODER,
        *,
        max_tokens: int = MAX_TOKENS,
        cache: EncodingCache | RecentEncodings | None = None,
        network: TextModel | None = None,
        remembers: bool = True,
    ):
        self.name = name
        self.max_tokens = max_tokens
        self._model = network
        self._remembers = remembers
        self._vectors: Vectors = {}
        self._cache = cache

    def load(self) -> TextModel:
        """Opens the network, and downloads it if need be. Raises `UserError` if it cannot be had or run."""
        if self._model is None:
            # The loader wants labels for a head, which is never run.
            self._model = with_max_length(load_transformer(self.name, labels=("0", "1")), self.max_tokens)
        return self._model

    @property
    def tokenizer(self) -> Tokenizer:
        return self.load().tokenizer

    def for_serving(self) -> "FrozenEncoder":
        """The same network, in an encoder that keeps no vectors."""
        return FrozenEncoder(self.name, max_tokens=self.max_tokens, network=self.load(), remembers=False)

    def encode(self, texts: Sequence[str], progress: Progress = silent) -> Float[np.ndarray, "texts layers dim"]:
        """The vectors of at least one text, in float16."""
        known = self._vectors if self._remembers else {}
        keys = [_digest(text) for text in texts]
        if self._cache and (unknown := set(keys) - known.keys()):
            known.update(self._cache.find(unknown))
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in known}
        if missing:
            model = self.load()
            advance = progress("Encoding texts", len(missing))
            # Texts of similar length share a step, which saves padding.
            order = sorted(missing, key=lambda key: len(missing[key]))
            for start in range(0, len(order), _TEXTS_PER_STEP):
                step = order[start : start + _TEXTS_PER_STEP]
                corpus = model.tokenizer.corpus(missing[key] for key in step)
                vectors = map_model(
                    lambda network, batch, _: _layer_means(network, batch.ids, batch.lengths), model.classifier, corpus
                )
                new = dict(zip(step, vectors.astype(np.float16), strict=True))
                known.update(new)
                if self._cache:
                    self._cache.add(new)
                advance(len(step))
        return np.stack([known[key] for key in keys])

    def remembered(self) -> Encodings | None:
        """All vectors so far, for a later job to `reuse`. None if there are none."""
        if not self._vectors:
            return None
        self.encode([_PROBE])
        return Encodings.of(self._vectors)

    def reuse(self, encodings: Encodings) -> bool:
        """Takes over the vectors of an earlier job, if this network gives the same. Says whether it did."""
        vectors = encodings.by_key()
        own = self.encode([_PROBE])[0]
        theirs = vectors.get(_digest(_PROBE))
        if theirs is None or theirs.shape != own.shape or not np.allclose(theirs, own, atol=1e-3):
            return False
        self._vectors.update(vectors)
        return True


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


@jax.jit
@jax.default_matmul_precision("highest")
def _layer_means(network: Transformer, ids: Ids, lengths: Lengths) -> Float[Array, "batch layers dim"]:
    """Each mean is scaled to length one."""
    states, layout = network.embed_positions(network.embed(ids), ids, lengths, keep_all)

    def apply(states: Array, block: Block) -> tuple[Array, Array]:
        states = block(states, layout, keep_all, 0)
        return states, layout.sums(states)

    _, sums = jax.lax.scan(apply, states, network.blocks)
    chosen = np.ceil(np.arange(1, LAYERS + 1) * len(sums) / LAYERS).astype(int) - 1
    sums = sums[chosen].swapaxes(0, 1)
    return sums / jnp.maximum(jnp.linalg.norm(sums, axis=-1, keepdims=True), 1e-12)
