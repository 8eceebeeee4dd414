"""A function that answers at random is noticed, and its noise is not presented as a reason."""

import numpy as np
import pytest

import trader_jax as tj

TEXTS = [f"the {word} film, number {number}." for number in range(100) for word in ("good", "dull")]
DATA = {"text": TEXTS, "label": ["pos", "neg"] * 100}


def sampling(flips, seed=0):
    """Says whether a text has the word "good", and in this share of its answers the opposite."""
    random = np.random.default_rng(seed)
    return tj.wrap(
        lambda texts: [float(("good" in text) != (random.random() < flips)) for text in texts], ["neg", "pos"]
    )


def says_random(result):
    return any("answers at random" in note for note in result["notes"])


def changed_by(result, edit):
    return next(each["value"] for each in result["measurements"] if each["name"] == f"changed_by_{edit}")


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_not_fragility(seed):
    random = np.random.default_rng(seed)

    def by_number(texts):
        """Reads only digits, which no edit touches."""
        return [float(("1" in text) != (random.random() < 0.3)) for text in texts]

    result = tj.check(tj.wrap(by_number, ["neg", "pos"]), DATA)
    assert says_random(result) and "fragile" not in [cause["kind"] for cause in result["causes"]]
    assert changed_by(result, "typo") < 0.15


def test_fragility_is_still_found_under_noise():
    result = tj.check(sampling(0.05), DATA)
    assert says_random(result) and ["upper_case"] in [cause["items"] for cause in result["causes"]]


def test_pure_noise_gets_no_reasons():
    explained = tj.explain(sampling(0.5), TEXTS[:6])
    assert says_random(explained)
    for entry in explained["explanations"]:
        assert not any(word["weight"] for word in entry["words"]) and not entry["subset"] and not entry["flip"]
    assert "no words were found" in explained.report()
    audited = tj.audit(sampling(0.5), DATA, limit=30)
    assert says_random(audited) and not audited["suspects"]
    assert audited["sis"]["count"] == audited["sis"]["empty"] == 0


def test_a_real_reason_is_found_under_noise():
    entries = tj.explain(sampling(0.05), TEXTS[:12:2])["explanations"]
    right = [entry for entry in entries if entry["prediction"] == "pos"]
    assert len(right) > 3
    for entry in right:
        assert (
            [word["word"] for word in entry["words"] if word["weight"]] == entry["subset"] == entry["flip"] == ["good"]
        )


def test_a_steady_function_is_not_called_random():
    assert not any(says_random(verb(sampling(0), DATA)) for verb in (tj.check, tj.audit))
