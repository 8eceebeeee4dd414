"""The probes that need only a model's probabilities, and the neutral replacement."""

import itertools
import json

import jax
import numpy as np
import pytest
from helpers import random_model
from scipy.special import expit, logit
from test_probes import brute_force

import trader_jax as tj
from trader_jax.data.tokenizer import PAIR_MARK, WordTokenizer
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.text_model import TextModel
from trader_jax.probes.replacement import replacement_vector
from trader_jax.probes.text_probe import TextProbe
from trader_jax.runtime.checkpointer import Checkpointer

# Before a search, some texts are asked about twice, to see whether the answers vary.
NOISE_TEST_CALLS = 2


class Quadratic:
    """A model of texts like `w0 w3 w4`, in which pairs of words count too. It logs its calls."""

    def __init__(self, words, seed=0, interaction=1.0, bias=0.0):
        random = np.random.default_rng(seed)
        self.linear = random.normal(0.3, 1, words)
        self.bias = bias
        self.calls = []
        self.pairs = interaction * random.normal(size=(words, words)) * (random.random((words, words)) < 2 / words)
        self.model = FunctionModel(self, ("no", "yes"), batch_size=10_000)

    def odds(self, keep):
        return keep @ self.linear + keep @ self.pairs @ keep + self.bias

    def __call__(self, texts):
        self.calls.append(texts)
        present = ([int(word[1:]) for word in text.split() if word.startswith("w")] for text in texts)
        odds = np.array([self.odds(np.isin(np.arange(len(self.linear)), words)) for words in present])
        return expit(np.column_stack([-odds, odds]))


def spelled(numbers):
    return " ".join(f"w{number}" for number in numbers)


def random_texts(count, words, length):
    return [spelled(np.random.default_rng(seed).choice(words, length, replace=False)) for seed in range(count)]


@pytest.mark.parametrize("seed", range(12))
def test_short_texts_get_the_subsets_of_brute_force(seed):
    function = Quadratic(9, seed)
    (text,) = TextProbe(function.model, [spelled(range(9))], 0.7, max_subsets=None).search(np.arange(1)).results
    sign = 1 if function.odds(np.ones(9)) > 0 else -1
    numbers = brute_force(lambda keep: sign * function.odds(keep), np.ones(9, bool), logit(0.7))
    expected = [tuple(np.flatnonzero(numbers == number)) for number in range(numbers.max() + 1)]
    assert [subset.positions for subset in text.subsets] == expected
    assert text.status == ("found" if expected else "below_threshold")


def test_a_long_text_costs_far_less_and_gets_the_smallest_subset():
    function = Quadratic(200, interaction=0)
    function.linear /= 8
    (text,) = TextProbe(function.model, [spelled(range(200))]).search(np.arange(1)).results
    best = np.argsort(-function.linear)
    needed = np.searchsorted(function.linear[best].cumsum(), logit(0.9)) + 1
    assert text.subsets[0].positions == tuple(sorted(best[:needed])) and text.passes < 200**2 / 2 / 15


def test_texts_share_calls_and_controls_are_rated():
    function = Quadratic(40)
    subsets = TextProbe(function.model, random_texts(30, 40, 10), 0.7).search(np.arange(30))
    assert len(subsets.word_sets()) > 15 and len(function.calls) <= 12 + NOISE_TEST_CALLS
    confidence, suffices = subsets.evaluate(subsets.word_sets())
    assert suffices.all() and confidence.tolist() == [
        text.subsets[0].confidence for text in subsets.results if text.subsets
    ]
    assert subsets.evaluate(subsets.random_word_sets(3, 0))[1].mean() < 0.5


@pytest.mark.parametrize("budget", [0, 30, 700, 4000])
def test_a_budget_is_kept_and_spent_on_whole_searches(budget):
    function = Quadratic(400)
    texts = random_texts(150, 400, 10)
    rows = np.arange(150)
    unlimited = TextProbe(Quadratic(400).model, texts, 0.7).search(rows).results
    limited = TextProbe(function.model, texts, 0.7, budget=budget).search(rows).results
    reached = [row for row in rows if limited[row].status != "not_reached"]
    assert function.model.calls <= len(texts) + budget and len(reached) < len(texts)
    assert all(limited[row] == unlimited[row] for row in reached)
    assert sum(limited[row].passes for row in reached) >= budget - 2 * 60


def test_a_stopped_search_goes_on_without_asking_again():
    class Saved(Checkpointer):
        parts = {}  # noqa: RUF012

        def once(self, name, work):
            return (
                self.parts[name] if name in self.parts else self.parts.setdefault(name, json.loads(json.dumps(work())))
            )

    texts = random_texts(70, 40, 5)
    again = Quadratic(40)
    first, second = (
        TextProbe(function.model, texts, 0.7, checkpointer=Saved()).search(np.arange(70))
        for function in (Quadratic(40), again)
    )
    assert first.results == second.results and len(again.calls) == 1 + NOISE_TEST_CALLS


def test_a_model_that_needs_no_word_or_wavers_gets_no_subset():
    assert TextProbe(Quadratic(3, bias=30).model, ["w0 w1"]).search(np.arange(1)).results[0].status == "empty"

    seen = set()

    def wavering(texts):
        """Sure of a text only the first time."""
        answers = [0.99 if text and text not in seen else 0.5 for text in texts]
        seen.update(texts)
        return answers

    probe = TextProbe(FunctionModel(wavering, ("no", "yes"), batch_size=1), ["a b"])
    assert probe.search(np.arange(1)).results[0].status == "unconfirmed"


@pytest.mark.parametrize(("replacement", "replacement_word"), [("auto", None), ("mask", "[MASK]")])
def test_masking_is_exact_and_nested(replacement, replacement_word):
    function = Quadratic(10)
    probe = TextProbe(function.model, [spelled(range(10))], replacement=replacement)
    for rate in (0, 0.15, 0.4, 1):
        probe.masked_outputs(rate)
    texts = [call[0].split() for call in function.calls]
    kept = [set(words) - {replacement_word} for words in texts]
    assert [len(words) for words in kept] == [10, 8, 6, 0] and all(a > b for a, b in itertools.pairwise(kept))
    assert texts[2].count(replacement_word) == (4 if replacement_word else 0)
    with pytest.raises(tj.UserError, match="needs word vectors"):
        TextProbe(function.model, [], replacement="mean")


@pytest.mark.parametrize(("thresholds", "pairs"), [((), False), ((0.5,) * 3, True)])
def test_the_default_replacement_leans_to_no_class(thresholds, pairs):
    network = random_model(dim=20, hidden=12)
    network = network.with_table(network.table[...] + 0.4)
    tokenizer = WordTokenizer(tuple("abcdefghijklmnopqrstuvwxyzABCD"), 16, unknown=None)
    model = TextModel(network, tokenizer, ("x", "y", "z"), thresholds=thresholds)
    batch = tokenizer.corpus(["a b c", f"d e f{PAIR_MARK}g h i", "a " * 11]).batch(np.arange(3), 16)

    def highest(kind):
        logits = network(batch.ids, batch.lengths, 0 * batch.ids, replacement_vector(model, kind, 16, pairs))
        return (jax.nn.sigmoid if thresholds else jax.nn.softmax)(logits).max()

    assert highest("mean") > 0.55 and highest("auto") < 1 / 3 + 0.08
