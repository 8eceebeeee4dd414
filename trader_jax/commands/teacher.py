"""The encoders that `--teacher` and `--encoder` name."""

from collections.abc import Sequence

from trader_jax.checks.encoders import NO_ENCODER, OpenedEncoder, open_encoder
from trader_jax.commands.progress import announce
from trader_jax.config.repair import LINEAR_TEACHER
from trader_jax.errors import UserError
from trader_jax.models.text_model import TextModel
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.repairs.teachers.pretrained import TeacherEncoder
from trader_jax.runtime.devices import has_fast_bfloat16
from trader_jax.storage.opening import check_reachable, open_pretrained
from trader_jax.storage.provenance import file_fingerprint


def open_teacher(name: str, seed: int, epochs: float | None = None) -> TeacherEncoder:
    check_reachable(name)

    def with_head(labels: Sequence[str], multi_label: bool = False) -> TextModel:
        return open_pretrained(name, labels, seed, multi_label)

    return TeacherEncoder(name, with_head, has_fast_bfloat16(), epochs)


def open_reference_encoder(encoder: str | None, teacher: str | None) -> OpenedEncoder:
    """The encoder that `--encoder` names, or else `--teacher`, or else the default."""
    name = encoder or (NO_ENCODER if teacher == LINEAR_TEACHER else teacher)
    if name and name.lower() != NO_ENCODER:
        check_reachable(name)
    return open_encoder(name, announce)


def open_encoder_beside_teacher(encoder: str | None, teacher: str | None) -> OpenedEncoder:
    """As `open_reference_encoder`, but a teacher that only transformers can run leaves the reference its n-grams."""
    try:
        return open_reference_encoder(encoder, teacher)
    except UserError:
        if encoder or not teacher:
            raise
        # Any other fault of the teacher is reported when it is fine-tuned.
        return OpenedEncoder()


def encoder_fingerprint(encoder: FrozenEncoder | None) -> str:
    """The same flags give another result when the encoder could not be had, so this is part of the job's identity."""
    # This is the hash of a folder's files, or of a hub name.
    return NO_ENCODER if encoder is None else file_fingerprint(encoder.name)
