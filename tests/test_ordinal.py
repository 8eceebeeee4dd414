"""Classes on a scale, and pairs of classes that are mixed up."""

import re

import numpy as np
import pandas as pd
import pytest
from checking import evidence

import trader_jax as tj
from trader_jax.checks.causes import confused_classes
from trader_jax.checks.ordinal import class_order
from trader_jax.models.function_model import FunctionModel


def ordered(labels, **arguments):
    order = class_order(labels, **arguments)
    return None if order is None else [labels[index] for index in np.argsort(order)]


def on_a_scale(classes):
    """Confusions that fall off with distance."""
    steps = np.abs(np.subtract.outer(np.arange(classes), np.arange(classes)))
    return (60 * 0.3**steps).astype(int)


@pytest.mark.parametrize(
    "scale",
    [
        ["1 star", "2 stars", "10 stars"],
        ["★☆☆", "★★☆", "★★★"],
        ["One star", "two_stars", "Five stars"],
        ["1/5", "2.5/5", "4/5"],
    ],
)
def test_stars_are_a_scale_without_the_flag(scale):
    assert ordered([scale[1], scale[2], scale[0]]) == scale


@pytest.mark.parametrize(
    "scale", [["-2", "-1", "9", "10"], ["Very_Negative", "negative", "NEUTRAL", "positive"], ["P0", "P1", "P2", "P10"]]
)
def test_the_flag_orders_by_number_or_known_words(scale):
    shuffled = [scale[index] for index in (2, 0, 3, 1)]
    assert ordered(shuffled, ordinal=True) == scale
    assert ordered(shuffled) is None


def test_other_names_keep_the_models_order_and_two_classes_are_no_scale():
    assert ordered(["egg", "chick", "hen"], ordinal=True) == ["egg", "chick", "hen"]
    assert ordered(["egg", "chick", "hen"], confusions=on_a_scale(3)) is None
    assert ordered(["1 star", "5 stars"], ordinal=True) is None


def test_bare_numbers_are_a_scale_only_if_the_confusions_follow_their_order():
    labels = ["3", "1", "5", "2", "4"]
    positions = [2, 0, 4, 1, 3]
    assert ordered(labels, confusions=on_a_scale(5)[np.ix_(positions, positions)]) == ["1", "2", "3", "4", "5"]
    assert ordered(labels, confusions=on_a_scale(5)) is None
    one_thin_step = np.array([[20, 0, 6, 9], [1, 5, 9, 8], [3, 1, 35, 71], [0, 0, 39, 167]])
    assert ordered(list("1245"), confusions=one_thin_step) == list("1245")
    assert ordered(list("0123"), confusions=one_thin_step) is None
    assert ordered(labels, confusions=50 * np.eye(5, dtype=int)) is None


def test_class_ids_are_no_scale_although_like_classes_have_adjacent_ids():
    topics = np.array([[200, 8, 12, 9], [6, 220, 2, 2], [10, 2, 180, 40], [9, 2, 45, 180]])
    assert class_order(list("0123"), confusions=topics) is None
    intents = 20 * np.eye(77, dtype=int)
    for first in range(0, 76, 2):
        intents[first, first + 1] = 5
    assert class_order([str(number) for number in range(77)], confusions=intents) is None


def rows_of(words, count, seed):
    """Texts that start with a word for their label. `words` gives the words to draw from for each label."""
    random = np.random.default_rng(seed)
    return [
        (f"{random.choice(choices)} {' '.join(f'w{number}' for number in random.integers(300, size=3))}", label)
        for label, choices in words.items()
        for _ in range(count)
    ]


def reading(answers, labels):
    """A model that answers by the first word, and with its first class for any other."""

    def function(texts):
        chosen = [labels.index(answers.get(text.partition(" ")[0], labels[0])) for text in texts]
        return 0.8 * np.eye(len(labels))[chosen] + 0.2 / len(labels)

    return FunctionModel(function, labels, batch_size=4096)


LABELS = ("a", "b", "c", "d")
MODEL = reading({"apple": "a", "berry": "a", "bean": "b", "cherry": "c", "date": "d"}, LABELS)


def pairs_found(words_of_b, *, train=True):
    words = {"a": ["apple"], "b": words_of_b, "c": ["cherry"], "d": ["date"]}
    training = rows_of(words, 100, 0) if train else None
    return confused_classes.find(evidence(MODEL, rows_of(words, 100, 1), training, reference=True))


def test_a_pair_that_the_reference_tells_apart_is_no_cause():
    found = pairs_found(["berry"])
    assert not found.causes
    assert [(each.name, each.value) for each in found.measurements] == [("pairs_told_apart", 1)]


def test_merging_is_advised_only_where_the_reference_cannot_tell_the_two_apart():
    (alike,) = pairs_found(["apple"]).causes
    assert alike.items == ("b", "a")
    assert "merge" in alike.remedy
    # More texts do not help here, and the forecast does not count the errors that merging would define away.
    assert alike.low < 0 < alike.high < 0.1

    (overlapping,) = pairs_found(["apple", "bean", "bean", "bean"]).causes
    assert "merge" not in overlapping.remedy
    (untaught,) = pairs_found(["apple"], train=False).causes
    assert "merge" not in untaught.remedy
    assert untaught.gain is None


def test_adjacent_numbers_are_not_merged_even_where_no_scale_was_found():
    words = {"0": ["apple"], "1": ["apple"], "2": ["cherry"], "3": ["date"]}
    model = reading({"cherry": "2", "date": "3"}, tuple(words))
    inputs = evidence(model, rows_of(words, 100, 1), rows_of(words, 100, 0), reference=True)
    (cause,) = confused_classes.find(inputs).causes
    assert "merge" not in cause.remedy


def check_stars(labels, **flags):
    """The second class reads like the first, and a quarter of the fourth does too."""
    words = dict(zip(labels, [["awful"], ["awful"], ["fair"], ["good", "good", "good", "awful"]], strict=True))
    model = reading({"awful": labels[0], "fair": labels[2], "good": labels[3]}, labels)
    train, held_out = (pd.DataFrame(rows_of(words, 100, seed), columns=["text", "label"]) for seed in (0, 1))
    far = int((held_out.text.str.startswith("awful") & (held_out.label == labels[3])).sum())
    return tj.check(model, train, validation_data=held_out, encoder="none", **flags), far


@pytest.mark.parametrize(
    ("labels", "flags"),
    [(("1 star", "2 stars", "3 stars", "4 stars"), {}), (("egg", "chick", "pullet", "hen"), {"ordinal": True})],
)
def test_a_check_of_a_scale_measures_distances_and_never_merges_neighbours(labels, flags):
    result, far = check_stars(labels, **flags)
    ordinal = result["ordinal"]
    assert ordinal["order"] == list(labels)
    assert (ordinal["near_misses"], ordinal["far_misses"]) == (100, far)
    assert ordinal["mean_distance"] == pytest.approx((100 + 3 * far) / 400)

    errors = result.table("errors")
    far_reasons = errors[errors.label == labels[3]].reason.value_counts().to_dict()
    assert {each["reason"]: each["errors"] for each in ordinal["reasons"]} == far_reasons
    assert not [cause for cause in result["causes"] if "merge" in cause["remedy"]]
    assert f"Two or more steps off: {far} (" in str(result)
    listing = result.report().partition('id="errors"')[2].partition("</section>")[0]
    position = re.search(r'value="(\d)" data-value="Two steps or more"', listing)[1]
    assert len(re.findall(rf'data-keys="\S+ \S+ \S+ {position}[ "]', listing)) == far
