"""The two summarizers: that they can learn at all, and at the pace of a twin that is written in PyTorch."""

import dataclasses

import jax
import numpy as np
import pytest
from test_systems import read, snippets, untrained  # noqa: F401

from trader_jax.commands.inputs import Inputs
from trader_jax.config import TrainConfig
from trader_jax.config.training import TrainingOptions
from trader_jax.data.dataset import Dataset
from trader_jax.papers.overinterpretation import generation
from trader_jax.papers.overinterpretation.building import reinitialized
from trader_jax.papers.overinterpretation.near_copies import rows_without_near_copy
from trader_jax.papers.overinterpretation.networks.summarizers import MAX_DISTANCE
from trader_jax.papers.overinterpretation.tasks.summarization import _references
from trader_jax.training.step import Optimizer, apply_gradients, init_state, loss_and_gradients
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.masked import MaskedObjective, embed_masked
from trader_jax.training.tasks.task import encode_rows

torch = pytest.importorskip("torch")
F = torch.nn.functional
SYSTEMS = ["codenn", "transformer_summary"]


def named_weights(network):
    """Each weight as a tensor, under a name such as "decoder.own.query.kernel"."""
    leaves = jax.tree.leaves_with_path(network)
    names = (jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value") for path, _ in leaves)
    return {
        name: torch.tensor(np.array(leaf), requires_grad=True) for name, (_, leaf) in zip(names, leaves, strict=True)
    }


def dense(weights, name, x):
    return x @ weights[f"{name}.kernel"] + weights.get(f"{name}.bias", 0)


def norm(weights, name, x):
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}.scale"], weights[f"{name}.bias"])


def twin_codenn(weights, inputs, code, target):
    vectors = weights["table"][code]
    dim = vectors.shape[-1]
    lstm = {
        "weight_ih_l0": weights["decoder.directions.0.input_kernel"].T,
        "weight_hh_l0": weights["decoder.directions.0.kernel"].T,
        "bias_ih_l0": weights["decoder.directions.0.bias"],
        "bias_hh_l0": torch.zeros(4 * dim),
    }
    states, _ = torch.func.functional_call(torch.nn.LSTM(dim, dim, batch_first=True), lstm, weights["table"][inputs])
    context = F.scaled_dot_product_attention(states, vectors, vectors, (code > 0)[:, None], scale=1)
    own = states @ weights["decoder.head"] + weights["decoder.head_bias"]
    logits = dense(weights, "head", torch.tanh(own + dense(weights, "context", context)))
    return logits.softmax(-1).gather(-1, target[..., None])[..., 0]


def twin_attention(weights, name, x, visible, memory=None):
    x = norm(weights, f"{name}.norm", x)
    other = x if memory is None else memory
    query, key, value = (
        dense(weights, f"{name}.{part}", given).unflatten(-1, (4, -1)).transpose(1, 2)
        for part, given in (("query", x), ("key", other), ("value", other))
    )
    bias = torch.where(visible[:, None], 0.0, -torch.inf)
    if memory is None:
        places = torch.arange(x.shape[1])
        distances = (places - places[:, None]).clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        bias = bias + (query[:, :, :, None] * weights[f"{name}.distances"][distances]).sum(-1) / query.shape[-1] ** 0.5
    attended = F.scaled_dot_product_attention(query, key, value, bias)
    return dense(weights, f"{name}.merge", attended.transpose(1, 2).flatten(2))


def twin_stack(weights, name, x, visible, code=None, is_code=None):
    for number in range(len(weights[f"{name}.norm.scale"])):
        layer = {key.removeprefix(f"{name}."): each[number] for key, each in weights.items() if key.startswith(name)}
        x = x + twin_attention(layer, "own", x, visible)
        if code is not None:
            x = x + twin_attention(layer, "cross", x, is_code, code)
        x = x + dense(layer, "contract", dense(layer, "expand", norm(layer, "norm", x)).relu())
    return x


def twin_transformer(weights, inputs, code, target):
    is_code = (code > 0)[:, None]
    states = norm(weights, "code_norm", twin_stack(weights, "encoder", weights["table"][code], is_code))
    causal = torch.ones(1, inputs.shape[1], inputs.shape[1], dtype=torch.bool).tril()
    x = twin_stack(weights, "decoder", weights["table"][inputs] + weights["positions"], causal, states, is_code)
    x = norm(weights, "summary_norm", x)
    scores = dense(weights, "pointer", x) @ states.transpose(1, 2) / x.shape[-1] ** 0.5
    pointer = scores.masked_fill(~is_code, -torch.inf).softmax(-1)
    gate = dense(weights, "gate", torch.cat([x, pointer @ states], -1)).sigmoid()
    generated = dense(weights, "head", x).softmax(-1)
    words = F.pad((1 - gate) * generated, (0, len(weights["table"]) - generated.shape[-1]))
    return words.scatter_add(-1, code[:, None].expand_as(pointer), gate * pointer).gather(-1, target[..., None])[..., 0]


