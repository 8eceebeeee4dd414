"""Whether `check` runs the analysis of hidden states (`trader_jax.diagnosis`) on a model."""

from trader_jax.models.model import Ability, Model

# The analysis needs memory in proportion to the square of the number of classes.
MAX_DIAGNOSED_CLASSES = 500


def cannot_diagnose(model: Model) -> str | None:
    """The reason why the analysis is left out, or None if it can run."""
    if len(model.labels) > MAX_DIAGNOSED_CLASSES:
        return f"With over {MAX_DIAGNOSED_CLASSES} classes it needs much memory. The command diagnose runs it."
    return model.lacks(Ability.STATES)
