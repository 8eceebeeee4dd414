"""What kind of model the user has, so that a cause's advice names only what they can do."""

from typing import Literal

from trader_jax.models.model import Ability, Model

ModelKind = Literal["ours", "network", "estimator", "function"]


def model_kind(model: Model) -> ModelKind:
    """Says how the user would change this model.

    Returns:
        `ours` if it was trained here from scratch, so that advice may name our flags. `network` for a wrapped, imported
        or pre-trained network. `estimator` for scikit-learn, and `function` for anything else, logged answers included.

    Example:
        >>> import trader_jax as tj
        >>> model_kind(tj.wrap(lambda texts: [0.9] * len(texts), ["neg", "pos"]))
        'function'
    """
    if model.lacks(Ability.NEW_TEXTS):
        return "function"
    if black_box := model.black_box:
        return "estimator" if hasattr(black_box.source, "classes_") else "function"
    return "network" if model.origin else "ours"
