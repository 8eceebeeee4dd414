"""PyTorch modules as people write them, against PyTorch's own answers and gradients."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import run, write_csv
from wrapping_helpers import (
    IDS,
    LABELS,
    TEXTS,
    WORDS,
    as_probabilities,
    assert_faithful,
    batch_of,
    loss,
    padded,
    token_ids,
)

from trader_jax import UserError, save_model, wrap
from trader_jax.data.record import SplitRecord
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Ability
from trader_jax.probes.search import search_subsets
from trader_jax.storage.opening import open_model

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")
nn = torch.nn
rnn = torch.nn.utils.rnn


class Net(nn.Module):
    """Layers by name, and a `forward` that is given as a function."""

    def __init__(self, function, **layers):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        for name, make in ({"embed": lambda: nn.Embedding(len(WORDS), 6, padding_idx=0)} | layers).items():
            self.add_module(name, make())

    def forward(self, *arguments, **keywords):
        return self.function(self, *arguments, **keywords)


def ids_only(**options):
    return lambda texts: torch.tensor(padded(texts, **options)[0])


def with_lengths(texts):
    return tuple(map(torch.tensor, padded(texts)))


def sorted_with_list(texts):
    ids, lengths = padded(sorted(texts, key=lambda text: -len(text.split())))
    return torch.tensor(ids).T, lengths.tolist()


def with_mask(texts):
    ids, lengths = padded(texts, unknown=0)
    return {"ids": torch.tensor(ids), "padding": torch.tensor(np.arange(ids.shape[1]) >= lengths[:, None])}


def with_offsets(texts):
    rows = [token_ids(text) for text in texts]
    return torch.tensor([n for row in rows for n in row], dtype=int), torch.tensor([0, *map(len, rows)][:-1]).cumsum(0)


def as_keras_does(texts):
    """Unknown words are dropped, and the end of a text is kept. No English word is known."""
    known = {"и": 2, "plot": 3, "great": 4, "dull": 5, "very": 6}
    rows = [[known[word] for word in text.split() if word in known][-3:] for text in texts]
    return np.array([[0] * (3 - len(row)) + row for row in rows])


def with_marks(texts):
    """Pairs only, between marks, as one dict. A batch has at least six columns."""
    pairs = [text.split(PAIR_MARK) for text in texts]
    rows = [[2, *token_ids(first), 3, *token_ids(second), 3] for first, second in pairs]
    width = max(6, *map(len, rows))
    return {"tokens": torch.tensor([row + [0] * (width - len(row)) for row in rows]), "normalise": True}


def last_state(net, ids):
    return net.head(net.lstm(net.embed(ids))[1][0][-1])


def attention(net, ids, lengths):
    packed = rnn.pack_padded_sequence(net.drop(net.embed(ids)), lengths, batch_first=True, enforce_sorted=False)
    states, _ = rnn.pad_packed_sequence(net.lstm(packed)[0], batch_first=True, total_length=ids.shape[1])
    net.kept = net.score(states).masked_fill(ids[..., None] == 0, -torch.inf).softmax(1)
    return net.head((net.kept * states).sum(1)), net.kept


def time_first(net, ids, lengths):
    return net.head(net.gru(rnn.pack_padded_sequence(net.embed(ids), lengths))[1][0]).squeeze().sigmoid()


def sorts_inside(net, ids, lengths):
    order = lengths.argsort().flip(0)
    state = net.gru(rnn.pack_padded_sequence(net.embed(ids[order].T), lengths[order]))[1][0]
    return net.head(state[order.argsort()]).log_softmax(-1)


def convolution(net, ids):
    return net.head(net.norm(net.conv(net.embed(ids).transpose(1, 2)).relu().amax(2)))


def self_attention(net, ids, padding):
    states = net.encoder(net.embed(ids) + net.places(torch.arange(ids.shape[1])), src_key_padding_mask=padding)
    return {"logits": net.head(states[:, 0]), "states": states}


def lstm(**options):
    return lambda: nn.LSTM(6, 4, **{"batch_first": True} | options)


def head(inputs=4, outputs=2):
    return lambda: nn.Linear(inputs, outputs)


def attention_net():
    layers = {"lstm": lstm(bidirectional=True, num_layers=2), "score": head(8, 1), "drop": lambda: nn.Dropout(0.3)}
    return Net(attention, head=head(8), **layers)


def convolution_net():
    return Net(convolution, conv=lambda: nn.Conv1d(6, 4, 3), norm=lambda: nn.BatchNorm1d(4), head=head(4, 1))


def two_layers():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2))


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 1, enable_nested_tensor=False)


def frozen_table():
    return nn.Embedding.from_pretrained(torch.randn(len(WORDS), 6))


def bag():
    return nn.EmbeddingBag(len(WORDS), 4, sparse=True)


def gru():
    return nn.GRU(6, 4)


# Each has its module, its encode, and the widths of its states.
NETWORKS = {
    "fixed_left": (lambda: Net(last_state, lstm=lstm(), head=two_layers), ids_only(width=12, left=True), [4]),
    "reads_padding": (lambda: Net(last_state, embed=frozen_table, lstm=lstm(), head=head()), ids_only(), [4]),
    "drops_unknown": (lambda: Net(last_state, lstm=lstm(), head=head()).double(), as_keras_does, [4]),
    "narrow_texts": (convolution_net, lambda texts: nn.functional.pad(ids_only()(texts), (0, 2)), []),
    "attention": (attention_net, with_lengths, [8]),
    "time_first": (lambda: Net(time_first, gru=gru, head=head(4, 1)), sorted_with_list, [4]),
    "sorts_inside": (lambda: Net(sorts_inside, gru=gru, head=head()), with_lengths, [4]),
    "convolution": (convolution_net, ids_only(width=40), []),
    "self_attention": (
        lambda: Net(self_attention, places=lambda: nn.Embedding(50, 6), encoder=encoder, head=head(6)),
        with_mask,
        [6],
    ),
    "bag": (lambda: Net(lambda net, *bags: net.head(net.embed(*bags)), embed=bag, head=head()), with_offsets, []),
}


def own_output(net, encoded):
    encoded = torch.tensor(encoded) if isinstance(encoded, np.ndarray) else encoded
    net = copy.deepcopy(net, {id(getattr(net, "kept", None)): None}).eval()
    output = net(**encoded) if isinstance(encoded, dict) else net(*encoded if isinstance(encoded, tuple) else [encoded])
    return output["logits"] if isinstance(output, dict) else output[0] if isinstance(output, tuple) else output


@pytest.fixture(scope="module")
def attending():
    return wrap(attention_net(), LABELS, with_lengths)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_module_is_run_and_trained_exactly(name):
    make, encode, widths = NETWORKS[name]
    net = make()
    model = wrap(net, LABELS, encode)

    def answer(net, text):
        return as_probabilities(own_output(net, encode([text])).detach(), squashed=name == "time_first")

    assert_faithful(model, net, answer)
    assert list(model.classifier.state_blocks.values())[1:] == widths
    assert bool(model.origin["notes"]) == (name in ("reads_padding", "narrow_texts"))
    assert net.training and not any(layer._forward_hooks or "forward" in vars(layer) for layer in net.modules())
    assert np.isfinite(model.probabilities(["", "good"])).all()


def test_gradients_are_pytorchs_own_under_vmap(attending):
    net = attending.unwrap()
    batch = batch_of(attending)
    (-net(*with_lengths(TEXTS))[0].log_softmax(-1)[:, 0].sum()).backward()
    expected = [parameter.grad for parameter in net.parameters()]
    rows = jax.tree.map(lambda leaf: leaf[:, None], batch)
    for_each_text = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(attending.classifier, rows)
    twins = jax.tree.map(lambda leaf: jnp.stack([leaf * 2, leaf]), attending.classifier)
    for_each_twin = jax.jit(jax.vmap(jax.grad(loss), (0, None)))(twins, batch)
    for own, texts, twin in zip(expected, *map(jax.tree.leaves, (for_each_text, for_each_twin)), strict=True):
        np.testing.assert_allclose(texts.sum(axis=0), own, atol=1e-5)
        np.testing.assert_allclose(twin[1], own, atol=1e-5)


def test_dropout_is_the_same_in_the_answer_and_its_gradient(attending):
    network = attending.classifier
    batch = batch_of(attending)

    @jax.jit
    @jax.value_and_grad
    def total(vectors, key):
        return network.read(vectors, *batch[:2], lambda x, _: x * jax.random.bernoulli(key, 0.9, x.shape))[:, 0].sum()

    vectors = network.embed(batch.ids)
    state = torch.get_rng_state()
    (value, gradient), (other, _) = (total(vectors, jax.random.key(seed)) for seed in (0, 1))
    moved, _ = total(vectors + 0.01 * gradient / (gradient**2).sum() ** 0.5, jax.random.key(0))
    np.testing.assert_allclose(moved - value, 0.01 * (gradient**2).sum() ** 0.5, rtol=0.05)
    assert value != other and torch.equal(state, torch.get_rng_state())


def test_a_trace_holds_the_answer_for_each_beginning():
    make, encode, _ = NETWORKS["fixed_left"]
    net = make()
    model = wrap(net, LABELS, encode)
    batch = batch_of(model)
    words = TEXTS[3].split()
    steps = jax.jit(lambda network: network.steps(network.embed(batch.ids), batch.ids, batch.lengths))(model.classifier)
    beginnings = encode([" ".join(words[: end + 1]) for end in range(len(words))])
    states = net.lstm(net.embed(beginnings))[1][0][0].detach()
    np.testing.assert_allclose(steps.logits[3, : len(words)], net(beginnings).detach(), atol=1e-5)
    np.testing.assert_allclose(steps.states[3, 1 : len(words), 6:], states[:-1], atol=1e-5)
    np.testing.assert_allclose(steps.final, net(encode(TEXTS)).detach(), atol=1e-5)


@pytest.mark.slow
def test_subsets_are_sufficient_in_pytorch():
    def counting(net, ids):
        return net.embed(ids).sum(1)

    net = Net(counting, embed=lambda: nn.Embedding.from_pretrained(torch.zeros(len(WORDS), 2)))
    net.embed.weight[IDS["great"], 1] = net.embed.weight[IDS["dull"], 0] = 5
    model = wrap(net, LABELS, ids_only())
    texts = ["a very " * 2 + "very dull" + " film" * 34, "the film " * 19 + "great plot"]
    searched = search_subsets(model.scorer("zero"), model.tokenizer.corpus(texts), 0.9)
    assert [text.subsets[0].positions for text in searched] == [(5,), (38,)]


def test_threads_do_not_wait_for_each_other(attending):
    """Arrays of this size are copied on XLA's own threads by `jax.pure_callback`, which then hangs on one core."""
    batch = attending.tokenizer.corpus(["good film " * 64] * 128).batch(np.arange(128), 128)
    gradient = jax.jit(jax.grad(loss))
    with ThreadPoolExecutor(3) as pool:
        tables = list(pool.map(lambda _: np.asarray(gradient(attending.classifier, batch).table[...]), range(3)))
    assert tables[0].any() and all(np.array_equal(tables[0], table) for table in tables)


