"""Rows whose label is probably wrong. All are ranked, but a cause is named only if hard texts cannot explain them."""

import dataclasses
from collections import Counter

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from trader_jax.checks.findings import Cause, CheckResult, LabelDoubts, Measurement
from trader_jax.checks.label_noise import ExcessNoise, Labels, excess_noise
from trader_jax.checks.label_panel import SOME_NOISE, OutOfFoldModels
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.rows import MAX_EXAMPLES, ScoredRows
from trader_jax.checks.second_opinion import FOLDS, MAX_LOGITS, centroid_doubts, linear_logits
from trader_jax.checks.significance import FALSE_ALARM_RATE
from trader_jax.config.check import ENGLISH_TEACHER

MIN_ROWS = 50
# A validation split is trusted if it is cleaner at this significance level. That only affects the ranking.
TRUST_LEVEL = 0.1
# With no sign of wrong labels and no knowledge from outside, only a row with so much doubt is flagged.
HIGH_DOUBT = 0.9
# With a teacher, a row is also flagged where the second opinion gives its label less than this.
UNLIKELY = 0.25
MAX_ITEMS = 20

Transition = Float[np.ndarray, "classes classes"]


@register_check("wrong_labels", order=10)
def find(inputs: CheckInputs) -> CheckResult:
    """Ranks every label by doubt, and looks for two signs: a ceiling on agreement, and a cleaner validation split."""
    parts = [rows for rows in (inputs.train, inputs.held_out) if rows]
    if sum(map(len, parts)) < MIN_ROWS or len(np.unique(parts[0].classes)) < 2:
        return CheckResult(skipped=f"Judging labels needs {MIN_ROWS} rows of two classes or more.")
    models = OutOfFoldModels.of(inputs)
    if len(np.unique(models.folds)) < FOLDS:
        return CheckResult(skipped="Judging labels needs more different texts, or more groups of them.")
    if len(models.given) * models.classes > MAX_LOGITS:
        return _ranking_only(parts, models)
    # Copies of training rows are easy whatever their labels.
    compared = models.held_out.copy()
    copied = inputs.held_out.copied
    compared[models.held_out] = True if copied is None else ~copied
    apart = inputs.validation_given and inputs.train and compared.sum() >= MIN_ROWS
    cleaner = models.held_out_is_cleaner(compared) if apart else 1.0
    differs = models.held_out_differs(compared) if apart else 1.0
    ceiling = excess_noise(models.regressions + models.means, models.given)
    signs = []
    if cleaner <= FALSE_ALARM_RATE / 2:
        signs.append(_cleaner_in_words(models))
    if ceiling.p <= FALSE_ALARM_RATE / 2:
        signs.append(_ceiling_in_words(ceiling, inputs.model.labels))
    trusted = cleaner <= TRUST_LEVEL or differs <= FALSE_ALARM_RATE / 2
    patterned = differs <= FALSE_ALARM_RATE / 2 and not signs
    if patterned:
        truth, transition = models.patterned_noise()
    elif trusted:
        truth, transition = models.noise_by_held_out_rows()
    else:
        truth, transition = models.noise(ceiling.share if signs and ceiling.label is None else SOME_NOISE)
    flagged = truth.argmax(axis=1) != models.given
    if len(models.views) > 1 and not (signs or trusted):
        # Mistakes that follow a pattern look like no noise at all, so the estimate of the noise would excuse them.
        opinion = special.softmax(models.opinion(), axis=1)
        unlikely = opinion[np.arange(len(opinion)), models.given] < UNLIKELY
        flagged |= unlikely & (opinion.argmax(axis=1) != models.given)
    doubts = tuple(map(_doubts, parts, *(np.split(each, [len(parts[0])]) for each in (truth, flagged))))
    if signs:
        return CheckResult((_cause(inputs, models, doubts, transition, signs),), label_doubts=doubts)
    if len(models.views) == 1 and not trusted:
        doubts = tuple(dataclasses.replace(each, flagged=each.doubt >= HIGH_DOUBT) for each in doubts)
    count = sum(int(each.flagged.sum()) for each in doubts)
    sentence = (
        f"labels.csv ranks the rows by doubt, and flags {count:,}. Hard texts could explain as many, and so could "
        "mistakes that follow a pattern. Read the first few dozen to tell which."
    )
    if patterned:
        sentence = (
            "Your validation split seems labelled by other rules than the training rows, or to hold other texts. "
            f"Taking its labels as true, labels.csv flags {count:,} rows. Read the first few dozen."
        )
    return CheckResult(measurements=(Measurement("flagged_labels", count, sentence),), label_doubts=doubts)


