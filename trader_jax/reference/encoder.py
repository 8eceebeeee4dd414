"""A frozen pre-trained transformer that gives each text its mean token state at several layers."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trader_jax.models.building import with_max_length
from trader_jax.models.convert.transformer import load_transformer
from trader_jax.models.inference import map_model
from trader_jax.models.networks.table import Ids, Lengths, keep_all, real_tokens
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.networks.transformer_blocks import Block
from trader_jax.models.text_model import TextModel
from trader_jax.runtime.files import replacing
from trader_jax.runtime.progress import Progress, silent

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The layers at a third, two thirds and all of the depth. Early ones know word order and style, the last the topic.
LAYERS = 3
_TEXTS_PER_STEP = 2048


class FrozenEncoder:
    """Encodes texts, each only once. Nothing is downloaded or loaded until a text needs it.

    Args:
        name: A hub name or a folder, of a family that runs natively.
        max_tokens: Longer texts are cut to this.
        cache_dir: A folder that keeps the vectors for later runs. They are found by `name`, so empty it when the
            weights behind that name change.

    Example:
        >>> FrozenEncoder().encode(["Where is my card?"]).shape  # doctest: +SKIP
        (1, 3, 384)
    """

    def __init__(self, name: str = DEFAULT_ENCODER, *, max_tokens: int = 128, cache_dir: str | Path | None = None):
        self.name = name
        self.max_tokens = max_tokens
        self._model: TextModel | None = None
        self._vectors: dict[bytes, Float[np.ndarray, "layers dim"]] = {}
        self._folder = None if cache_dir is None else Path(cache_dir) / _digest(f"{name} {max_tokens}").hex()
        self._files_read: set[Path] = set()

    def load(self) -> TextModel:
        """Opens the network, and downloads it if need be. Raises `UserError` if it cannot be had or run."""
        if self._model is None:
            # The loader wants labels for a head, which is never run.
            self._model = with_max_length(load_transformer(self.name, labels=("0", "1")), self.max_tokens)
        return self._model

    def encode(self, texts: Sequence[str], progress: Progress = silent) -> Float[np.ndarray, "texts layers dim"]:
        """The vectors of at least one text, in float16."""
        keys = [_digest(text) for text in texts]
        self._read_cache(set(keys) - self._vectors.keys())
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._vectors}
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
                self._store(step, vectors.astype(np.float16))
                advance(len(step))
        return np.stack([self._vectors[key] for key in keys])

    def _store(self, keys: list[bytes], vectors: Float[np.ndarray, "texts layers dim"]) -> None:
        self._vectors.update(zip(keys, vectors, strict=True))
        if self._folder is None:
            return
        # Each step gets a file of its own, so several processes can share the folder.
        joined = b"".join(keys)
        file = self._folder / f"{hashlib.sha256(joined).hexdigest()[:32]}.npz"
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(file) as temporary, temporary.open("wb") as stream:
            np.savez(stream, keys=np.frombuffer(joined, np.uint8).reshape(len(keys), -1), vectors=vectors)
        self._files_read.add(file)

    def _read_cache(self, wanted: set[bytes]) -> None:
        if self._folder is None or not wanted:
            return
        for file in sorted(set(self._folder.glob("[0-9a-f]*.npz")) - self._files_read):
            with np.load(file) as saved:
                keys = [key.tobytes() for key in saved["keys"]]
                if not wanted.isdisjoint(keys):
                    self._vectors.update(zip(keys, saved["vectors"], strict=True))
                    self._files_read.add(file)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


@jax.jit
@jax.default_matmul_precision("highest")
def _layer_means(network: Transformer, ids: Ids, lengths: Lengths) -> Float[Array, "batch layers dim"]:
    """Each mean is scaled to length one."""
    states, layout = network.embed_positions(network.embed(ids), ids, lengths, keep_all)
    real = real_tokens(lengths, ids.shape[1])[..., None]

    def apply(states: Array, block: Block) -> tuple[Array, Array]:
        states = block(states, layout, keep_all, 0)
        return states, jnp.where(real, layout.pad(states), 0).sum(axis=1)

    _, sums = jax.lax.scan(apply, states, network.blocks)
    chosen = np.ceil(np.arange(1, LAYERS + 1) * len(sums) / LAYERS).astype(int) - 1
    sums = sums[chosen].swapaxes(0, 1)
    return sums / jnp.maximum(jnp.linalg.norm(sums, axis=-1, keepdims=True), 1e-12)
