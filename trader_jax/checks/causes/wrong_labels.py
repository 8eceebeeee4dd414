"""Rows whose label is probably wrong. All are ranked, but a cause is named only if hard texts cannot explain them.

Three things can confirm it: a ceiling on how often a classifier agrees with the labels, a cleaner validation split, and
the rows that a person has reviewed.
"""

import dataclasses
from collections import Counter

import numpy as np
from jaxtyping import Bool
from scipy import stats

from trader_jax.checks.findings import Cause, CheckResult, LabelDoubts, Measurement
from trader_jax.checks.forecast import forecast_gain
from trader_jax.checks.label_noise import USUAL_NOISE, Labels, NoiseFit, excess_noise, fit_noise
from trader_jax.checks.reference_fit import ReferenceFit
from trader_jax.checks.registry import CheckInputs, register_check
from trader_jax.checks.reviewed_opinion import ReviewedOpinion
from trader_jax.checks.rows import MAX_EXAMPLES, ScoredRows
from trader_jax.checks.second_opinion import Judgement, SecondOpinion
from trader_jax.checks.significance import FALSE_ALARM_RATE, sign_test, t_test_above_zero
from trader_jax.checks.trusted_opinion import TrustedOpinion, is_other_source
from trader_jax.errors import counted
from trader_jax.reference.features import NGRAMS
from trader_jax.reference.kernels import Rows

# With fewer rows, or groups of them, no share of wrong labels can be told from chance.
MIN_ROWS = 50
MIN_GROUPS = 5
# A validation split is worth a trial if it is cleaner at this level. That alone only changes which rows come first.
TRIAL_LEVEL = 0.2
# Where wrong labels are not confirmed, a flag needs this much doubt, since hard texts get some too.
HIGH_DOUBT = 0.8
# Nor are more of a split's rows flagged then than this, which is less than careful labels have wrong.
MOST_UNCONFIRMED = 0.025
# Each fold of the validation rows scores corrections that the other folds suggested.
FOLDS = 4
# With this penalty, a ridge regression on n-grams fits nearly all of its training labels, wrong ones included.
MEMORISING_PENALTY = 0.3
# The trial runs on a stand-in, so the user's model may gain this share more or less.
STAND_IN_DOUBT = 0.5
MAX_ITEMS = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """Which held-out rows a stand-in for the user's model gets right, before and after training rows are relabelled."""

    before: Bool[np.ndarray, " rows"]
    after: Bool[np.ndarray, " rows"]

    @property
    def gain(self) -> float:
        return float(self.after.mean() - self.before.mean())


@dataclasses.dataclass(frozen=True, eq=False)
class Confirmed:
    """One way in which wrong labels were confirmed, with the flags that follow from it."""

    signs: tuple[str, ...]
    doubts: tuple[LabelDoubts, ...]
    trial: Trial | None


class StandIn:
    """A refit of the reference that is about as accurate as the user's model, and memorises labels if that does."""

    def __init__(
        self, inputs: CheckInputs, reference: ReferenceFit, train: ScoredRows, flagged: Bool[np.ndarray, " n"]
    ):
        model = reference.model
        weights = np.ones(len(train))
        answered = flagged & train.has_answer
        if answered.any() and train.wrong[answered].mean() < 0.5:
            weights *= max(model.penalties[NGRAMS] / MEMORISING_PENALTY, 1)
        self._ngrams_only = True
        self._model = model.refit(weights=weights, ngrams_only=True)
        self.right = self._model.probabilities(reference.held_out_rows).argmax(axis=1) == inputs.held_out.classes
        if 1 - inputs.held_out.wrong.mean() > (self.right.mean() + 1 - reference.held_out_wrong.mean()) / 2:
            self._ngrams_only = False
            self._model = model
            self.right = ~reference.held_out_wrong

    def answers(self, judgement: Judgement, rows: Rows) -> Labels:
        """Its answers for these rows, once the flagged training rows have their suggested labels."""
        labels = np.where(judgement.rival_leads, judgement.rival, self._model.labels)
        return self._model.refit(labels=labels, ngrams_only=self._ngrams_only).probabilities(rows).argmax(axis=1)


