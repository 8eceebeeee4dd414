"""Words whose vectors send texts astray: the model reads them against the labels of their own texts."""

from typing import cast

import jax
import numpy as np
from jaxtyping import Float, Int

from trader_jax.checks.base import (
    FALSE_ALARMS,
    MOST_EXAMPLES,
    Cause,
    Check,
    Evidence,
    Findings,
    Scored,
    cannot_diagnose,
)
from trader_jax.checks.chance import above_zero, excess
from trader_jax.checks.editing import MOST_EDITED, at_most, without
from trader_jax.checks.wording import WordIndex
from trader_jax.data.stop_words import is_filler
from trader_jax.diagnosis.analysis import diagnose
from trader_jax.errors import quoted
from trader_jax.models.model import Ability
from trader_jax.models.text_model import TextModel
from trader_jax.stats.neighbours import neighbours

FROM_ERRORS, FROM_TRACES, TRACED_TEXTS = 80, 10, 500
FEWEST_TEXTS, TEXTS_TRIED = 3, 30
# A candidate stays if taking it out helps the rows that suggested it by this much, and at this level.
LEAST_GAIN, CANDIDATE_LEVEL = 0.015, 0.05
CONTROLS, NEIGHBOURS = 3, 4
CLASSES_AT_ONCE = 100


def find(evidence: Evidence) -> Findings:
    """Picks words on the training rows, or on half of the held-out ones, and tries them as one set on the rest."""
    held_out, random = evidence.held_out, evidence.random()
    if evidence.train:
        suggesting = evidence.train
        confirming = np.arange(len(held_out))
    else:
        halves = held_out.resampler.folds(held_out.classes, 2, evidence.seed)
        suggesting = held_out.take(np.flatnonzero(halves == 0))
        confirming = np.flatnonzero(halves == 1)
    gains = _gains_without(_candidates(suggesting, evidence), suggesting, random)
    words = [word for word, own in gains.items() if own.mean() >= LEAST_GAIN and above_zero(own) < CANDIDATE_LEVEL]
    words.sort(key=lambda word: -gains[word].mean() * suggesting.wording.frequency(word))
    if not words:
        return Findings()

    holders, rows, after = _taken_out(words, held_out, random)
    gain = _chance_of_label(after) - _chance_of_label(held_out)[rows]
    fresh = np.isin(rows, confirming)
    if above_zero(gain[fresh], held_out.resampler.take(rows[fresh])) > FALSE_ALARMS:
        return Findings()
    mended, spoiled = held_out.wrong[rows] & ~after.wrong, ~held_out.wrong[rows] & after.wrong
    stand_ins = zip(*(suggesting.wording.as_common_as(word, CONTROLS, random) for word in words), strict=True)
    controls = [_taken_out([word for word in own if word not in words], held_out, random) for own in stand_ins]
    by_chance = float(np.mean([_net_gain(held_out, *control) for control in controls]))
    errors = _net_gain(held_out, holders, rows, after) - max(by_chance, 0)
    if errors < 1:
        return Findings()
    # Taking a word out does not restore its meaning, so the texts without these words are a second control.
    holding = held_out.wording.holding_any(words)
    errors = max(errors, excess(held_out.wrong, holding, held_out.strata).cautious_extra)
    overall = (
        f"Taking these words out of {len(rows):,} held-out texts mends {mended.sum()} and spoils {spoiled.sum()}. "
        f"Taking out random words as common changes the number of right answers by {by_chance:+.0f}."
    )
    cause = Cause(
        "bad_vectors",
        f"The vectors of {quoted(words, 5)} send texts astray: the model does better without these words.",
        float(errors),
        tuple(words),
        "Run repair, which trains the vectors on your labels, or train with other --vectors.",
        (overall, *(_misleading(word, suggesting) for word in words[:10])),
        tuple(
            held_out.example(row, f"Right without {quoted(w for w in words if held_out.wording.holding((w,))[row])}")
            for row in rows[mended][np.argsort(-gain[mended])[:MOST_EXAMPLES]]
        ),
        tuple(np.flatnonzero(holding & held_out.wrong).tolist()),
    )
    return Findings((cause,))