def test_tokens_are_aligned_with_words():
    def cleaning(texts):
        return ids_only(width=8)([text.replace("<br />", " ").replace(",", " , ").replace("!", "") for text in texts])

    tokenizer = wrap(convolution_net(), LABELS, cleaning).tokenizer
    encoded = tokenizer.encode(f"Good, <br /> zebra-film{PAIR_MARK}plot!")
    assert encoded.words == ["Good", ",", "zebra-film", "plot"] and encoded.parts == [0, 0, 0, 1]
    assert encoded.ids.tolist() == [IDS["good"], IDS[","], 1, IDS["plot"]] and not encoded.truncated
    assert tokenizer.encode(TEXTS[0]).words == TEXTS[0].split()[:8] and tokenizer.is_truncated(TEXTS[0])
    assert (tokenizer.unknown, tokenizer.mask, tokenizer.max_length) == (1, None, 8)
    assert all(IDS[word] == number for number, word in tokenizer.whole_words().items())
    assert tokenizer.whole_words()[IDS["dull"]] == "dull"


def test_an_encode_may_take_only_pairs():
    class Whole(Net):
        def forward(self, batch):
            return self.head(self.embed(batch["tokens"]).sum(1))

    net = Whole(None, head=head(6))
    pairs = [text + PAIR_MARK + "great plot" for text in TEXTS[1:3]]
    model = wrap(net, LABELS, with_marks)
    np.testing.assert_allclose(model.probabilities(pairs), net(with_marks(pairs)).softmax(1).detach(), atol=1e-5)
    assert model.tokenizer.encode(pairs[1]).numbers.tolist() == [-1, 0, -1, 1, 2, -1] and not model.origin["notes"]


