"""The encoder that `--teacher` names."""

from collections.abc import Sequence

from trader_jax.checks.encoders import open_encoder
from trader_jax.errors import UserError
from trader_jax.models.text_model import TextModel
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.repairs.teachers.pretrained import TeacherEncoder
from trader_jax.runtime.devices import has_fast_bfloat16
from trader_jax.storage.opening import check_reachable, open_pretrained


def open_teacher(name: str, seed: int, epochs: float | None = None) -> TeacherEncoder:
    """Nothing is downloaded until the encoder is used, so a finished job opens without it."""
    check_reachable(name)

    def with_head(labels: Sequence[str], multi_label: bool = False) -> TextModel:
        return open_pretrained(name, labels, seed, multi_label)

    def open_frozen() -> FrozenEncoder | None:
        try:
            return open_encoder(name).encoder
        except UserError:  # Only transformers can run it. Any other fault is reported when it is fine-tuned.
            return None

    return TeacherEncoder(name, with_head, open_frozen, has_fast_bfloat16(), epochs)
