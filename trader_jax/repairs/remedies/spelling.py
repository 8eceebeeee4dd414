"""For `unknown_words` and `fragile`: a word takes the vector of one that is spelt like it, and training sees typos."""

import dataclasses

import numpy as np

from trader_jax.checks.causes.fragile import EDITS
from trader_jax.data.tokenizer import WordTokenizer
from trader_jax.errors import counted
from trader_jax.repairs.remedies.base import (
    REMEDIES,
    Proposal,
    RemedyNotApplicable,
    RemedyTarget,
    TrainingInputs,
    editable_tokenizer,
)

# This share of the training texts is added again, edited.
EDITED_SHARE = 0.5


@REMEDIES.register("unknown_words")
def guess_unknown_words(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    """Reads an unknown word as the known word with the nearest spelling."""
    if not (tokenizer := editable_tokenizer(target.checked.model, inputs)):
        raise RemedyNotApplicable("This model keeps its own tokenizer. Mend the spelling before it reads a text.")
    return Proposal(
        "An unknown word is read as the known word that is spelt most like it.",
        dataclasses.replace(inputs, tokenizer=dataclasses.replace(tokenizer, guesses=True)),
        "The same words get random vectors.",
        _with_random_vectors(inputs, tokenizer, target),
    )


@REMEDIES.register("fragile")
def train_on_edits(inputs: TrainingInputs, target: RemedyTarget) -> Proposal:
    """Adds copies of training texts with the edit that the model fails on, such as typos or upper case."""
    name = target.cause.items[0]
    random = target.checked.random()
    description, edit = EDITS[name]
    rows = random.permutation(len(inputs.texts))[: round(EDITED_SHARE * len(inputs.texts))]
    augmented = inputs.repeating(rows, [edit(inputs.texts[row], random) for row in rows.tolist()])
    action = f"{counted(len(rows), 'training text is', 'training texts are')} added again, with {description}."
    if name == "typo" and (tokenizer := editable_tokenizer(target.checked.model, inputs)):
        augmented = dataclasses.replace(augmented, tokenizer=dataclasses.replace(tokenizer, guesses=True))
        action += " A misspelt word is read as the nearest known one."
    provoking = target.edited_validation([edit(text, random) for text in target.checked.held_out.data.texts])
    return Proposal(action, augmented, "The same texts are added again, unchanged.", inputs.repeating(rows), provoking)


def _with_random_vectors(inputs: TrainingInputs, tokenizer: WordTokenizer, target: RemedyTarget) -> TrainingInputs:
    """The control: each word that would be guessed joins the vocabulary with a random word's vector."""
    assert inputs.table is not None
    words = dict.fromkeys([*target.train.word_index.words, *target.checked.held_out.word_index.words])
    new = [word for word in words if word not in tokenizer.index and tokenizer.guess(word) is not None]
    vectors = inputs.table[target.checked.random().integers(len(inputs.table), size=len(new))]
    longer = dataclasses.replace(tokenizer, vocabulary=(*tokenizer.vocabulary, *new))
    return dataclasses.replace(inputs, tokenizer=longer, table=np.concatenate([inputs.table, vectors]))
