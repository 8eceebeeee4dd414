"""What an imported model does with the padding that it was trained and run with."""

from typing import Any, NamedTuple

from trader_jax.errors import UserError
from trader_jax.models.networks.rnn import Architecture


class Padding(NamedTuple):
    """How to pad, so that the predictions equal those of the original framework.

    Attributes:
        side: Where the tokenizer adds id 0, for a model that reads it as a word.
        padded_to: The padded length, for a model that masks the padding in its first layer and sees it later.
        unmasked: `Architecture.unmasked_padding`.
    """

    side: str | None = None
    padded_to: int = 0
    unmasked: str = ""


def settle_padding(
    shape: Architecture, origin: dict[str, Any], side: str | None, length: int | None, *, verified: bool
) -> Padding:
    """Asks for `--padding` wherever a Keras file shows that it matters, unless `--verify` is going to settle it."""
    masked = origin.get("mask_zero", False)
    # That release drops the mask after a recurrent layer.
    loses_mask = (
        masked and origin["metadata"].get("keras_version") == "3.16.0" and (shape.layers > 1 or shape.pooling == "mean")
    )
    cause = None
    if origin["framework"] == "keras" and not masked:
        cause = "The Embedding has mask_zero=False"
    elif masked and shape.pooling == "max":
        cause = "Keras's max pooling ignores mask_zero"
    elif loses_mask and origin["input_length"]:
        cause = "Keras 3.16.0 drops the mask after a recurrent layer"
    if cause and side is None and not verified:
        raise UserError(
            f"{cause}, so the model reads the padding of its texts. Say where that stands: --padding=left, right or "
            f"none{'' if length else ', with --max_length'}."
        )
    if side in (None, "none"):
        return Padding()
    # After a text, a masked step repeats the last output, which leaves the maximum as it is.
    pools_zeros = masked and shape.pooling == "max" and (side == "left" or origin["zero_when_masked"])
    if masked and not (pools_zeros or loses_mask):
        return Padding()
    if not length:
        raise UserError("--padding needs --max_length, the length that texts were padded to.")
    if not masked:
        return Padding(side)
    if not loses_mask:
        return Padding(None, length)
    repeats = side == "right" and not origin["first_zero_when_masked"]
    return Padding(None, length, "last" if repeats else str(side))