@register_check("wrong_labels", order=10)
def find(inputs: CheckInputs) -> CheckResult:
    """Ranks every label by doubt, and names a cause where the data can show that many are wrong."""
    reference = inputs.reference
    if reference is None or len(reference.train_rows) + len(reference.held_out_rows) < MIN_ROWS:
        return CheckResult(skipped=f"Judging labels needs {MIN_ROWS} rows of two classes or more.")
    if len(np.unique(reference.model.groups)) < MIN_GROUPS:
        return CheckResult(skipped="Judging labels needs more different texts, or more groups of them.")

    opinion = SecondOpinion(inputs, reference)
    reviews = ReviewedOpinion(opinion)
    unreviewed = opinion.judge_by_pattern(np.arange(len(opinion.given)))
    by_pattern = reviews.refined_by_split(unreviewed)
    doubts = [_unconfirmed(inputs.held_out, by_pattern.take(reference.held_out_rows))]
    if inputs.train:
        doubts.insert(0, _unconfirmed(inputs.train, by_pattern.take(reference.train_rows)))
    if not opinion.beats_majority():
        note = "The reference model is no better than always answering the largest class, so it cannot judge labels."
        return _ranking([_without_flags(each) for each in doubts], note)

    note = (
        "Hard texts could explain as many, but mistakes that follow a pattern look like hard texts too. To tell which, "
        "fill in its column correction for the first hundred rows or so, and give the file as --corrections."
    )
    if opinion.reviewed.any():
        note = "The reviewed rows do not confirm that many more are wrong."
    other_source = is_other_source(inputs, reference)
    if other_source:
        doubts[-1] = _without_flags(doubts[-1])
        note = "The validation texts are of another kind than the training texts, so neither judges the other's labels."
    confirmed = [_by_ceiling(reviews, doubts[-1] if other_source else None)]
    by_review = _by_review(reviews, unreviewed, by_pattern, doubts[-1])
    if not other_source and TrustedOpinion.is_possible(inputs, reference):
        trusted = TrustedOpinion(reviews)
        if trusted.cleaner[0] <= TRIAL_LEVEL:
            judgement = trusted.judge()
            if by_validation := _by_validation(opinion, trusted, judgement, doubts[-1]):
                confirmed.append(by_validation)
                # This judgement has learned from the reviewed rows too.
                by_review = None
            doubts[0] = _unconfirmed(doubts[0].rows, judgement)

    found = [each for each in (by_review, *confirmed) if each and any(doubt.flagged.any() for doubt in each.doubts)]
    if not found:
        return _ranking(doubts, note)
    # Validation labels that were cut from the training rows share their mistakes, so a person's word counts for more.
    if not inputs.validation_given and found[0] is by_review:
        found = found[:1]
    best = max(found, key=lambda each: each.trial.gain if each.trial else 0)
    return CheckResult((_cause(inputs, best),), label_doubts=best.doubts)


def _by_ceiling(reviews: ReviewedOpinion, held_out_doubts: LabelDoubts | None) -> Confirmed | None:
    """Confirms mistakes that do not depend on the text. `held_out_doubts` are kept if they are given."""
    opinion = reviews.opinion
    inputs = opinion.inputs
    reference = opinion.reference
    sample = opinion.sample(reference.model.rows)
    # Rows of one group often share their label, and so their mistakes.
    rows_per_group = len(sample) / len(np.unique(reference.model.groups[np.isin(reference.model.rows, sample)]))
    fit, p = excess_noise(opinion.sources(sample), opinion.given[sample], rows_per_group)
    if p > FALSE_ALARM_RATE / 2:
        return None

    if held_out_doubts is None:
        judgement = opinion.judge(reference.held_out_rows, _held_out_noise(opinion, fit))
        held_out_doubts = _doubts(inputs.held_out, judgement, judgement.rival_leads)
    signs = (_ceiling_in_words(fit, inputs.model.labels),)
    if not inputs.train:
        return Confirmed(signs, (held_out_doubts,), None)
    judgement = reviews.refined(reference.train_rows, opinion.judge(reference.train_rows, fit))
    doubts = (_doubts(inputs.train, judgement, judgement.rival_leads), held_out_doubts)
    return Confirmed(signs, doubts, _trial(opinion, judgement))


