"""Words whose vectors mislead the model: it does better on their texts when they are removed."""

from typing import cast

import jax
import numpy as np
from jaxtyping import Float, Int

from trader_jax.checks.advice import model_kind
from trader_jax.checks.diagnosable import cannot_diagnose
from trader_jax.checks.editing import MAX_EDITED_TEXTS, remove_phrases, sample_rows
from trader_jax.checks.findings import Cause, CheckResult
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES, ScoredRows
from trader_jax.checks.significance import FALSE_ALARM_RATE, t_test_above_zero
from trader_jax.checks.symptoms import AFTER_GENERAL_CAUSES, is_symptom
from trader_jax.checks.trials import EditTrial
from trader_jax.checks.word_index import WordIndex
from trader_jax.data.words import is_filler
from trader_jax.diagnosis.analysis import diagnose
from trader_jax.errors import quoted
from trader_jax.models.model import Ability
from trader_jax.models.text_model import TextModel
from trader_jax.stats.neighbours import neighbours
from trader_jax.training.schedule import is_pretrained

# These bound the calls of the model: the candidate words from each source, the texts whose hidden states are analysed,
# and the texts that each word is removed from.
FROM_ERRORS = 80
FROM_TRACES = 10
TRACED_TEXTS = 500
TEXTS_TRIED = 30
# A word in fewer texts cannot pass a test.
MIN_TEXTS = 3
# A candidate stays if removing it raises the probability of the label by this much, at this significance level. Both
# are loose, since the words are then tested together on other rows.
MIN_GAIN = 0.015
CANDIDATE_LEVEL = 0.05
# How many sets of random words are removed as the control.
CONTROLS = 3
# How many of a word's nearest words are shown.
NEIGHBOURS = 4
# Bounds the memory with many classes.
CLASSES_AT_ONCE = 100


@register_check("bad_vectors", Ability.VECTORS, order=AFTER_GENERAL_CAUSES + 30)
def find(inputs: CheckInputs) -> CheckResult:
    """Picks words on the training rows, or on half of the held-out ones, and tries them as one set on the rest."""
    held_out = inputs.held_out
    random = inputs.random()
    if inputs.train:
        search_rows = inputs.train
        confirmation_rows = np.arange(len(held_out))
    else:
        halves = held_out.resampler.folds(held_out.classes, 2, inputs.seed)
        search_rows = held_out.take(np.flatnonzero(halves == 0))
        confirmation_rows = np.flatnonzero(halves == 1)
    gains = _gains_without(_candidates(search_rows, inputs), search_rows, random)
    words = [word for word, own in gains.items() if own.mean() >= MIN_GAIN and t_test_above_zero(own) < CANDIDATE_LEVEL]
    words.sort(key=lambda word: -gains[word].mean() * search_rows.word_index.frequency(word))
    if not words:
        return CheckResult()

    with_words, rows, after = _scored_without(words, held_out, random)
    gain = _label_probability(after) - _label_probability(held_out)[rows]
    fresh = np.isin(rows, confirmation_rows)
    if t_test_above_zero(gain[fresh], held_out.resampler.take(rows[fresh])) > FALSE_ALARM_RATE:
        return CheckResult()
    fixed = held_out.wrong[rows] & ~after.wrong
    broken = ~held_out.wrong[rows] & after.wrong
    control_words = zip(*(search_rows.word_index.control_words(word, CONTROLS, random) for word in words), strict=True)
    controls = [_scored_without([word for word in own if word not in words], held_out, random) for own in control_words]
    control_gain = float(np.mean([_net_gain(held_out, *control) for control in controls]))
    errors = _net_gain(held_out, with_words, rows, after) - max(control_gain, 0)
    has_words = held_out.word_index.containing_any(words)
    if errors < 1 or is_symptom(inputs, has_words, errors, held_out.strata):
        return CheckResult()
    remedy = "Remove these words from the texts before the model reads them. To keep their meaning, run repair, which "
    remedy += "trains the vectors on your labels"
    remedy += ", or train with other --vectors." if model_kind(inputs.model) == "ours" else "."
    best_supported = rows[fixed][np.argsort(-gain[fixed])].tolist()
    overall = (
        f"Removing these words from {len(rows):,} held-out texts fixes {fixed.sum()} and breaks {broken.sum()}. "
        f"Removing equally frequent random words changes the right answers by {control_gain:+.0f}."
    )
    cause = Cause(
        "bad_vectors",
        f"The vectors of {quoted(words, 5)} mislead the model: the model does better without these words.",
        float(errors),
        tuple(words),
        remedy,
        (overall, *(_describe_word(word, search_rows) for word in words[:10])),
        tuple(
            held_out.example(
                row, f"Right without {quoted(w for w in words if held_out.word_index.containing((w,))[row])}"
            )
            for row in best_supported[:MAX_EXAMPLES]
        ),
        tuple(best_supported),
    )
    # Rows that helped to pick the words would flatter the forecast.
    trial = EditTrial(rows[fresh], ~after.wrong[fresh], with_words / fresh.sum())
    return CheckResult((cause.with_forecast(trial.forecast(inputs)),))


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
    # Tracing a pre-trained model would take a fifth of its whole check, for a few more candidates.
    if not (cannot_diagnose(model) or is_pretrained(model)):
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


