"""The shape of a recurrent classifier, and the parts of its state."""

import dataclasses

from trader_jax.models.networks.cells import Cell


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The shape of a recurrent classifier.

    Args:
        cell: The kind of cell.
        dim: The width of a word vector.
        hidden: The width of the state: one for all layers, or one for each.
        outputs: The number of classes. One output `z` counts as the two logits `[0, z]`.
        layers: The number of stacked layers.
        bidirectional: Whether each layer also reads from right to left.
        pooling: What the head reads: `last` (each direction's final state), or the `mean` or `max` over tokens.
        padded_to: Max pooling also sees a zero for a text shorter than this, as Keras does at its masked steps.
        unmasked_padding: Where all that follows the first layer reads padding, up to `padded_to`: zeros on the `left`
            or `right`, or on the right the first layer's `last` output again.

    Example:
        >>> import trader_jax as tj
        >>> tj.Architecture(tj.Cell("lstm"), dim=50, hidden=64, outputs=2).blocks
        {'x': 50, 'c': 64, 'h': 64}
    """

    cell: Cell
    dim: int
    hidden: int | tuple[int, ...]
    outputs: int
    layers: int = 1
    bidirectional: bool = False
    pooling: str = "last"
    padded_to: int = 0
    unmasked_padding: str = ""

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.hidden,) * self.layers if isinstance(self.hidden, int) else self.hidden

    @property
    def blocks(self) -> dict[str, int]:
        """The named parts of a traced state, in order, with their widths."""
        blocks = {"x": self.dim}
        for layer, width in enumerate(self.widths):
            for direction in ("", "_reverse")[: self.directions]:
                suffix = (str(layer + 1) if self.layers > 1 else "") + direction
                blocks |= {name + suffix: width for name in self.cell.state_names}
        return blocks

    @property
    def state_size(self) -> int:
        return sum(self.blocks.values())