def _trial(opinion: SecondOpinion, judgement: Judgement) -> Trial | None:
    """For a judgement of the training rows in which the held-out labels played no part."""
    inputs = opinion.inputs
    reference = opinion.reference
    if not (inputs.train and reference.saw_training_rows):
        return None
    stand_in = StandIn(inputs, reference, inputs.train, judgement.rival_leads)
    return Trial(stand_in.right, stand_in.answers(judgement, reference.held_out_rows) == inputs.held_out.classes)


def _by_review(
    reviews: ReviewedOpinion, unreviewed: Judgement, refined: Judgement, held_out_doubts: LabelDoubts
) -> Confirmed | None:
    """Confirms mistakes of any kind: suggestions must mend the reviewed labels, and many wrong ones must be left."""
    opinion = reviews.opinion
    inputs = opinion.inputs
    reference = opinion.reference
    rows = reviews.splits[0]
    if not reviews.has_both_verdicts(rows) or refined.doubt[rows].mean() <= USUAL_NOISE:
        return None
    mended, spoiled = reviews.cross_validated(rows, unreviewed.take(rows), FOLDS)
    if sign_test(mended, spoiled) > FALSE_ALARM_RATE:
        return None
    sign = (
        f"Suggestions were learned from the {counted(opinion.reviewed[rows].sum(), 'label')} that you reviewed. "
        "Tried on those "
        f"labels, each left out, they mend {mended:,} and spoil {spoiled:,}."
    )

    def doubts_of(scored: ScoredRows, numbers: Rows) -> LabelDoubts:
        judgement = refined.take(numbers)
        return dataclasses.replace(_doubts(scored, judgement, judgement.rival_leads), by_review=True)

    doubts = [doubts_of(inputs.train, reference.train_rows)] if inputs.train else []
    if len(reviews.splits) == 1:
        return Confirmed((sign,), (*doubts, doubts_of(inputs.held_out, reference.held_out_rows)), None)
    return Confirmed((sign,), (*doubts, held_out_doubts), _trial(opinion, refined.take(reference.train_rows)))


def _held_out_noise(opinion: SecondOpinion, fit: NoiseFit) -> NoiseFit:
    """A split that the user supplied may have less noise than the training rows."""
    if not opinion.inputs.validation_given:
        return fit
    sample = opinion.sample(opinion.reference.held_out_rows)
    logits = fit.logits(opinion.sources(sample))[..., None]
    own = fit_noise(logits, opinion.given[sample], (USUAL_NOISE, fit.share), fit.label)
    return dataclasses.replace(fit, share=own.share)


def _by_validation(
    opinion: SecondOpinion, trusted: TrustedOpinion, judgement: Judgement, held_out_doubts: LabelDoubts
) -> Confirmed | None:
    """Confirms mistakes of any kind: the split must look cleaner, and the labels that it suggests must train better."""
    inputs = opinion.inputs
    assert inputs.train
    stand_in = StandIn(inputs, opinion.reference, inputs.train, judgement.rival_leads)
    trial = Trial(stand_in.right, trusted.cross_fitted(FOLDS, stand_in.answers) == inputs.held_out.classes)
    p_cleaner, sign = trusted.cleaner
    p_gain = t_test_above_zero(trial.after.astype(float) - trial.before, inputs.held_out.resampler)
    # Fisher's method joins the two, since a small split seldom settles either alone.
    p = stats.combine_pvalues(np.maximum([p_cleaner, p_gain], 1e-300)).pvalue
    if trial.gain <= 0 or p > FALSE_ALARM_RATE:
        return None
    signs = (f"Your validation split seems cleaner than the training rows, and its labels were taken as true. {sign}",)
    doubts = dataclasses.replace(_doubts(inputs.train, judgement, judgement.rival_leads), by_validation=True)
    return Confirmed(signs, (doubts, _without_flags(held_out_doubts)), trial)


def _doubts(rows: ScoredRows, judgement: Judgement, flagged: Bool[np.ndarray, " rows"]) -> LabelDoubts:
    """A flagged row is suggested the likeliest other class, and any other row its own."""
    return LabelDoubts(rows, np.where(flagged, judgement.rival, rows.classes), judgement.doubt, flagged)


