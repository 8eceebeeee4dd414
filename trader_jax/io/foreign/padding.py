"""What an imported model does with the padding that it was trained and run with."""

from typing import Any, NamedTuple

from trader_jax.errors import UserError
from trader_jax.networks.rnn import Architecture


class Padding(NamedTuple):
    """How to give the home framework's answer.

    Attributes:
        side: Where the tokenizer adds id 0, for a model that reads it as a word.
        pooled_to: The padded length, for a model whose max pooling sees a zero at each masked step.
    """

    side: str | None = None
    pooled_to: int = 0
    notes: tuple[str, ...] = ()


def settle_padding(
    shape: Architecture, origin: dict[str, Any], side: str | None, length: int | None, *, verified: bool
) -> Padding:
    """Asks for `--padding` wherever a Keras file shows that it matters, unless `--verify` is going to settle it."""
    masked = origin.get("mask_zero", False)
    if origin["framework"] == "keras" and side is None and not verified and (not masked or shape.pooling == "max"):
        cause = "Keras's max pooling ignores mask_zero" if masked else "The Embedding has mask_zero=False"
        raise UserError(
            f"{cause}, so the model reads the padding of its texts. Say where that stands: --padding=left, right or "
            f"none{'' if length else ', with --max_length'}."
        )
    side = None if side == "none" else side
    # After a text, a masked step repeats the last output, which leaves the maximum as it is.
    pools_zeros = masked and side and shape.pooling == "max" and (side == "left" or origin["zero_when_masked"])
    if side and not length and (pools_zeros or not masked):
        raise UserError("--padding needs --max_length, the length that texts were padded to.")
    if not masked:
        return Padding(side)
    notes: tuple[str, ...] = ()
    if origin["metadata"].get("keras_version") == "3.16.0" and (shape.layers > 1 or shape.pooling == "mean"):
        notes = (
            "Keras 3.16.0 drops the mask after a recurrent layer, so this model's answers there depend on the padding. "
            "The import equals it on unpadded texts, whatever --padding says. tj.wrap runs it in Keras as it is.",
        )
    return Padding(None, length if pools_zeros and length else 0, notes)
