"""Counts the replies that are no label, which a prompted model may give for a whole text or an edited one."""

import dataclasses
from collections.abc import Sequence

from trader_jax.checks.causes.invalid_reply import InvalidReplies
from trader_jax.errors import UserError
from trader_jax.models.model import Ability, Model


@dataclasses.dataclass(frozen=True)
class ReplyCounts:
    """Of the `whole` texts and of the `edited` ones that a model was asked about, those whose reply is no label."""

    whole: int
    invalid_whole: InvalidReplies | None
    edited: int
    invalid_edited: InvalidReplies | None

    @classmethod
    def of(cls, whole: Sequence[str | None], edited: Sequence[str | None]) -> "ReplyCounts":
        """Each argument has an entry for each text: its reply if that is no label, and else None."""
        return cls(len(whole), InvalidReplies.of(whole), len(edited), InvalidReplies.of(edited))

    def in_words(self, edit: str) -> list[str]:
        """A sentence for each of the two kinds of text that got such a reply. `edit` describes the second kind."""
        kinds = ((self.whole, self.invalid_whole, "whole"), (self.edited, self.invalid_edited, edit))
        return [
            f"For {invalid.texts:,} of {asked:,} {kind} {'text' if asked == 1 else 'texts'} the reply is no label: "
            f"{invalid.in_words()}."
            for asked, invalid, kind in kinds
            if invalid
        ]


def require_new_texts(model: Model | None, command: str) -> None:
    """Refuses logged answers."""
    if model and not model.can(Ability.NEW_TEXTS):
        raise UserError(
            f"{command} asks the model about texts with words deleted, and a log has no answers for those. Give the "
            "model itself, or a function that calls it. check and repair take logged answers."
        )