@pytest.mark.slow
@pytest.mark.parametrize(("system", "twin"), [("codenn", twin_codenn), ("transformer_summary", twin_transformer)])
def test_a_summarizer_learns_at_the_pace_of_its_pytorch_twin(snippets, system, twin):  # noqa: F811
    task, model, rows = untrained(system, snippets, layers=2)
    corpus = encode_rows(task, model, rows)
    slots = model.classifier.architecture.slots
    optimizer = Optimizer(0.005, 0.005)
    objective = MaskedObjective(task.loss, None)

    @jax.jit
    def step(state, batch):
        loss, gradients = loss_and_gradients(state.params, objective, optimizer, batch, jax.random.key(0))
        return apply_gradients(state, optimizer, gradients), loss

    state = init_state(model.classifier, optimizer)
    weights = named_weights(model.classifier)
    adam = torch.optim.Adam(weights.values(), 0.005)
    losses = []
    for chosen in np.random.default_rng(0).integers(len(corpus), size=(60, 16)):
        batch = corpus.batch(chosen, sum(slots))
        state, ours = step(state, batch)
        target, code = torch.tensor(batch.ids).long().split(slots, dim=1)
        probabilities = twin(weights, F.pad(target[:, :-1], (1, 0), value=2), code, target)
        theirs = -probabilities[target > 0].log().mean()
        adam.zero_grad()
        theirs.backward()
        torch.nn.utils.clip_grad_norm_([each for name, each in weights.items() if name != "table"], 1.0)
        adam.step()
        losses.append((float(ours), theirs.item()))
    ours, theirs = np.transpose(losses)
    np.testing.assert_allclose(ours, theirs, rtol=0.02)
    assert ours[-1] < 0.5 * ours[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "data", "steps"), [("codenn", "codenn_csharp", 800), ("transformer_summary", "tlcodesum_java", 400)]
)
def test_a_summarizer_fits_200_real_pairs_exactly(real_data, system, data, steps):
    task, rows = read(system, real_data / data / "test.jsonl.gz")
    rows = rows.take(np.arange(600))
    flags = {"dim": 64, "hidden": 128, "max_length": 16, "summary_length": 14}
    model_spec = Inputs(TrainConfig(system=system, **flags)).model_spec()
    fits = np.flatnonzero([len(words) < 14 for words in _references(rows)])[:200]
    rows = rows.take(fits)
    # A word enters the vocabulary if two rows have it.
    model = task.recipe.new_model(model_spec, rows.take(np.tile(np.arange(200), 2))).model
    trainer = TaskTraining(task, model, rows, rows, TrainingOptions(steps=steps, batch_size=32, learning_rate=0.015))
    run = trainer.trial(judge=None)
    (fitted,) = trainer.fit([dataclasses.replace(run, objective=MaskedObjective(task.loss, None))], "")
    written = task.format_answers(model, rows, task.answers([fitted.params], trainer.train_corpus, None, 1))
    assert written == [" ".join(words) for words in _references(rows)]


@pytest.mark.parametrize("system", SYSTEMS)
def test_decoding_step_by_step_equals_decoding_at_once(snippets, system):  # noqa: F811
    task, model, rows = untrained(system, snippets, layers=2)
    network = model.classifier
    length = network.architecture.slots[0]
    batch = encode_rows(task, model, rows.take([0, 99])).batch(np.arange(2), sum(network.architecture.slots))

    @jax.jit
    def both_ways(network):
        code = network.encode(network.slots(embed_masked(network, batch, None).vectors, batch.ids, batch.lengths)[1])
        inputs = network.embed(generation.decoder_inputs(batch.ids[:, :length]))
        memory, cache = network.start_decoding(code)

        def step(cache, time):
            return network.decode_step(memory, cache, inputs[:, time][:, None], time)[::-1]

        stepped = jax.lax.scan(step, cache, np.arange(length))[1]
        return stepped[:, :, 0].swapaxes(0, 1), network.decode(code, inputs, jax.numpy.full(2, length))

    np.testing.assert_allclose(*both_ways(network), atol=1e-4)


def test_a_summary_is_as_long_as_asked_for(snippets):  # noqa: F811
    task, model, rows = untrained("codenn", snippets, min_summary=4)
    model.classifier.head.bias[...] = np.float32(30 * (np.arange(model.classifier.architecture.written) == 2))
    (summary,) = generation.summaries([model.classifier], None, encode_rows(task, model, rows.take([0])), 1)
    assert (summary > 2).sum() == 4


def test_a_summary_repeats_no_trigram(snippets):  # noqa: F811
    task, model, rows = untrained("codenn", snippets, summary_length=30)
    network = model.classifier
    # Two words are far likelier than any other, or than the end.
    network.head.bias[...] = np.float32(30 * np.isin(np.arange(network.architecture.written), [3, 4]))
    (summary,) = generation.summaries([network], None, encode_rows(task, model, rows.take([0])), 1)
    words = summary[summary > 2].tolist()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    assert len(words) > 10 and len(set(trigrams)) == len(trigrams)


def test_a_new_codenn_favours_the_words_of_its_code_under_every_seed(snippets):  # noqa: F811
    task, model, _ = untrained("codenn", snippets, dim=64)
    rows = Dataset.of(["queue\x1equeue", "queue\x1emerge"])
    corpus = encode_rows(task, model, rows)
    for network in (model.classifier, reinitialized(model.classifier, 1)):
        with_word, without = generation.mean_likelihoods(network, None, corpus)
        assert with_word > without + 1


def test_a_renamed_copy_of_training_code_is_a_near_copy():
    body = "total = sum(item.price * item.count for item in basket); return round(total, digits)"
    train = Dataset.of([f"a\x1edef cost(basket): {body}", "b\x1edef greet(name): print('hello', name)"])
    test = Dataset.of(["c\x1ewhile queue: visit(queue.pop())", f"d\x1edef price(basket): {body}"])
    assert rows_without_near_copy(train, test).tolist() == [0]
