"""Whatever a module returns and whatever it is wrapped in, the wrapped model gives the module's own answers."""

import collections
import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax
from wrapping_helpers import LABELS, TEXTS, WORDS, padded

import trader_jax as tj
from trader_jax.models.label_order import match_labels
from trader_jax.models.wrap.runner import Runner

torch = pytest.importorskip("torch")
nn = torch.nn
TorchAdapter = pytest.importorskip("trader_jax.models.wrap.frameworks.pytorch").TorchAdapter
NAMES = ["billing", "delivery", "account"]
Pair = collections.namedtuple("Pair", "language topic")


@dataclasses.dataclass
class Outputs:
    language: object
    topic: object


class TwoHeads(nn.Module):
    """`pack` makes its answer from the scores of both heads and the pooled vectors."""

    def __init__(self, pack=lambda topic, language, pooled: topic, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.pack = pack
        self.table = nn.Embedding(len(WORDS), 5, padding_idx=0)
        self.topic = nn.Linear(5, 3)
        self.language = nn.Linear(5, 3)

    def forward(self, ids):
        pooled = self.table(ids).sum(1)
        return self.pack(self.topic(pooled), self.language(pooled), pooled)

    def expected(self, texts):
        return self.topic(self.table(encode(texts)).sum(1)).softmax(1).detach().numpy()


def encode(texts):
    return torch.tensor(padded(texts)[0])


# Each has a way to return the topic's scores, and the `output` that it needs.
PACKINGS = [
    (lambda topic, language, pooled: topic, None),
    (lambda topic, language, pooled: (pooled, topic), None),
    (lambda topic, language, pooled: [topic.sum(), topic.argmax(1), (None, topic)], None),
    (lambda topic, language, pooled: (topic.softmax(1), topic), None),
    (lambda topic, language, pooled: {"aux": language, "logits": topic}, None),
    (lambda topic, language, pooled: types.SimpleNamespace(aux=language, logits=topic), None),
    (lambda topic, language, pooled: (language, topic), 1),
    (lambda topic, language, pooled: (language, pooled, topic), -1),
    (lambda topic, language, pooled: {"language": language, "topic": topic}, "topic"),
    (lambda topic, language, pooled: Pair(language, topic), "topic"),
    (lambda topic, language, pooled: Outputs(language, topic), "topic"),
    (lambda topic, language, pooled: {"a": {"logits": language}, "b": {"logits": topic}}, "b"),
    (lambda topic, language, pooled: [[language, topic]], lambda out: out[0][1]),
]
FORMS = [lambda scores: scores, lambda scores: scores.softmax(1), lambda scores: scores.log_softmax(1)]
WRAPPERS = [
    lambda net: net,
    nn.DataParallel,
    lambda net: torch.compile(net),
    lambda net: nn.DataParallel(torch.compile(net)),
    lambda net: nn.Sequential(torch.compile(net)),
]


@pytest.mark.parametrize("seed", range(len(PACKINGS)))
def test_wrapped_answers_are_the_modules_own(seed, tmp_path):
    random = np.random.default_rng(seed)
    pack, output = PACKINGS[seed]
    form = FORMS[0 if seed == 3 else random.integers(len(FORMS))]
    net = TwoHeads(lambda topic, *others: pack(form(topic), *others), seed)
    given = WRAPPERS[seed % len(WRAPPERS)](net)
    texts = [" ".join(random.choice([*WORDS[2:], "zebra"], size)) for size in random.integers(1, 12, 6)]
    if output is not None:
        with pytest.raises(tj.UserError, match=r"several outputs.*output="):
            tj.wrap(given, NAMES, encode)
    model = tj.wrap(given, NAMES, encode, output=output)
    np.testing.assert_allclose(model.probabilities(texts), net.expected(texts), atol=1e-5)
    assert model.describe()["kind"] == "wrapped" and model.confirmed(texts) is model
    unwrapped = model.unwrap()
    assert type(unwrapped) is type(given) and unwrapped.state_dict().keys() == given.state_dict().keys()
    model.write_weights(tmp_path / "saved")
    given.load_state_dict(pytest.importorskip("safetensors.torch").load_file(tmp_path / "saved/model.safetensors"))


def test_an_output_that_is_not_there_is_named():
    net = TwoHeads(lambda topic, language, pooled: {"topic": topic, "language": language})
    with pytest.raises(tj.UserError, match=r"output='tone'.*'topic', 'language'"):
        tj.wrap(net, NAMES, encode, output="tone")
    with pytest.raises(tj.UserError, match="output raised KeyError"):
        tj.wrap(net, NAMES, encode, output=lambda out: out["tone"])


def test_a_function_takes_output_too():
    model = tj.wrap(lambda texts: ([0.1] * len(texts), [0.8] * len(texts)), LABELS, output=1)
    np.testing.assert_allclose(model.probabilities("good"), [[0.2, 0.8]])


class FlaxHeads(nnx.Module):
    """`rounds` stands in for an accelerator, whose products are rounded unless the highest precision is asked for."""

    def __init__(self, rounds=False, dtype=None):
        rngs = nnx.Rngs(0)
        self.rounds = rounds
        self.embed = nnx.Embed(len(WORDS), 5, rngs=rngs)
        self.topic = nnx.Linear(5, 3, dtype=dtype, rngs=rngs)
        self.language = nnx.Linear(5, 3, rngs=rngs)

    def __call__(self, ids):
        pooled = (self.embed(ids) * (ids > 0)[..., None]).sum(1)
        if self.rounds and jax.config.jax_default_matmul_precision != "highest":
            pooled = jax.lax.reduce_precision(pooled, exponent_bits=8, mantissa_bits=7)
        return {"topic": self.topic(pooled).astype(jnp.float32) * 1.7, "language": self.language(pooled)}


def fixed_width(texts):
    return padded(texts, 16)[0]


def test_a_flax_module_with_rounded_products_and_two_heads_is_a_network():
    net = FlaxHeads(rounds=True)
    with pytest.raises(tj.UserError, match="output="):
        tj.wrap(net, NAMES, fixed_width)
    model = tj.wrap(net, NAMES, fixed_width, output="topic")
    assert model.describe()["kind"] == "wrapped" and model.confirmed(TEXTS) is model
    exact = softmax(FlaxHeads()(fixed_width(TEXTS))["topic"], axis=1)
    assert np.abs(softmax(net(fixed_width(TEXTS))["topic"], axis=1) - exact).max() > 2e-4
    np.testing.assert_allclose(model.probabilities(TEXTS), exact, atol=1e-5)


def test_a_flax_module_that_computes_in_half_precision_is_a_network():
    model = tj.wrap(FlaxHeads(dtype=jnp.bfloat16), NAMES, fixed_width, output="topic")
    assert model.describe()["kind"] == "wrapped"


@pytest.mark.parametrize("place", [(Runner, "feed"), (TorchAdapter, "tables")])
def test_a_bug_in_wrap_is_raised(place, monkeypatch):
    monkeypatch.setattr(*place, lambda *arguments: [][0])
    with pytest.raises(IndexError):
        tj.wrap(TwoHeads(), NAMES, encode)


def test_running_out_of_memory_does_not_make_a_function():
    class Large(TwoHeads):
        def forward(self, ids):
            if "forward" in vars(self.table):
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().forward(ids)

    with pytest.raises(torch.OutOfMemoryError):
        tj.wrap(Large(), NAMES, encode)


def test_a_network_that_differs_on_real_rows_gives_its_own_answers():
    class Shouting(TwoHeads):
        def forward(self, ids, has_capitals):
            return super().forward(ids) * (1 + 3 * has_capitals)

    def with_flag(texts):
        return encode(texts), any(text.isupper() for text in texts)

    net = Shouting()
    model = tj.wrap(net, NAMES, with_flag)
    assert model.confirmed(TEXTS) is model
    with pytest.warns(UserWarning, match="not repaired"):
        confirmed = model.confirmed([*TEXTS * 20, "NOT GOOD", *TEXTS * 20])
    expected = net(*with_flag(["NOT GOOD"])).softmax(1).detach()
    np.testing.assert_allclose(confirmed.probabilities("NOT GOOD"), expected, atol=1e-5)
    assert "NOT GOOD" in confirmed.origin["notes"][0] and confirmed.labels == model.labels


def test_a_network_that_reads_long_texts_in_another_way_is_caught():
    class KeepsTheEnd(TwoHeads):
        def forward(self, ids):
            return super().forward(ids.flip(1) if ids.shape[1] > 40 else ids) + self.ends(ids)

        def ends(self, ids):
            return self.language(self.table.weight[ids[:, -1]]) if ids.shape[1] > 40 else 0

    net = KeepsTheEnd()
    model = tj.wrap(net, NAMES, encode)
    # Training moves the table, which this network also reads directly.
    trained = model.retrained(jax.tree.map(lambda leaf: leaf * 0.5, model.classifier))
    long = "good " * 3 + "zebra " * 40
    with pytest.warns(UserWarning, match="away from its own"):
        confirmed = trained.confirmed([*TEXTS, long])
    expected = trained.unwrap()(encode([long])).softmax(1).detach()
    np.testing.assert_allclose(confirmed.probabilities(long), expected, atol=1e-5)


def test_the_same_rows_are_confirmed_once(monkeypatch):
    model = tj.wrap(TwoHeads(), NAMES, encode).confirmed(TEXTS)
    monkeypatch.setattr(TorchAdapter, "rebuild", None)
    assert model.confirmed(TEXTS) is model


def test_weights_that_do_not_load_again_are_not_saved(tmp_path, monkeypatch):
    model = tj.wrap(TwoHeads(), NAMES, encode)
    trained = model.retrained(model.classifier.with_table(model.classifier.table[...] * 2))
    save = TorchAdapter.save
    monkeypatch.setattr(TorchAdapter, "save", lambda self, network, *others: save(self, self.model, *others))
    with pytest.raises(tj.UserError, match=r"not saved.*table\.weight"):
        tj.save_model(trained, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("own", "given", "order"),
    [
        (["neg", "pos"], ["Pos", "Neg"], [1, 0]),
        (["neg", "pos"], ["bad", "good"], [0, 1]),
        (["neg", "pos"], ["bad", "pos"], [0, 1]),
        (["a", "A", "b"], ["b", "A", "a"], [2, 1, 0]),
    ],
)
def test_a_models_own_names_reorder_and_others_rename(own, given, order):
    assert match_labels(own, given) == (tuple(given), order)


def test_names_that_both_move_and_rename_are_refused():
    with pytest.raises(tj.UserError, match="order"):
        match_labels(["neg", "pos"], ["pos", "bad"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is run as a function")
@pytest.mark.parametrize("is_function", [False, True])
def test_a_work_folder_does_not_give_one_outputs_result_for_another(is_function, tmp_path):
    net = TwoHeads(lambda topic, language, pooled: (topic, language))
    if is_function:
        net.register_forward_pre_hook(lambda _, inputs: (inputs[0][0],))

    def encoded(texts):
        return ([encode(texts), object()],) if is_function else encode(texts)

    def explain(output):
        model = tj.wrap(net, NAMES, encoded, output=output)
        assert (model.describe()["kind"] == "function") == is_function
        return tj.run("explain", model=model, data=TEXTS[:2], workdir=str(tmp_path / "run"))

    explain(0)
    with pytest.raises(tj.UserError, match="model"):
        explain(1)
