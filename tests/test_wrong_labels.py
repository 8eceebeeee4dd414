"""Wrong labels are ranked first, and named as a cause only where hard texts cannot explain them."""

import dataclasses

import numpy as np
import pytest
from checking import evidence, reviews, tfidf
from scipy import special
from sklearn.metrics import average_precision_score

from trader_jax.checks.causes import wrong_labels
from trader_jax.checks.label_noise import excess_noise, fit_transition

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


def test_flipped_labels_are_named_ranked_and_corrected():
    clean = topics(2000, 0)
    rows, wrong = flipped(clean, 0.2)
    found = wrong_labels.find(evidence(tfidf(rows[:1600]), rows[1600:], rows[:1600]))
    doubt, flagged, suggested = (
        np.concatenate([getattr(each, name) for each in found.label_doubts])
        for name in ("doubt", "flagged", "suggested")
    )
    assert [cause.kind for cause in found.causes] == ["wrong_labels"]
    assert average_precision_score(wrong, doubt) > 0.7 and doubt.sum() == pytest.approx(wrong.sum(), rel=0.3)
    assert np.mean([TOPICS[suggested[row]] == clean[row][1] for row in np.flatnonzero(flagged)]) > 0.65


def test_hard_texts_with_right_labels_are_no_cause():
    train, held_out = reviews()
    found = wrong_labels.find(evidence(tfidf(train), held_out, train))
    assert not found.causes and sum(each.flagged.sum() for each in found.label_doubts) < 25


def test_a_clean_validation_split_exposes_a_mistake_that_follows_a_rule():
    clean = topics(1500, 1)
    trusted = topics(300, 2)
    wrong = np.array([label == "war" and "war1" in text for text, label in clean])
    rows = tuple((text, "law" if w else label) for (text, label), w in zip(clean, wrong, strict=True))
    given = evidence(tfidf(rows), trusted, rows)
    alone, helped = (wrong_labels.find(dataclasses.replace(given, validation_given=flag)) for flag in (False, True))
    precisions = [average_precision_score(wrong, found.label_doubts[0].doubt) for found in (alone, helped)]
    assert precisions[1] > precisions[0] + 0.1


def test_mistakes_that_a_classifier_learns_are_flagged_once_the_validation_split_is_labelled_otherwise():
    clean = topics(2000, 5)
    wrong = np.array([label == "war" and text.count("law") > 0 for text, label in clean])
    rows = tuple((text, "law" if w else label) for (text, label), w in zip(clean, wrong, strict=True))
    given = dataclasses.replace(evidence(tfidf(rows), topics(600, 6), rows), validation_given=True)
    found = wrong_labels.find(given)
    right = np.array(TOPICS)[found.label_doubts[0].suggested] == [label for _, label in clean]
    assert "labelled by other rules" in found.measurements[0].sentence
    assert (~right).sum() < 0.75 * wrong.sum()


def test_a_cleaner_validation_split_is_a_sign_and_an_equal_one_is_not():
    rows, _ = flipped(topics(1800, 3), 0.25)
    for validation, cleaner in ((topics(300, 4), True), (rows[1500:], False)):
        given = dataclasses.replace(evidence(tfidf(rows[:1500]), validation, rows[:1500]), validation_given=True)
        (cause,) = wrong_labels.find(given).causes
        assert ("validation split seems cleaner" in cause.evidence[0]) == cleaner


def test_a_teacher_finds_what_the_words_cannot_show():
    random = np.random.default_rng(0)
    true = random.integers(4, size=600)
    rows, wrong = flipped(tuple((f"text {row}x", TOPICS[topic]) for row, topic in enumerate(true)), 0.2)
    given = evidence(tfidf(rows[:500]), rows[500:], rows[:500])
    taught = dataclasses.replace(given, encoder=lambda texts: np.eye(4)[true] + 0.3 * random.normal(size=(600, 4)))
    without, with_teacher = (wrong_labels.find(each).label_doubts[0].doubt for each in (given, taught))
    assert (
        average_precision_score(wrong[:500], without) < 0.4 < 0.85 < average_precision_score(wrong[:500], with_teacher)
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_transition_matrix_and_the_ceiling_are_recovered_from_true_logits(seed):
    random = np.random.default_rng(seed)
    logits = 3 * random.normal(size=(6000, 3))
    true = np.array([random.choice(3, p=row) for row in special.softmax(logits, axis=1)])
    transition = np.array([[0.7, 0.3, 0.0], [0.05, 0.9, 0.05], [0.2, 0.0, 0.8]])
    given = np.array([random.choice(3, p=transition[each]) for each in true])
    np.testing.assert_allclose(fit_transition(logits, given, 0.1).transition, transition, atol=0.04)
    assert excess_noise([logits], given).p < 1e-6 and excess_noise([logits], true).p > 0.1


def test_too_few_rows_are_not_judged():
    rows = topics(30, 0)
    assert "50 rows" in wrong_labels.find(evidence(tfidf(rows), rows)).skipped