def _ranking_only(parts: list[ScoredRows], models: OutOfFoldModels) -> CheckResult:
    """With very many classes, labels are ranked by class means alone, and no cause is claimed."""
    doubt, rivals = centroid_doubts(models.views[0], models.given, models.folds, models.classes)
    flagged = doubt >= HIGH_DOUBT
    columns = (np.split(each, [len(parts[0])]) for each in (np.where(flagged, rivals, models.given), doubt, flagged))
    reason = "With so many rows and classes, labels.csv ranks the labels, but their mistakes cannot be confirmed."
    return CheckResult(label_doubts=tuple(map(LabelDoubts, parts, *columns)), skipped=reason)


def _cleaner_in_words(models: OutOfFoldModels) -> str:
    agrees = models.opinion().argmax(axis=1) == models.given
    return (
        "Your validation split seems cleaner than the training rows: a simple classifier agrees with "
        f"{agrees[models.held_out].mean():.0%} of its labels, and {agrees[~models.held_out].mean():.0%} of theirs. "
        "Its labels were taken as true."
    )


def _ceiling_in_words(ceiling: ExcessNoise, names: tuple[str, ...]) -> str:
    rows = "the labels" if ceiling.label is None else f"the labels of texts that look like {names[ceiling.label]!r}"
    return (
        f"However sure a simple classifier is of rows that it has not seen, some {ceiling.share:.0%} of {rows} still "
        "contradict it. With hard texts alone, that share would fall towards zero."
    )


def _doubts(
    rows: ScoredRows, truth: Float[np.ndarray, "rows classes"], flagged: Bool[np.ndarray, " rows"]
) -> LabelDoubts:
    """A flagged row is suggested the likeliest other class, and any other row its own."""
    others = np.where(rows.has_label, -1, truth).argmax(axis=1)
    return LabelDoubts(rows, np.where(flagged, others, rows.classes), 1 - truth[rows.has_label], flagged)


def _cause(
    inputs: CheckInputs,
    models: OutOfFoldModels,
    doubts: tuple[LabelDoubts, ...],
    transition: Transition,
    signs: list[str],
) -> Cause:
    names = inputs.model.labels
    held_out = doubts[-1]
    flagged = [(each, row) for each in doubts for row in np.flatnonzero(each.flagged).tolist()]
    flagged.sort(key=lambda pair: -pair[0].doubt[pair[1]])
    expected = sum(float(each.doubt.sum()) for each in doubts)
    swaps = Counter((names[each.rows.classes[row]], names[each.suggested[row]]) for each, row in flagged).most_common(1)
    commonest = "".join(f" Most often a text labelled {given!r} looks like {true!r}." for (given, true), _ in swaps)

    # A wrong label makes an error of a right answer, and hides one where the model repeats the mistake.
    right_but_mislabelled = held_out.rows.wrong & (held_out.suggested == held_out.rows.predicted)
    repeated = held_out.flagged & ~held_out.rows.wrong
    false_errors = max(float(held_out.doubt[right_but_mislabelled].sum() - held_out.doubt[repeated].sum()), 0)
    costs = f"About {false_errors:,.0f} held-out errors are right answers under a wrong label."
    learned = 0.0
    if inputs.train:
        learned = _cost_of_noise(models, transition, inputs.random())
        costs += f" Adding the same label noise again costs a simple classifier {learned:,.0f} more errors."
    remedy = "Read labels.csv from the top, correct the labels that are wrong, and train again. Or run repair."
    return Cause(
        "wrong_labels",
        f"About {expected:,.0f} of {len(models.given):,} labels are probably wrong, and {len(flagged):,} rows are "
        f"flagged.{commonest}",
        false_errors + learned,
        tuple(f"{each.rows.split} {each.rows.data.location(row)}" for each, row in flagged[:MAX_ITEMS]),
        remedy if inputs.encoder else f"{remedy} --teacher={ENGLISH_TEACHER} ranks English rows better.",
        (*signs, costs),
        tuple(
            each.rows.example(row, f"It looks like {names[each.suggested[row]]!r}.")
            for each, row in flagged[:MAX_EXAMPLES]
        ),
        tuple(np.flatnonzero(right_but_mislabelled & held_out.flagged).tolist()),
    )


def _cost_of_noise(models: OutOfFoldModels, transition: Transition, random: np.random.Generator) -> float:
    """The held-out errors that the same mistakes, made once more, add to a linear model's."""
    features = models.views[0]
    train = models.given[~models.held_out]
    held_out = models.given[models.held_out]

    def errors(labels: Labels) -> int:
        logits = linear_logits(features[~models.held_out], labels, features[models.held_out], models.classes, 10)
        return int((logits.argmax(axis=1) != held_out).sum())

    bounds = transition[train].cumsum(axis=1)[:, :-1]
    noisier = [(bounds < random.random((len(train), 1))).sum(axis=1) for _ in range(2)]
    return max(float(np.mean(list(map(errors, noisier)))) - errors(train), 0.0)
