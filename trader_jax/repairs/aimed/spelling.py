"""For `unknown_words` and `fragile`: a word takes the vector of one that is spelt like it, and training sees typos."""

import dataclasses

import numpy as np

from trader_jax.checks.fragile import EDITS
from trader_jax.data.tokenizer import WordTokenizer
from trader_jax.repairs.aimed.base import CannotTreat, Case, Setup, Treatment, own_tokenizer

# This share of the training texts is added again, edited.
EDITED_SHARE = 0.5


def guess_unknown_words(setup: Setup, case: Case) -> Treatment:
    if not (tokenizer := own_tokenizer(case.evidence.model, setup)):
        raise CannotTreat("This model keeps its own tokenizer. Mend the spelling before it reads a text.")
    return Treatment(
        "An unknown word is read as the known word that is spelt most like it.",
        dataclasses.replace(setup, tokenizer=dataclasses.replace(tokenizer, guesses=True)),
        "The same words get random vectors.",
        _with_random_vectors(setup, tokenizer, case),
    )


def train_on_edits(setup: Setup, case: Case) -> Treatment:
    name, random = case.cause.items[0], case.evidence.random()
    description, edit = EDITS[name]
    rows = random.permutation(len(setup.texts))[: round(EDITED_SHARE * len(setup.texts))]
    treated = setup.repeating(rows, [edit(setup.texts[row], random) for row in rows.tolist()])
    action = f"{len(rows):,} training texts are added again, with {description}."
    if name == "typo" and (tokenizer := own_tokenizer(case.evidence.model, setup)):
        treated = dataclasses.replace(treated, tokenizer=dataclasses.replace(tokenizer, guesses=True))
        action += " A misspelt word is read as the nearest known one."
    provoked = [edit(text, random) for text in case.evidence.held_out.data.texts]
    return Treatment(action, treated, "The same texts are added again, unchanged.", setup.repeating(rows), provoked)


def _with_random_vectors(setup: Setup, tokenizer: WordTokenizer, case: Case) -> Setup:
    words = dict.fromkeys([*case.train.wording.words, *case.evidence.held_out.wording.words])
    new = [word for word in words if word not in tokenizer.index and tokenizer.guess(word) is not None]
    vectors = setup.table[case.evidence.random().integers(len(setup.table), size=len(new))]
    longer = dataclasses.replace(tokenizer, vocabulary=(*tokenizer.vocabulary, *new))
    return dataclasses.replace(setup, tokenizer=longer, table=np.concatenate([setup.table, vectors]))