def with_capitals(texts):
    return ids_only(width=20)(texts), torch.tensor([[float(sum(map(str.isupper, text)))] for text in texts])


UNADAPTABLE = {
    "value 2 is not a mask": (lambda net, ids, capitals: net.embed(ids).mean(1)[:, :2] * capitals, with_capitals),
    "one embedding layer": (lambda net, ids: (net.embed(ids) @ net.embed.weight.T).mean(1)[:, 2:4], ids_only(width=20)),
    "batch_first": (lambda net, ids: net.gru(net.embed(ids))[0][:, 0, :2], ids_only(width=20)),
}


@pytest.mark.parametrize("reason", UNADAPTABLE)
def test_what_cannot_be_adapted_is_still_exact(reason):
    function, encode = UNADAPTABLE[reason]
    net = Net(function, gru=gru)
    with pytest.warns(UserWarning, match=reason):
        model = wrap(net, LABELS, encode)
    assert reason in model.origin["notes"][0] and model.lacks(Ability.TRAINING)
    expected = np.concatenate([as_probabilities(own_output(net, encode([text])).detach()) for text in TEXTS])
    np.testing.assert_allclose(model.probabilities(TEXTS), expected, atol=1e-5)


def test_small_logits_are_not_taken_for_probabilities():
    net = Net(lambda net, ids: net.head(net.embed(ids).mean(1)), head=head(6, 1))
    nn.init.constant_(net.head.bias, 0.5), nn.init.constant_(net.head.weight, 0.01)
    expected = net(ids_only(width=20)(TEXTS)).sigmoid().detach()
    np.testing.assert_allclose(wrap(net, LABELS, ids_only(width=20)).probabilities(TEXTS)[:, 1:], expected, atol=1e-6)
    np.testing.assert_allclose(
        wrap(net, ["a"], ids_only(width=20), multi_label=True).probabilities(TEXTS), expected, 1e-5
    )
    assert wrap(net, ["score"], ids_only(width=20)).is_regression


