"""Words whose vectors send texts astray: the model reads them against the labels of their own texts."""

from typing import cast

import jax
import numpy as np
from jaxtyping import Float, Int

from trader_jax.checks.diagnosable import cannot_diagnose
from trader_jax.checks.editing import MAX_EDITED_TEXTS, remove_phrases, sample_rows
from trader_jax.checks.findings import Cause, CheckResult
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES, ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE, compare_rates, t_test_above_zero
from trader_jax.checks.word_index import WordIndex
from trader_jax.data.stop_words import is_filler
from trader_jax.diagnosis.analysis import diagnose
from trader_jax.errors import quoted
from trader_jax.models.model import Ability
from trader_jax.models.text_model import TextModel
from trader_jax.stats.neighbours import neighbours

FROM_ERRORS = 80
FROM_TRACES = 10
TRACED_TEXTS = 500
MIN_TEXTS = 3
TEXTS_TRIED = 30
# A candidate stays if taking it out helps the rows that suggested it by this much, and at this level.
MIN_GAIN = 0.015
CANDIDATE_LEVEL = 0.05
CONTROLS = 3
NEIGHBOURS = 4
CLASSES_AT_ONCE = 100


@register_check("bad_vectors", order=100, needs=Ability.VECTORS)
def find(inputs: CheckInputs) -> CheckResult:
    """Picks words on the training rows, or on half of the held-out ones, and tries them as one set on the rest."""
    held_out = inputs.held_out
    random = inputs.random()
    if inputs.train:
        suggesting = inputs.train
        confirming = np.arange(len(held_out))
    else:
        halves = held_out.resampler.folds(held_out.classes, 2, inputs.seed)
        suggesting = held_out.take(np.flatnonzero(halves == 0))
        confirming = np.flatnonzero(halves == 1)
    gains = _gains_without(_candidates(suggesting, inputs), suggesting, random)
    words = [word for word, own in gains.items() if own.mean() >= MIN_GAIN and t_test_above_zero(own) < CANDIDATE_LEVEL]
    words.sort(key=lambda word: -gains[word].mean() * suggesting.word_index.frequency(word))
    if not words:
        return CheckResult()

    holders, rows, after = _taken_out(words, held_out, random)
    gain = _chance_of_label(after) - _chance_of_label(held_out)[rows]
    fresh = np.isin(rows, confirming)
    if t_test_above_zero(gain[fresh], held_out.resampler.take(rows[fresh])) > FALSE_ALARM_RATE:
        return CheckResult()
    mended = held_out.wrong[rows] & ~after.wrong
    spoiled = ~held_out.wrong[rows] & after.wrong
    stand_ins = zip(*(suggesting.word_index.control_words(word, CONTROLS, random) for word in words), strict=True)
    controls = [_taken_out([word for word in own if word not in words], held_out, random) for own in stand_ins]
    by_chance = float(np.mean([_net_gain(held_out, *control) for control in controls]))
    errors = _net_gain(held_out, holders, rows, after) - max(by_chance, 0)
    if errors < 1:
        return CheckResult()
    # Taking a word out does not restore its meaning, so the texts without these words are a second control.
    holding = held_out.word_index.containing_any(words)
    errors = max(errors, compare_rates(held_out.wrong, holding, held_out.strata).conservative_extra)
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
            held_out.example(
                row, f"Right without {quoted(w for w in words if held_out.word_index.containing((w,))[row])}"
            )
            for row in rows[mended][np.argsort(-gain[mended])[:MAX_EXAMPLES]]
        ),
        tuple(np.flatnonzero(holding & held_out.wrong).tolist()),
    )
    return CheckResult((cause,))


