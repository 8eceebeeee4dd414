import itertools

import jax
import numpy as np
import pytest

import trader_jax as tj
from trader_jax.data.batching import Packing, mixed_packing, mixed_rows, place_after
from trader_jax.data.packed_batches import packed_rows, packing_of
from trader_jax.models.inference import outputs
from trader_jax.models.networks.transformer import Transformer
from trader_jax.models.networks.transformer_blocks import TransformerConfig
from trader_jax.probes import search
from trader_jax.probes.large_models import bisect_subsets, grow_subsets
from trader_jax.training.tasks.losses import class_loss
from trader_jax.training.tasks.masked import MaskedObjective


def small_bert(family="bert", inner=16):
    random = np.random.default_rng(0)
    plan = TransformerConfig(
        family, 8, 2, 2, inner, "gelu", 1e-5, "classification", 2, positions=32, segments=2, separator=3
    )
    return Transformer(plan, 20, lambda _, shape: random.normal(0, 0.7, shape).astype(np.float32))


def texts(count, shortest=1):
    random = np.random.default_rng(1)
    return tj.Corpus.from_texts(
        [random.integers(20, size=n) for n in random.integers(shortest, shortest + 11, count)], np.arange(count) % 2
    )


@pytest.mark.parametrize("seed", range(5))
def test_batches_hold_every_text_within_their_capacity(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, [3, 40, 2000][seed % 3], [5, 700][seed % 2])
    batches = list(packed_rows(lengths))
    assert sorted(row for rows, _ in batches for row in rows if row >= 0) == list(range(len(lengths)))
    for rows, width in batches:
        own, packing, end = lengths[rows[rows >= 0]], packing_of(len(rows), width), 0
        for length in own:
            end = place_after(end, length, width) + length
        assert own.max() <= width and own.sum() <= packing.tokens and end <= packing.rows * width
    epoch = np.array(list(itertools.islice(mixed_rows(lengths, 16, random), -(-len(lengths) // 16))))
    assert (
        set(epoch.ravel()) == set(range(len(lengths)))
        and lengths[epoch].sum(axis=1).max() <= mixed_packing(lengths, 16, 2000).tokens
    )


def test_short_texts_fill_batches_of_one_shape():
    lengths = np.random.default_rng(0).integers(6, 60, 2000)
    batches = list(packed_rows(lengths))
    ((size, width),) = {(len(rows), width) for rows, width in batches}
    assert lengths.sum() > 0.97 * len(batches) * packing_of(size, width).tokens


@pytest.mark.parametrize("family", ["bert", "gpt2", "xlnet"])
@jax.enable_x64(True)
def test_packing_changes_neither_loss_nor_gradients(family):
    # Packing adds in another order. In float32 that rounding would hide a small fault.
    network = jax.tree.map(lambda leaf: leaf.astype(np.float64), small_bert(family))
    corpus = texts(30)
    batch = corpus.batch(next(mixed_rows(corpus.lengths, 6, np.random.default_rng(0))), 16)

    def step(packing):
        # Too small a rate to drop anything, but it takes the path of training.
        objective = MaskedObjective(class_loss, None, dropout_rate=1e-9, packing=packing)
        return jax.tree.leaves(
            jax.jit(jax.value_and_grad(lambda own: objective(own, batch, jax.random.key(0))))(network)
        )

    packing = mixed_packing(corpus.lengths, 6, 16)
    assert packing.rows < 6
    for padded, packed in zip(step(None), step(packing), strict=True):
        np.testing.assert_allclose(padded, packed, rtol=0, atol=1e-10)


@jax.enable_x64(True)
def test_scoring_a_wide_network_packed_changes_neither_logits_nor_their_slopes():
    network = jax.tree.map(lambda leaf: leaf.astype(np.float64), small_bert(inner=2048))
    corpus = texts(12, shortest=0)
    ((rows, width),) = packed_rows(corpus.lengths)
    batch = corpus.batch(rows, width)

    @jax.jit
    def with_slopes(own):
        logits, backward = jax.vjp(lambda keep: own(batch.ids, batch.lengths, keep), np.full(batch.ids.shape, 0.7))
        return logits, *backward(logits)

    for padded, packed in zip(
        with_slopes(network), with_slopes(network.packed(packing_of(len(rows), width))), strict=True
    ):
        assert np.abs(padded).max() > 0.01
        np.testing.assert_allclose(padded, packed, rtol=0, atol=1e-9)


@pytest.mark.parametrize("packing", [Packing(8), Packing(96, 1)])
def test_a_batch_that_does_not_fit_its_packing_gives_no_number(packing):
    batch = texts(6).batch(np.arange(6), 16)
    network = small_bert("gpt2").packed(packing)
    assert np.isnan(jax.jit(lambda own: own(batch.ids, batch.lengths))(network)).any()


@pytest.mark.parametrize("seed", range(10))
def test_grown_subsets_of_an_additive_score_are_as_small_as_brute_force_finds(seed):
    weights = np.random.default_rng(seed).normal(0.5, 1, 10)
    threshold = 0.8 * weights.sum()

    def answer(masks, slope):
        return np.array([weights if slope else mask @ weights for _, mask in masks])

    (numbers,), _ = grow_subsets(answer, np.array([10]), np.array([threshold]), None)
    sets = np.array(list(itertools.product([0, 1], repeat=10))[1:])
    assert (numbers == 0).sum() == sets[sets @ weights >= threshold].sum(axis=1).min()
    assert all(weights[numbers == number].sum() >= threshold for number in range(numbers.max() + 1))


@pytest.mark.parametrize("seed", range(10))
def test_bisected_subsets_of_an_additive_score_are_within_one_round_of_brute_force(seed):
    random = np.random.default_rng(seed)
    weights = [random.exponential(size=count) for count in (1, 2, 5, 12)]
    thresholds = np.array([random.uniform(0.1, 1) * own.sum() for own in weights])

    def answer(masks, slope):
        return np.array([np.resize(weights[text], 12) if slope else mask @ weights[text] for text, mask in masks])

    found = bisect_subsets(answer, np.array(list(map(len, weights))), thresholds, 0.3)
    for own, threshold, numbers in zip(weights, thresholds, found.positions, strict=True):
        sets = np.array(list(itertools.product([0, 1], repeat=len(own))))
        assert own[numbers == 0].sum() >= threshold
        assert int(0.7 * (numbers == 0).sum()) < sets[sets @ own >= threshold].sum(axis=1).min()


def test_a_large_models_coarse_subsets_suffice_and_take_fewer_passes(monkeypatch):
    network = small_bert()
    corpus = texts(40, shortest=20)
    blank = network.table[...][0]
    network.head.bias[...] -= np.median(outputs(network, corpus), axis=0)
    corpus = corpus.relabelled(outputs(network, corpus).argmax(axis=1))
    judge = jax.tree_util.Partial(search.class_odds, network.scorer(blank))
    by_rounds = search.search_rows(judge, corpus, 0.01, exact_from=0, drop=0.3)
    monkeypatch.setattr(search, "LARGE_MODEL", 0)
    monkeypatch.setattr(search, "BISECTED_TOGETHER", 4)
    bisected = search.search_rows(judge, corpus, 0.01, exact_from=0, drop=0.3)
    assert [text.status for text in bisected] == [text.status for text in by_rounds]
    assert 2 * sum(text.passes for text in bisected) < sum(text.passes for text in by_rounds)
    rows = np.array([row for row, text in enumerate(bisected) if text.subsets])
    keep = np.array([np.isin(np.arange(32), bisected[row].subsets[0].positions) for row in rows])
    batch = corpus.batch(rows, 32)
    assert len(rows) > 4 and keep.sum() < batch.lengths.sum() / 2
    assert (network(batch.ids, batch.lengths, keep, blank).argmax(axis=1) == batch.labels).all()


def test_a_large_models_subsets_suffice_have_no_spare_word_and_take_fewer_passes(monkeypatch):
    network = small_bert()
    corpus = texts(40, shortest=20)
    blank = network.table[...][0]
    # Half of the texts then go to each class.
    network.head.bias[...] -= np.median(outputs(network, corpus), axis=0)
    exact = tj.search_subsets(network.scorer(blank), corpus, 0.501, exact=True)
    monkeypatch.setattr(search, "LARGE_MODEL", 0)
    grown = tj.search_subsets(network.scorer(blank), corpus, 0.501)
    assert [text.status for text in grown] == [text.status for text in exact] and sum(
        bool(t.subsets) for t in grown
    ) > 3
    assert sum(text.passes for text in grown) < sum(text.passes for text in exact)
    probabilities = jax.jit(lambda batch, keep: jax.nn.softmax(network(batch.ids, batch.lengths, keep, blank)))
    for row, text in enumerate(grown):
        for positions, _ in text.subsets:
            keep = np.isin(np.arange(32), positions) & (np.arange(32) != np.arange(33)[:, None])
            found = np.asarray(probabilities(corpus.batch(np.full(33, row), 32), keep))[:, text.target]
            assert found[32] >= 0.501 > found[list(positions)].max()