def _candidates(rows: Scored, evidence: Evidence) -> list[str]:
    """Words whose texts get a class more than their labels warrant, and words at which traces diverge."""
    if not rows.wrong.any():
        return []
    model, wording = cast(TextModel, evidence.model), rows.wording
    surprise = np.zeros(len(wording.words))
    for first in range(0, len(model.labels), CLASSES_AT_ONCE):
        classes = slice(first, first + CLASSES_AT_ONCE)
        residuals = rows.probabilities[:, classes] - rows.has_label[:, classes]
        residuals -= residuals.mean(axis=0)
        by_class = wording.presence.T @ residuals / np.sqrt(wording.presence.T @ residuals**2 + 1)
        surprise = np.maximum(surprise, by_class.max(axis=1))
    ranked = [wording.words[number] for number in np.argsort(-surprise, kind="stable") if surprise[number] > 1]
    candidates = _usable(ranked, wording, model)[:FROM_ERRORS]
    if not cannot_diagnose(model):
        traced = rows.take(at_most(np.arange(len(rows)), TRACED_TEXTS, evidence.random()))
        corpus = model.tokenizer.corpus(traced.data.texts, traced.classes)
        diagnosis = diagnose(model.classifier, corpus, jax.random.key(evidence.seed), resamples=0)
        diverged, steps = diagnosis.diverged_words, diagnosis.buggy_words
        tokens = sorted(diverged, key=lambda token: -diverged[token] / (steps[token] + 2))
        candidates += _usable([model.tokenizer.vocabulary[token] for token in tokens], wording, model)[:FROM_TRACES]
    return list(dict.fromkeys(candidates))


def _usable(words: list[str], wording: WordIndex, model: TextModel) -> list[str]:
    """Words that are common enough to judge, and have a vector of their own."""
    return [
        word
        for word in words
        if wording.frequency(word) >= FEWEST_TEXTS
        and not is_filler(word)
        and any(token != model.tokenizer.unknown for token in model.tokenizer.word_ids(word))
    ]


def _chance_of_label(rows: Scored) -> Float[np.ndarray, " rows"]:
    return rows.probabilities[rows.has_label]


def _gains_without(words: list[str], rows: Scored, random: np.random.Generator) -> dict[str, np.ndarray]:
    """For each word, how much likelier the labels of some of its texts become without it."""
    holders = [at_most(np.flatnonzero(rows.wording.holding((word,))), TEXTS_TRIED, random) for word in words]
    texts = [without(rows.data.texts[row], {(word,)}) for word, own in zip(words, holders, strict=True) for row in own]
    tried = np.concatenate([np.zeros(0, int), *holders])
    gains = _chance_of_label(rows.rescored(tried, texts)) - _chance_of_label(rows)[tried]
    return dict(zip(words, np.split(gains, np.cumsum([len(own) for own in holders], dtype=int)), strict=False))


def _taken_out(
    words: list[str], held_out: Scored, random: np.random.Generator
) -> tuple[int, Int[np.ndarray, " rows"], Scored]:
    """How many texts hold any of the words, a sample of them, and the answers for that sample without the words."""
    holders, phrases = np.flatnonzero(held_out.wording.holding_any(words)), {(word,) for word in words}
    rows = at_most(holders, MOST_EDITED, random)
    return len(holders), rows, held_out.rescored(rows, [without(held_out.data.texts[row], phrases) for row in rows])


def _net_gain(held_out: Scored, holders: int, rows: Int[np.ndarray, " rows"], after: Scored) -> float:
    return (int(held_out.wrong[rows].sum()) - int(after.wrong.sum())) * holders / max(len(rows), 1)


def _misleading(word: str, rows: Scored) -> str:
    """Where a word sends its texts, and the nearest words of the data in the table."""
    model, wording = cast(TextModel, rows.model), rows.wording
    holders = wording.holding((word,))
    label = int((rows.probabilities[holders] - rows.has_label[holders]).sum(axis=0).argmax())
    sentence = (
        f"{word!r}: {rows.gets_label[holders, label].mean():.0%} of its {holders.sum():,} texts are answered "
        f"{model.labels[label]!r}, and {rows.has_label[holders, label].mean():.0%} have that label."
    )
    tokens, whole = model.tokenizer.word_ids(word), model.tokenizer.whole_words()
    among = [token for token, other in whole.items() if wording.frequency(other) >= FEWEST_TEXTS]
    if len(tokens) != 1 or not among:
        return sentence
    (nearest,) = neighbours(np.asarray(model.classifier.table[...]), tokens, np.array(among), NEIGHBOURS)
    return f"{sentence} Its vector lies beside {quoted(whole[token] for token in nearest)}."


CHECK = Check("bad_vectors", find, needs=Ability.VECTORS)