def _candidates(rows: ScoredRows, inputs: CheckInputs) -> list[str]:
    """Words whose texts get a class more than their labels warrant, and words at which traces diverge."""
    if not rows.wrong.any():
        return []
    model = cast(TextModel, inputs.model)
    word_index = rows.word_index
    surprise = np.zeros(len(word_index.words))
    for first in range(0, len(model.labels), CLASSES_AT_ONCE):
        classes = slice(first, first + CLASSES_AT_ONCE)
        residuals = rows.probabilities[:, classes] - rows.has_label[:, classes]
        residuals -= residuals.mean(axis=0)
        by_class = word_index.presence.T @ residuals / np.sqrt(word_index.presence.T @ residuals**2 + 1)
        surprise = np.maximum(surprise, by_class.max(axis=1))
    ranked = [word_index.words[number] for number in np.argsort(-surprise, kind="stable") if surprise[number] > 1]
    candidates = _usable(ranked, word_index, model)[:FROM_ERRORS]
    if not cannot_diagnose(model):
        traced = rows.take(sample_rows(np.arange(len(rows)), TRACED_TEXTS, inputs.random()))
        corpus = model.tokenizer.corpus(traced.data.texts, traced.classes)
        diagnosis = diagnose(model.classifier, corpus, jax.random.key(inputs.seed), resamples=0)
        diverged = diagnosis.diverged_words
        steps = diagnosis.buggy_words
        tokens = sorted(diverged, key=lambda token: -diverged[token] / (steps[token] + 2))
        candidates += _usable([model.tokenizer.vocabulary[token] for token in tokens], word_index, model)[:FROM_TRACES]
    return list(dict.fromkeys(candidates))


def _usable(words: list[str], word_index: WordIndex, model: TextModel) -> list[str]:
    """Words that are common enough to judge, and have a vector of their own."""
    return [
        word
        for word in words
        if word_index.frequency(word) >= MIN_TEXTS
        and not is_filler(word)
        and any(token != model.tokenizer.unknown for token in model.tokenizer.word_ids(word))
    ]


def _chance_of_label(rows: ScoredRows) -> Float[np.ndarray, " rows"]:
    return rows.probabilities[rows.has_label]


def _gains_without(words: list[str], rows: ScoredRows, random: np.random.Generator) -> dict[str, np.ndarray]:
    """For each word, how much likelier the labels of some of its texts become without it."""
    holders = [sample_rows(np.flatnonzero(rows.word_index.containing((word,))), TEXTS_TRIED, random) for word in words]
    texts = [
        remove_phrases(rows.data.texts[row], {(word,)}) for word, own in zip(words, holders, strict=True) for row in own
    ]
    tried = np.concatenate([np.zeros(0, int), *holders])
    gains = _chance_of_label(rows.rescored(tried, texts)) - _chance_of_label(rows)[tried]
    return dict(zip(words, np.split(gains, np.cumsum([len(own) for own in holders], dtype=int)), strict=False))


def _taken_out(
    words: list[str], held_out: ScoredRows, random: np.random.Generator
) -> tuple[int, Int[np.ndarray, " rows"], ScoredRows]:
    """How many texts hold any of the words, a sample of them, and the answers for that sample without the words."""
    holders = np.flatnonzero(held_out.word_index.containing_any(words))
    phrases = {(word,) for word in words}
    rows = sample_rows(holders, MAX_EDITED_TEXTS, random)
    return (
        len(holders),
        rows,
        held_out.rescored(rows, [remove_phrases(held_out.data.texts[row], phrases) for row in rows]),
    )


def _net_gain(held_out: ScoredRows, holders: int, rows: Int[np.ndarray, " rows"], after: ScoredRows) -> float:
    return (int(held_out.wrong[rows].sum()) - int(after.wrong.sum())) * holders / max(len(rows), 1)


def _misleading(word: str, rows: ScoredRows) -> str:
    """Where a word sends its texts, and the nearest words of the data in the table."""
    model = cast(TextModel, rows.model)
    word_index = rows.word_index
    holders = word_index.containing((word,))
    label = int((rows.probabilities[holders] - rows.has_label[holders]).sum(axis=0).argmax())
    sentence = (
        f"{word!r}: {rows.predicts_label[holders, label].mean():.0%} of its {holders.sum():,} texts are answered "
        f"{model.labels[label]!r}, and {rows.has_label[holders, label].mean():.0%} have that label."
    )
    tokens = model.tokenizer.word_ids(word)
    whole = model.tokenizer.whole_words()
    among = [token for token, other in whole.items() if word_index.frequency(other) >= MIN_TEXTS]
    if len(tokens) != 1 or not among:
        return sentence
    (nearest,) = neighbours(np.asarray(model.classifier.table[...]), tokens, np.array(among), NEIGHBOURS)
    return f"{sentence} Its vector lies beside {quoted(whole[token] for token in nearest)}."