def test_mistakes_are_named():
    net = attention_net()
    for labels, encode, message in [
        (None, with_lengths, "labels="),
        (["a", "b", "c"], with_lengths, "Check labels"),
        (LABELS, None, "Give wrap an encode"),
        (LABELS, lambda texts: [IDS[text] for text in texts], "encode raised KeyError"),
        (LABELS, ids_only(), "missing 1 required"),
    ]:
        with pytest.raises(UserError, match=message):
            wrap(net, labels, encode)
    make, encode, _ = NETWORKS["self_attention"]
    with pytest.raises(UserError, match="Take the words out there"):
        wrap(net, LABELS, with_lengths).tokenizer.ignoring(["plot"])
    with pytest.raises(UserError, match="index out of range"):
        wrap(make(), LABELS, encode).probabilities("good " * 60)


def test_saved_weights_open_only_beside_the_users_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path.parent)
    script = tmp_path / "mine.py"
    script.write_text(
        "from test_wrapped_pytorch import *\ndef load(): return wrap(attention_net(), LABELS, with_lengths)\n"
        "def other(): return wrap(convolution_net(), LABELS, ids_only(width=9))\n"
    )
    model = open_model(f"{script}:load")
    changed = model.retrained(
        jax.tree.map(lambda leaf: leaf * 2, model.classifier), SplitRecord(trained=frozenset({7}))
    )
    save_model(changed, tmp_path / "fixed")
    reopened = open_model(f"{script}:load@{tmp_path / 'fixed'}")
    np.testing.assert_array_equal(reopened.probabilities(TEXTS), changed.probabilities(TEXTS))
    assert reopened.record == changed.record
    net = attention_net().eval()
    net.load_state_dict(safetensors_torch.load_file(tmp_path / "fixed/wrapped/model.safetensors"))
    np.testing.assert_allclose(net(*with_lengths(TEXTS))[0].softmax(1).detach(), changed.probabilities(TEXTS), 1e-4)
    with pytest.raises(UserError, match="FUNCTION@"):
        open_model(tmp_path / "fixed")
    with pytest.raises(UserError, match="do not fit"):
        open_model(f"{script}:other@{tmp_path / 'fixed'}")


@pytest.mark.slow
def test_the_trader_method_changes_one_tensor_and_its_score_is_pytorchs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path.parent)
    script = tmp_path / "mine.py"
    script.write_text(
        "from test_wrapped_pytorch import *\ndef load():\n    net = attention_net()\n"
        "    for name, each in net.named_parameters(): each.data *= 0 if 'bias' in name else 4\n"
        "    return wrap(net, LABELS, with_lengths)"
    )
    random = np.random.default_rng(0)
    labels = random.choice(LABELS, 300)
    rows = [(" ".join([*random.choice(WORDS[10:], 5), {"neg": "bad", "pos": "good"}[n]]), n) for n in labels]
    parts = {"data": rows[:200], "validation_data": rows[200:250], "test_data": rows[250:]}
    files = {flag: write_csv(tmp_path / f"{flag}.csv", part) for flag, part in parts.items()}
    settings = {"method": "trader", "candidates": 1, "steps": 50, "regulation_steps": 50, "learning_rate": 0.05}
    run("repair", model=f"{script}:load", workdir=tmp_path / "fixed", **files, **settings)
    result = json.loads((tmp_path / "fixed/result.json").read_text())
    net = open_model(f"{script}:load").unwrap()
    repaired = tmp_path / "fixed/model/wrapped/model.safetensors"
    state = safetensors_torch.load_file(repaired)
    assert [name for name, old in net.state_dict().items() if not torch.equal(old, state[name])] == ["embed.weight"]
    net.load_state_dict(state)
    predicted = np.array(LABELS)[net(*with_lengths([text for text, _ in rows[250:]]))[0].argmax(1)]
    assert result["before"]["accuracy"] < result["after"]["accuracy"] == (predicted == labels[250:]).mean()
