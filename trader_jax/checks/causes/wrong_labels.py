"""Rows whose label is probably wrong. All are ranked by doubt, but a cause needs a sign that hard texts do not give."""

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
# A validation split ranks the training rows at this level of being cleaner. That claims nothing, so it is lenient.
WORTH_TRUSTING = 0.1
# With no sign of wrong labels and no knowledge from outside, only a row with so much doubt is flagged.
BEYOND_DOUBT = 0.9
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
    panel = OutOfFoldModels.of(inputs)
    if len(np.unique(panel.folds)) < FOLDS:
        return CheckResult(skipped="Judging labels needs more different texts, or more groups of them.")
    if len(panel.given) * panel.classes > MAX_LOGITS:
        return _ranking_only(parts, panel)
    # Copies of training rows are easy whatever their labels.
    compared = panel.held_out.copy()
    copied = inputs.held_out.copied
    compared[panel.held_out] = True if copied is None else ~copied
    apart = inputs.validation_given and inputs.train and compared.sum() >= MIN_ROWS
    cleaner, differs = (panel.held_out_is_cleaner(compared), panel.held_out_differs(compared)) if apart else (1, 1)
    ceiling = excess_noise(panel.regressions + panel.means, panel.given)
    signs = [_cleaner_in_words(panel)] if cleaner <= FALSE_ALARM_RATE / 2 else []
    signs += [_ceiling_in_words(ceiling, inputs.model.labels)] if ceiling.p <= FALSE_ALARM_RATE / 2 else []
    trusted = cleaner <= WORTH_TRUSTING or differs <= FALSE_ALARM_RATE / 2
    if patterned := differs <= FALSE_ALARM_RATE / 2 and not signs:
        truth, transition = panel.patterned_noise()
    elif trusted:
        truth, transition = panel.noise_by_held_out_rows()
    else:
        truth, transition = panel.noise(ceiling.share if signs and ceiling.label is None else SOME_NOISE)
    flagged = truth.argmax(axis=1) != panel.given
    if len(panel.views) > 1 and not (signs or trusted):
        # Mistakes that follow a pattern look like no noise at all, so the estimate of the noise would excuse them.
        opinion = special.softmax(panel.opinion(), axis=1)
        unlikely = opinion[np.arange(len(opinion)), panel.given] < UNLIKELY
        flagged |= unlikely & (opinion.argmax(axis=1) != panel.given)
    doubts = tuple(map(_doubts, parts, *(np.split(each, [len(parts[0])]) for each in (truth, flagged))))
    if signs:
        return CheckResult((_cause(inputs, panel, doubts, transition, signs),), label_doubts=doubts)
    if len(panel.views) == 1 and not trusted:
        doubts = tuple(dataclasses.replace(each, flagged=each.doubt >= BEYOND_DOUBT) for each in doubts)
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


def _ranking_only(parts: list[ScoredRows], panel: OutOfFoldModels) -> CheckResult:
    """With very many classes, labels are ranked by class means alone, and no cause is claimed."""
    doubt, rivals = centroid_doubts(panel.views[0], panel.given, panel.folds, panel.classes)
    flagged = doubt >= BEYOND_DOUBT
    columns = (np.split(each, [len(parts[0])]) for each in (np.where(flagged, rivals, panel.given), doubt, flagged))
    reason = "With so many rows and classes, labels.csv ranks the labels, but their mistakes cannot be confirmed."
    return CheckResult(label_doubts=tuple(map(LabelDoubts, parts, *columns)), skipped=reason)


def _cleaner_in_words(panel: OutOfFoldModels) -> str:
    agrees = panel.opinion().argmax(axis=1) == panel.given
    return (
        "Your validation split seems cleaner than the training rows: a simple classifier agrees with "
        f"{agrees[panel.held_out].mean():.0%} of its labels, and with {agrees[~panel.held_out].mean():.0%} of theirs. "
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
    panel: OutOfFoldModels,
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
    blameless = held_out.rows.wrong & (held_out.suggested == held_out.rows.predicted)
    repeated = held_out.flagged & ~held_out.rows.wrong
    mismarked = max(float(held_out.doubt[blameless].sum() - held_out.doubt[repeated].sum()), 0)
    costs = f"About {mismarked:,.0f} held-out errors are right answers under a wrong label."
    learned = 0.0
    if inputs.train:
        learned = _cost_of_noise(panel, transition, inputs.random())
        costs += f" As many wrong training labels again cost a simple classifier {learned:,.0f} more."
    remedy = "Read labels.csv from the top, correct the labels that are wrong, and train again. Or run repair."
    return Cause(
        "wrong_labels",
        f"About {expected:,.0f} of {len(panel.given):,} labels are probably wrong, and {len(flagged):,} rows are "
        f"flagged.{commonest}",
        mismarked + learned,
        tuple(f"{each.rows.split} {each.rows.data.location(row)}" for each, row in flagged[:MAX_ITEMS]),
        remedy if inputs.encoder else f"{remedy} --teacher={ENGLISH_TEACHER} ranks English rows better.",
        (*signs, costs),
        tuple(
            each.rows.example(row, f"It looks like {names[each.suggested[row]]!r}.")
            for each, row in flagged[:MAX_EXAMPLES]
        ),
        tuple(np.flatnonzero(blameless & held_out.flagged).tolist()),
    )


def _cost_of_noise(panel: OutOfFoldModels, transition: Transition, random: np.random.Generator) -> float:
    """The held-out errors that the same mistakes, made once more, add to a linear model's."""
    features = panel.views[0]
    train = panel.given[~panel.held_out]
    held_out = panel.given[panel.held_out]

    def errors(labels: Labels) -> int:
        logits = linear_logits(features[~panel.held_out], labels, features[panel.held_out], panel.classes, 10)
        return int((logits.argmax(axis=1) != held_out).sum())

    bounds = transition[train].cumsum(axis=1)[:, :-1]
    noisier = [(bounds < random.random((len(train), 1))).sum(axis=1) for _ in range(2)]
    return max(float(np.mean(list(map(errors, noisier)))) - errors(train), 0.0)
