"""Wrong labels are ranked first, and named as a cause only where hard texts cannot explain them."""

import dataclasses

import numpy as np
import pytest
from checking import answering, dataset, evidence, reviews, tfidf
from scipy import special
from sklearn.metrics import average_precision_score

from trader_jax.checks.analysis import analyze_errors
from trader_jax.checks.causes import wrong_labels
from trader_jax.checks.label_noise import excess_noise
from trader_jax.checks.reviewed_opinion import fit_truth
from trader_jax.data.corrections import apply_corrections

TOPICS = ("art", "law", "sea", "war")


def topics(count, seed):
    """Texts of six words, of which each comes from the text's own topic half of the time."""
    random = np.random.default_rng(seed)
    own = random.integers(4, size=count)
    sources = np.where(random.random((count, 6)) < 0.5, own[:, None], random.integers(4, size=(count, 6)))
    texts = [" ".join(f"{TOPICS[source]}{random.integers(15)}" for source in row) for row in sources]
    return tuple(zip(texts, (TOPICS[topic] for topic in own), strict=True))


def flipped(rows, share, seed=0):
    random = np.random.default_rng(seed)
    wrong = random.random(len(rows)) < share
    labels = [TOPICS[(TOPICS.index(label) + random.integers(1, 4)) % 4] for _, label in rows]
    return tuple((text, new if w else old) for (text, old), new, w in zip(rows, labels, wrong, strict=True)), wrong


def by_rule(rows):
    """Labels as a careless keyword rule would give them."""
    wrong = np.array([label == "war" and "law" in text for text, label in rows])
    return tuple((text, "law" if w else label) for (text, label), w in zip(rows, wrong, strict=True)), wrong


def judged(train, held_out, model=None, **changes):
    inputs = evidence(model or tfidf(train), held_out, train, reference=True)
    return wrong_labels.find(dataclasses.replace(inputs, **changes))


def flags(found):
    return sum(int(each.flagged.sum()) for each in found.label_doubts)


def accuracy(train, test):
    return 1 - evidence(tfidf(train), test).held_out.wrong.mean()


def test_flipped_labels_are_named_ranked_and_corrected():
    clean = topics(1400, 0)
    rows, wrong = flipped(clean, 0.2)
    found = judged(rows[:1000], rows[1000:])
    doubt, flagged, suggested = (
        np.concatenate([getattr(each, name) for each in found.label_doubts])
        for name in ("doubt", "flagged", "suggested")
    )
    (cause,) = found.causes
    assert "However sure" in cause.evidence[0]
    assert average_precision_score(wrong, doubt) > 0.65
    assert doubt.sum() == pytest.approx(wrong.sum(), rel=0.3)
    assert np.mean([TOPICS[suggested[row]] == clean[row][1] for row in np.flatnonzero(flagged)]) > 0.6
    assert wrong[1000:][found.label_doubts[1].flagged].mean() > 0.6


def test_without_training_rows_the_held_out_labels_are_judged_and_nothing_is_forecast():
    rows, wrong = flipped(topics(1000, 0), 0.2)
    found = judged(None, rows, tfidf(topics(1000, 1)))
    (cause,) = found.causes
    assert cause.gain is None
    assert wrong[list(cause.rows)].mean() > 0.6


def test_hard_texts_with_right_labels_are_no_cause():
    train, held_out = reviews()
    found = judged(train[:1000], held_out, validation_given=True)
    assert not found.causes
    assert flags(found) < 30


def test_a_clean_validation_split_confirms_mistakes_that_follow_a_rule_and_forecasts_the_gain():
    rows, wrong = by_rule(topics(1000, 5))
    alone = judged(rows, topics(500, 6))
    helped = judged(rows, topics(500, 6), validation_given=True)
    precisions = [average_precision_score(wrong, found.label_doubts[0].doubt) for found in (alone, helped)]
    assert min(precisions) > 0.8
    assert not alone.causes
    assert flags(helped) > 2 * flags(alone)

    (cause,) = helped.causes
    assert "validation split seems cleaner" in cause.evidence[0]
    assert not helped.label_doubts[1].flagged.any()
    suggested = helped.label_doubts[0].suggested
    corrected = tuple((text, TOPICS[label]) for (text, _), label in zip(rows, suggested, strict=True))
    gain = accuracy(corrected, topics(2000, 7)) - accuracy(rows, topics(2000, 7))
    assert max(cause.low, 0) < gain < cause.high


def test_a_validation_split_with_the_same_mistakes_is_not_trusted():
    rows, _ = flipped(topics(1400, 3), 0.25)
    (cause,) = judged(rows[:1000], rows[1000:], validation_given=True).causes
    assert "validation split seems cleaner" not in " ".join(cause.evidence)


def test_a_validation_split_with_other_shares_of_the_classes_is_not_cleaner():
    pool = topics(1300, 8)
    train = tuple(row for number, row in enumerate(pool) if row[1] != "war" or number % 8 == 0)
    assert not judged(train, topics(500, 9), validation_given=True).causes


def test_a_validation_split_of_other_texts_does_not_judge_the_training_labels():
    # Here the other texts use two of the topics' words the other way round.
    swapped = {"art": "law", "law": "art"}
    other = tuple((f"dear sirs {text} kind regards", swapped.get(label, label)) for text, label in topics(500, 2))
    found = judged(topics(1000, 1), other, validation_given=True)
    assert not found.causes
    assert flags(found) < 30
    assert "another kind" in found.measurements[0].sentence


