"""Matches the class names that a user gives with the names that a model already has."""

from collections.abc import Sequence

from trader_jax.errors import UserError, quoted


def match_labels(model_labels: Sequence[str], given: Sequence[str] | None) -> tuple[tuple[str, ...], list[int]]:
    """Matches the user's class names with a model's outputs.

    Names that equal the model's own, up to order and case, reorder its outputs. Other names rename them in place.
    A list that moves some of the model's names and replaces others could mean either, and is refused.

    Args:
        model_labels: The model's names, in the order of its outputs.
        given: The user's names, or None to keep the model's.

    Returns:
        The names, and for each the number of the model's own output.

    Example:
        >>> match_labels(["neg", "pos"], ["Pos", "Neg"])
        (('Pos', 'Neg'), [1, 0])
        >>> match_labels(["LABEL_0", "LABEL_1"], ["bad", "good"])
        (('bad', 'good'), [0, 1])
    """
    if given is None:
        return tuple(model_labels), list(range(len(model_labels)))
    names = tuple(given)
    if len(names) != len(model_labels):
        raise UserError(
            f"labels has {len(names)} names, but the model has the {len(model_labels)} classes {quoted(model_labels)}."
        )
    # Case counts only where it alone tells two of the model's names apart.
    key = str.casefold if len({name.casefold() for name in model_labels}) == len(model_labels) else str
    outputs = {key(name): number for number, name in enumerate(model_labels)}
    found = [outputs.get(key(name)) for name in names]
    order = [number for number in found if number is not None]
    if len(set(order)) == len(model_labels):
        return names, order
    moved = [name for position, name in enumerate(names) if found[position] not in (None, position)]
    if moved:
        raise UserError(
            f"labels puts {quoted(moved)} in another place than the model does, whose order is "
            f"{quoted(model_labels)}. Give all of the model's names in any order, or new names in the model's order."
        )
    return names, list(range(len(model_labels)))
