"""The encoder that `--teacher` names."""

from collections.abc import Sequence

import numpy as np

from trader_jax.models.convert.hub import NotNative
from trader_jax.models.convert.transformer import load_encoder
from trader_jax.models.text_model import TextModel
from trader_jax.repairs.teachers.pretrained import TeacherEncoder
from trader_jax.runtime.devices import has_fast_bfloat16
from trader_jax.storage.opening import check_reachable, open_pretrained


def open_teacher(name: str, seed: int, epochs: float | None = None) -> TeacherEncoder:
    """Nothing is downloaded until the encoder is used, so a finished job opens without it."""
    check_reachable(name)

    def with_head(labels: Sequence[str], multi_label: bool = False) -> TextModel:
        return open_pretrained(name, labels, seed, multi_label)

    def sentence_vectors(texts: Sequence[str]) -> np.ndarray | None:
        try:
            return load_encoder(name, half=has_fast_bfloat16())(texts)
        except NotNative:
            return None

    return TeacherEncoder(name, with_head, sentence_vectors, has_fast_bfloat16(), epochs)
