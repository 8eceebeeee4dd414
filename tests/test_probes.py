import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_corpus, random_model

import trader_jax as tj
from trader_jax.probes.masking import masked_probabilities

KEY = jax.random.key(0)


def brute_force(score, active, threshold):
    def value(positions):
        return score(np.isin(np.arange(len(active)), positions))

    numbers = np.full(len(active), -1)
    remaining = list(np.flatnonzero(active))
    while remaining and value([]) < threshold <= value(remaining):
        left = list(remaining)
        order = []
        while left:
            order.append(max(left, key=lambda one: (value([other for other in left if other != one]), -one)))
            left.remove(order[-1])
        subset = next(order[-size:] for size in range(1, len(order) + 1) if value(order[-size:]) >= threshold)
        numbers[subset] = numbers.max() + 1
        remaining = [position for position in remaining if position not in subset]
    return numbers


def quadratic(linear, pairs, keep):
    return keep @ linear + keep @ pairs @ keep


def problems(size, count):
    """Whole numbers, so that ties and scores equal to the threshold are common. Pairs make it non-monotonic."""
    random = np.random.default_rng(size)
    pairs = random.integers(-1, 2, (count, size, size)) * (random.random((count, size, size)) < 2 / size)
    return (
        random.integers(-1, 4, (count, size)),
        pairs,
        random.random((count, size)) < 0.8,
        random.integers(0, 7, count),
    )


@pytest.mark.parametrize(("size", "count"), [(1, 20), (3, 100), (9, 200), (37, 6)])
def test_exact_search_equals_brute_force_under_jit_and_vmap(size, count):
    def search(linear, pairs, active, threshold):
        return tj.sis_collection(lambda keep: quadratic(linear, pairs, keep), active, threshold)

    cases = problems(size, count)
    found = jax.jit(jax.vmap(search))(*cases)
    assert found.dtype == jnp.int32 and (found >= 0).any()
    for ours, (linear, pairs, active, threshold) in zip(found, zip(*cases, strict=True), strict=True):
        np.testing.assert_array_equal(ours, brute_force(lambda keep: quadratic(linear, pairs, keep), active, threshold))  # noqa: B023


@pytest.mark.parametrize(
    "search", [tj.sis_collection, lambda *given: tj.fast_sis(*given, exact_from=4)], ids=["exact", "fast"]
)
def test_subsets_are_sufficient_and_disjoint_and_the_rest_is_not(search):
    cases = problems(24, 100)
    found = jax.jit(jax.vmap(lambda a, b, active, at: search(lambda keep: quadratic(a, b, keep), active, at + 0.5)))(
        *cases
    )
    assert found.max() > 2
    for numbers, linear, pairs, active, threshold in zip(np.asarray(found), *cases, strict=True):
        assert (numbers[~active] == -1).all()
        assert all(quadratic(linear, pairs, numbers == number) > threshold for number in range(numbers.max() + 1))
        assert quadratic(linear, pairs, active & (numbers < 0)) <= threshold


def test_edge_cases_of_the_search():
    everything = np.ones(4, bool)
    assert tj.sis_collection(lambda keep: 1.0 + keep.sum(), everything, 1).tolist() == [-1] * 4
    assert tj.sis_collection(jnp.sum, ~everything, 1).tolist() == [-1] * 4
    assert tj.sis_collection(jnp.sum, everything[:0], 1).tolist() == []
    assert tj.sis_collection(lambda keep: jnp.where(keep.all(), 0, -jnp.inf), everything, 0).tolist() == [0] * 4
    assert tj.sis_collection(lambda keep: jnp.where(keep[1], 1.0, jnp.nan), everything, 1).tolist() == [-1, 0, -1, -1]


def test_fast_search_finds_the_few_positions_that_matter_in_a_long_input():
    weights = np.random.default_rng(0).normal(0, 0.01, 400)
    weights[[7, 150, 399]] = 1
    found = tj.fast_sis(lambda keep: keep @ weights, np.ones(400, bool), 2.5, max_subsets=1)
    assert np.flatnonzero(found == 0).tolist() == [7, 150, 399]


def test_fast_search_tries_again_where_the_gradient_at_the_mask_says_nothing():
    matter = np.arange(200) % 4 == 1
    # This curve is flat at 0 and at 1.
    found = tj.fast_sis(lambda keep: (3 * keep**2 - 2 * keep**3) @ matter, np.ones(200, bool), 50, max_subsets=1)
    assert (found[matter] == 0).all() and (found == 0).sum() <= 52