def _label_probability(rows: ScoredRows) -> Float[np.ndarray, " rows"]:
    return rows.probabilities[rows.has_label]


def _gains_without(words: list[str], rows: ScoredRows, random: np.random.Generator) -> dict[str, np.ndarray]:
    """For each word, how much likelier the labels of some of its texts become without it."""
    with_words = [
        sample_rows(np.flatnonzero(rows.word_index.containing((word,))), TEXTS_TRIED, random) for word in words
    ]
    texts = [
        remove_phrases(rows.data.texts[row], {(word,)})
        for word, own in zip(words, with_words, strict=True)
        for row in own
    ]
    tried = np.concatenate([np.zeros(0, int), *with_words])
    gains = _label_probability(rows.rescored(tried, texts)) - _label_probability(rows)[tried]
    return dict(zip(words, np.split(gains, np.cumsum([len(own) for own in with_words], dtype=int)), strict=False))


def _scored_without(
    words: list[str], held_out: ScoredRows, random: np.random.Generator
) -> tuple[int, Int[np.ndarray, " rows"], ScoredRows]:
    """How many texts contain any of the words, a sample of them, and the answers for that sample without the words."""
    with_words = np.flatnonzero(held_out.word_index.containing_any(words))
    phrases = {(word,) for word in words}
    rows = sample_rows(with_words, MAX_EDITED_TEXTS, random)
    return (
        len(with_words),
        rows,
        held_out.rescored(rows, [remove_phrases(held_out.data.texts[row], phrases) for row in rows]),
    )


def _net_gain(held_out: ScoredRows, with_words: int, rows: Int[np.ndarray, " rows"], after: ScoredRows) -> float:
    return (int(held_out.wrong[rows].sum()) - int(after.wrong.sum())) * with_words / max(len(rows), 1)


def _describe_word(word: str, rows: ScoredRows) -> str:
    """The class that a word's texts are wrongly given, and the nearest words of the data in the table."""
    model = cast(TextModel, rows.model)
    word_index = rows.word_index
    with_words = word_index.containing((word,))
    label = int((rows.probabilities[with_words] - rows.has_label[with_words]).sum(axis=0).argmax())
    sentence = (
        f"{word!r}: {rows.predicts_label[with_words, label].mean():.0%} of its {with_words.sum():,} texts are answered "
        f"{model.labels[label]!r}, and {rows.has_label[with_words, label].mean():.0%} have that label."
    )
    tokens = model.tokenizer.word_ids(word)
    whole = model.tokenizer.whole_words()
    among = [token for token, other in whole.items() if word_index.frequency(other) >= MIN_TEXTS]
    if len(tokens) != 1 or not among:
        return sentence
    (nearest,) = neighbours(np.asarray(model.classifier.table[...]), tokens, np.array(among), NEIGHBOURS)
    return f"{sentence} Its vector lies beside {quoted(whole[token] for token in nearest)}."