def test_a_reference_that_is_no_better_than_the_majority_flags_nothing():
    is_rare = np.random.default_rng(0).random(1300) < 0.02
    rows = tuple((text, "rare" if rare else "usual") for (text, _), rare in zip(topics(1300, 0), is_rare, strict=True))
    found = judged(rows[:1000], rows[1000:])
    assert not found.causes
    assert flags(found) == 0


def test_a_neighbouring_class_on_a_scale_is_no_wrong_label():
    rows, _ = flipped(topics(1400, 0), 0.25)
    order = np.array([2, 0, 3, 1])
    doubts = judged(rows[:1000], rows[1000:], class_order=order).label_doubts[0]
    distances = np.abs(order[doubts.suggested] - order[doubts.rows.classes])[doubts.flagged]
    assert len(distances) > 30
    assert distances.min() == 2


def test_copies_of_a_row_do_not_vouch_for_its_label():
    rows, wrong = flipped(topics(500, 0), 0.1)
    doubts = judged(rows * 2, topics(200, 1)).label_doubts[0]
    assert average_precision_score(np.tile(wrong, 2), doubts.doubt) > 0.4


def test_many_classes_are_judged_in_chunks():
    random = np.random.default_rng(0)
    true = np.arange(1200) % 200
    wrong = random.random(1200) < 0.1
    given = np.where(wrong, (true + random.integers(1, 200, 1200)) % 200, true)
    labels = tuple(f"c{number:03}" for number in range(200))
    rows = tuple((f"{row} topic{true[row]}x about{true[row]}y", labels[given[row]]) for row in range(1200))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trader_jax.checks.second_opinion._CHUNK_VALUES", 1000)
        found = judged(rows[:1000], rows[1000:], answering(true, labels))
    assert found.causes
    assert average_precision_score(wrong[:1000], found.label_doubts[0].doubt) > 0.8


@pytest.mark.parametrize("seed", range(2))
def test_the_ceiling_is_recovered_from_true_logits(seed):
    random = np.random.default_rng(seed)
    logits = 3 * random.normal(size=(4000, 3))
    true = (special.softmax(logits, axis=1).cumsum(axis=1) < random.random((4000, 1))).sum(axis=1)
    noisy = np.where((true == 1) & (random.random(4000) < 0.3), random.choice([0, 2], 4000), true)
    fit, p = excess_noise(logits[..., None], noisy)
    assert p < 1e-6
    assert fit.label == 1
    assert fit.share == pytest.approx(0.3, abs=0.05)
    assert excess_noise(logits[..., None], true)[1] > 0.1


def test_too_few_rows_are_not_judged():
    rows = topics(30, 0)
    assert "50 rows" in judged(None, rows, tfidf(rows)).skipped


def after_review(rows, truth, reviewed):
    """The doubts and causes of all rows, once a person has given the `reviewed` ones their true labels."""
    cells = {"text": [rows[row][0] for row in reviewed], "correction": [truth[row][1] for row in reviewed]}
    data = apply_corrections(dataset(rows), cells) if len(reviewed) else dataset(rows)
    found = analyze_errors(tfidf(rows), data, kinds=["wrong_labels"])
    return found.label_doubts[0], found.causes


def test_reviewed_rows_confirm_a_pattern_and_teach_it_though_they_are_no_random_sample():
    truth = topics(1000, 5)
    rows, wrong = by_rule(truth)
    before, causes = after_review(rows, truth, [])
    assert not causes
    reviewed = np.union1d(np.argsort(-before.doubt)[:50], np.arange(30))
    others = np.delete(np.arange(1000), reviewed)
    after, (cause,) = after_review(rows, truth, reviewed)
    assert "labels that you reviewed" in cause.evidence[0]
    assert not after.doubt[reviewed].any() and not after.flagged[reviewed].any()
    precisions = [average_precision_score(wrong[others], each.doubt[others]) for each in (before, after)]
    assert precisions[1] > precisions[0]
    assert wrong[after.flagged].mean() > 0.7
    assert wrong[reviewed].mean() > 4 * wrong[others].mean()
    assert after.doubt[others].mean() == pytest.approx(wrong[others].mean(), rel=0.4)

    # A person who marks only the wrong labels does not make all the others look wrong.
    only_wrong, causes = after_review(rows, truth, reviewed[wrong[reviewed]])
    assert not causes and only_wrong.doubt.mean() < wrong.mean()


def test_confirming_the_doubted_labels_of_clean_data_ends_the_flags():
    rows = topics(600, 0)
    before, _ = after_review(rows, rows, [])
    after, causes = after_review(rows, rows, np.argsort(-before.doubt)[:50])
    assert not causes and not after.flagged.any()
    assert after.doubt.sum() < before.doubt.sum() / 3


def test_the_fit_of_reviewed_rows_is_not_biased_by_picking_the_doubtful_ones():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 3))
    true = (special.softmax(logits, axis=1).cumsum(axis=1) < random.random((20_000, 1))).sum(axis=1)
    old = np.where(random.random(20_000) < 0.3, random.integers(3, size=20_000), true)
    exact = special.softmax(logits + np.log(np.where(np.eye(3)[old], 0.8, 0.1)), axis=1)
    picked = np.argsort(exact[np.arange(20_000), old])[:5000]
    model = fit_truth(logits[picked, :, None], old[picked], np.eye(3)[true[picked]], np.ones(5000))
    assert np.abs(model.probabilities(logits[..., None], old) - exact).mean() < 0.02