def _unconfirmed(rows: ScoredRows, judgement: Judgement) -> LabelDoubts:
    flagged = judgement.rival_leads & (judgement.doubt >= HIGH_DOUBT)
    by_doubt = np.argsort(-judgement.doubt * flagged, kind="stable")
    flagged[by_doubt[int(MOST_UNCONFIRMED * len(rows)) :]] = False
    return _doubts(rows, judgement, flagged)


def _without_flags(doubts: LabelDoubts) -> LabelDoubts:
    return dataclasses.replace(doubts, suggested=doubts.rows.classes, flagged=np.zeros_like(doubts.flagged))


def _ranking(doubts: list[LabelDoubts], note: str) -> CheckResult:
    count = sum(int(each.flagged.sum()) for each in doubts)
    sentence = f"labels.csv ranks the rows by doubt, and flags {count:,}. {note}"
    return CheckResult(measurements=(Measurement("flagged_labels", count, sentence),), label_doubts=tuple(doubts))


def _ceiling_in_words(fit: NoiseFit, names: tuple[str, ...]) -> str:
    labels = "the labels" if fit.label is None else f"the labels of texts that look like {names[fit.label]!r}"
    return (
        f"However sure the reference model is of rows that it has not seen, some {fit.share:.0%} of {labels} still "
        "contradict it. With hard texts alone, that share would fall towards zero."
    )


def _cause(inputs: CheckInputs, confirmed: Confirmed) -> Cause:
    names = inputs.model.labels
    doubts = confirmed.doubts
    flagged = [(each, row) for each in doubts for row in np.flatnonzero(each.flagged).tolist()]
    flagged.sort(key=lambda pair: -pair[0].doubt[pair[1]])
    swaps = Counter((names[each.rows.classes[row]], names[each.suggested[row]]) for each, row in flagged)
    given, likely = swaps.most_common(1)[0][0]
    summary = (
        f"{len(flagged):,} of {sum(len(each.rows) for each in doubts):,} labels are flagged as probably wrong. "
        f"Most often a text labelled {given!r} looks like {likely!r}."
    )

    held_out = doubts[-1]
    wrong = held_out.rows.wrong
    mislabelled = np.flatnonzero(held_out.flagged & (held_out.suggested == held_out.rows.predicted))
    rows = mislabelled[np.argsort(-held_out.doubt[mislabelled], kind="stable")].tolist()
    errors = float(held_out.doubt[mislabelled].sum())
    evidence = list(confirmed.signs)
    if rows:
        evidence.append(
            f"About {counted(errors, 'held-out error is a right answer', 'held-out errors are right answers')} "
            "under a wrong label."
        )
    hidden = 0.0
    if held_out.by_review:
        hidden = float(held_out.doubt[held_out.flagged & ~wrong].sum())
        errors += hidden
    trial = confirmed.trial
    forecast = None
    if trial:
        evidence.append(
            f"With the suggested training labels, a stand-in for your model goes from {trial.before.mean():.1%} to "
            f"{trial.after.mean():.1%} on validation rows that did not suggest them."
        )
    if trial and trial.gain > 0:
        forecast = forecast_gain(inputs, trial.before, trial.after, doubt=STAND_IN_DOUBT)
        rows += np.flatnonzero(wrong & trial.after & ~trial.before & ~held_out.flagged).tolist()
        errors += trial.gain * len(wrong)

    items = tuple(f"{each.rows.split} {each.rows.data.location(row)}" for each, row in flagged[:MAX_ITEMS])
    examples = tuple(
        each.rows.example(row, f"It looks like {names[each.suggested[row]]!r}.") for each, row in flagged[:MAX_EXAMPLES]
    )
    remedy = _remedy(relabelling_helps=forecast is not None or (held_out.by_review and len(doubts) > 1))
    cause = Cause("wrong_labels", summary, errors, items, remedy, tuple(evidence), examples, tuple(rows), hidden)
    return cause.with_forecast(forecast)


def _remedy(relabelling_helps: bool) -> str:
    if not relabelling_helps:
        return "Fill in the column correction of labels.csv from the top, and train again with it as --corrections."
    return (
        "Give the flagged training rows in labels.csv their suggested labels, and train again, as repair does. "
        "Better still, fill in its column correction from the top, and give the file as --corrections."
    )