@jax.default_matmul_precision("highest")
def test_the_corpus_search_equals_brute_force_over_whole_words():
    model = random_model("gru", seed=2)
    plain = random_corpus(30, longest=20, shortest=0)
    # The first token is special, and the others pair up into words.
    numbers = [(np.arange(length) - 1) // 2 for length in plain.lengths]
    corpus = tj.Corpus.from_texts([plain[row] for row in range(30)], words=numbers)
    forward = jax.jit(lambda ids, length, keep: jax.nn.softmax(model(ids[None], length[None], keep[None]))[0])
    found = tj.search_subsets(model.scorer(model.table[...].mean(axis=0)), corpus, 0.5, exact=True, max_subsets=None)
    assert sum(len(text.subsets) for text in found) > 5
    for row, (text, words) in enumerate(zip(found, numbers, strict=True)):

        def score(keep, row=row, text=text, words=words):
            ids, tokens = (np.pad(each, (0, 20 - len(words))) for each in (corpus[row], np.append(keep, True)[words]))
            return forward(ids, np.int32(len(words)), tokens)[text.target]

        expected = brute_force(score, np.ones(words.max(initial=-1) + 1, bool), 0.5)
        assert [list(subset.positions) for subset in text.subsets] == [
            np.flatnonzero(expected == number).tolist() for number in range(expected.max(initial=-1) + 1)
        ]


@pytest.mark.parametrize(("rate", "hidden"), [(0, 0), (0.15, 2), (0.4, 4), (0.8, 8), (1, 10)])
def test_masking_hides_an_exact_count_evenly_and_spares_the_rest(rate, hidden):
    maskable = np.array([False, *[True] * 10, False, False])
    keep = jax.jit(jax.vmap(tj.mask_tokens, (0, None, None)))(jax.random.split(KEY, 2000), maskable, rate)
    assert ((~keep).sum(axis=1) == hidden).all() and keep[:, ~maskable].all()
    np.testing.assert_allclose((~keep).mean(axis=0)[maskable], hidden / 10, atol=0.04)


def test_whole_word_masking_takes_all_pieces_together():
    words = np.array([-1, 0, 0, 0, 1, 2, 2, 3, 4, 4, -1])
    for keep in np.asarray(
        jax.vmap(lambda key: tj.mask_tokens(key, words >= 0, 0.4, words))(jax.random.split(KEY, 50))
    ):
        assert len(set(words[~keep])) == 2 and not set(words[~keep]) & set(words[keep]) and keep[[0, -1]].all()


def test_a_masked_token_is_its_replacement():
    model = random_model()
    corpus = random_corpus(20)
    score = model.scorer(model.table[4])
    replaced = tj.Corpus.from_texts([np.full(length, 4) for length in corpus.lengths])
    np.testing.assert_allclose(
        masked_probabilities(score, corpus, KEY, 1), masked_probabilities(score, replaced, KEY, 0), atol=1e-6
    )


@pytest.mark.parametrize(("kind", "exact"), [("lstm", True), ("gru", False)])
def test_reusing_prefixes_finds_what_the_general_search_finds(kind, exact):
    model = random_model(kind, outputs=2, hidden=8)
    random = np.random.default_rng(0)
    # Gates that forget little, so that every word counts and no two removals tie.
    own = model.network.directions[0]
    own.bias[...] = own.bias[...].at[8:16].add(2)
    model.network.head[...] *= 40
    texts = [random.integers(30, size=size) for size in random.integers(34, 47, 12)] + [[3], [4, 5], []]
    words = [np.cumsum(random.random(len(text)) < 0.9) for text in texts]
    corpus = tj.Corpus.from_texts(texts, words=[own - own[:1] - (len(own) > 2) for own in words])
    # A long text that is all masked is then undecided, so that few subsets are empty.
    model.network.head_bias[...] -= model.network(np.zeros((1, 40, 5), np.float32), np.array([40]))[0]
    score = model.scorer(np.zeros(5, np.float32))
    ours, general = (
        tj.search_subsets(own, corpus, 0.8, exact=exact)
        for own in (score, jax.tree_util.Partial(lambda *given: score(*given)))
    )
    assert sum(text.status == "found" for text in ours) >= 3
    assert [([s.positions for s in text.subsets], text.passes) for text in ours] == [
        ([s.positions for s in text.subsets], text.passes) for text in general
    ]
