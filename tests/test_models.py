import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_trees_close, random_corpus, random_model, whole

import trader_jax
from trader_jax import Cell, UserError
from trader_jax.models.inference import log_probabilities
from trader_jax.models.networks.cells import CELLS, CellEquations
from trader_jax.models.networks.ensemble import Ensemble
from trader_jax.models.networks.scan import loop_cell, scan_cell
from trader_jax.training.tasks.losses import cross_entropy

SHAPES = [{}, {"layers": 2, "bidirectional": True}, {"pooling": "mean", "bidirectional": True}, {"pooling": "max"}]


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def in_torch(model, batch):
    """The same model in PyTorch: its logits, and its gradients in the order of ours."""
    torch = pytest.importorskip("torch")
    shape = model.architecture

    def tensor(array):
        return torch.tensor(np.asarray(array[...]), requires_grad=True)

    kind = {"rnn": torch.nn.RNN, "lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[shape.cell.kind]
    rnn = kind(shape.dim, shape.hidden, shape.layers, batch_first=True, bidirectional=shape.bidirectional)
    for ours, (from_input, from_state, bias, state_bias) in zip(model.network.directions, rnn.all_weights, strict=True):
        from_input.data = tensor(ours.input_kernel).data.T
        from_state.data = tensor(ours.kernel).data.T
        bias.data = tensor(ours.bias).data
        state_bias.data.zero_()
        if ours.candidate is not None:
            state_bias.data[2 * shape.hidden :] = tensor(ours.candidate).data
    table, head, head_bias = map(tensor, (model.table, model.network.head, model.network.head_bias))
    lengths = torch.tensor(batch.lengths)
    packed = torch.nn.utils.rnn.pack_padded_sequence(table[torch.tensor(batch.ids)], lengths, True, False)
    outputs, final = rnn(packed)
    padding = -torch.inf if shape.pooling == "max" else 0.0
    outputs = torch.nn.utils.rnn.pad_packed_sequence(outputs, True, padding)[0]
    last = torch.cat(list((final[0] if shape.cell.kind == "lstm" else final)[-shape.directions :]), dim=-1)
    pooled = {"last": last, "mean": outputs.sum(1) / lengths[:, None], "max": outputs.amax(1)}[shape.pooling]
    logits = pooled @ head + head_bias
    torch.nn.functional.cross_entropy(logits, torch.tensor(batch.labels).long()).backward()
    gradients = []
    for from_input, from_state, bias, state_bias in rnn.all_weights:
        candidate = [state_bias.grad[2 * shape.hidden :]] if shape.cell.kind == "gru" else []
        gradients += [bias.grad, *candidate, from_input.grad.T, from_state.grad.T]
    return logits.detach().numpy(), [each.numpy() for each in (*gradients, head.grad, head_bias.grad, table.grad)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("kind", ["rnn", "lstm", "gru"])
def test_logits_and_gradients_equal_pytorch(kind, shape):
    model = random_model(kind, **shape)
    batch = whole(random_corpus(7))
    logits, gradients = in_torch(model, batch)

    def loss(model):
        ours = model(batch.ids, batch.lengths)
        return cross_entropy(ours, batch), ours

    assert_trees_close(jax.jit(jax.grad(loss, has_aux=True))(model), (gradients, logits), atol=2e-5)


@pytest.mark.parametrize(
    ("cell", "reverse", "width"),
    [
        (Cell("rnn", "relu"), False, 5),
        (Cell("lstm", gate_activation="hard_sigmoid"), True, 16),
        (Cell("gru"), False, 12),
        (Cell("gru", "sigmoid", reset_after=False), True, 6),
    ],
)
def test_the_fast_loop_and_the_scan_equal_a_python_loop_with_their_gradients(cell, reverse, width):
    random = np.random.default_rng(0)
    weights = random_model(cell).network.directions[0].weights(cell)
    noise = tuple(random.normal(size=(3, 6)).astype("f") for _ in cell.state_names)
    inputs = random.normal(size=(width, 3, 5)).astype("f")
    lengths = np.array([5, 2, 0])

    def loop(cell, reverse, weights, noise, inputs, lengths):
        history = [jax.tree.map(jnp.zeros_like, noise)]
        for time in range(5)[:: -1 if reverse else 1]:
            new, _ = cell.equations.step(
                weights, jax.tree.map(jnp.add, history[-1], noise), weights.project(inputs[time])
            )
            history.append(
                tuple(jnp.where(time < lengths[:, None], *pair) for pair in zip(new, history[-1], strict=True))
            )
        return history[-1], jax.tree.map(lambda *blocks: jnp.stack(blocks), *history[:: -1 if reverse else 1])

    def gradients(scan):
        def total(arguments):
            final, history = scan(cell, reverse, *arguments, lengths)
            return sum(jnp.sin(leaf).sum() for leaf in (*final, *(states[:6] for states in history)))

        return jax.jit(jax.value_and_grad(total))((weights, noise, inputs))

    expected = gradients(loop)
    assert_trees_close(gradients(loop_cell), expected, atol=2e-4)
    assert_trees_close(gradients(scan_cell), expected, atol=2e-4)


def test_trace_is_a_scan_whose_jvp_equals_finite_differences():
    model = random_model(bidirectional=True)
    batch = whole(random_corpus(4))
    direction = random_model(seed=1, bidirectional=True)

    def logits(model):
        traces = trader_jax.trace(model, batch.ids, batch.lengths)
        return traces.logits * traces.real[..., None]

    program = str(jax.make_jaxpr(logits)(model))
    assert "scan[" in program and "while[" not in program
    change = jax.jit(lambda: jax.jvp(logits, (model,), (direction,))[1])()
    up, down = (jax.jit(logits)(jax.tree.map(lambda a, b, by=by: a + by * b, model, direction)) for by in (1e-3, -1e-3))
    np.testing.assert_allclose(change, (up - down) / 2e-3, atol=5e-3)


def test_a_registered_cell_needs_only_its_step(monkeypatch):
    class Elman(CellEquations):
        def step(self, weights, state, projected):
            return (jnp.tanh(projected + state[0] @ weights.kernel),), ()

    monkeypatch.setitem(CELLS._items, "elman", Elman)
    table = np.eye(4, dtype="float32")
    ids = np.array([[2, 1, 3], [1, 0, 0]])

    def gradients(kind):
        architecture = trader_jax.Architecture(Cell(kind), dim=4, hidden=3, outputs=2)
        model = trader_jax.RNNClassifier(table, trader_jax.init_network(architecture, jax.random.key(0)))
        return jax.tree.leaves(jax.grad(lambda network: network(ids, np.array([3, 1]))[:, 0].sum())(model))

    for automatic, written_out in zip(gradients("elman"), gradients("rnn"), strict=True):
        np.testing.assert_allclose(automatic, written_out, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_padding_and_batch_mates_change_nothing(shape):
    model = random_model(**shape)
    corpus = random_corpus(9, shortest=0)
    tight = whole(corpus)
    wide = whole(corpus, 40)
    junk = np.where(np.arange(40) < wide.lengths[:, None], wide.ids, 7)
    trace = jax.jit(trader_jax.trace)
    first = trace(model, tight.ids, tight.lengths)
    second = trace(model, junk[::-1], wide.lengths[::-1])
    for a, b in zip(first[:2], second[:2], strict=True):
        np.testing.assert_allclose(np.asarray(a)[first.real], np.asarray(b)[::-1][second.real[::-1]], atol=1e-5)
    alone = [log_probabilities(model, corpus.take(np.array([row])))[0] for row in range(len(corpus))]
    np.testing.assert_allclose(log_probabilities(model, corpus), alone, atol=1e-5)


def test_trace_holds_the_input_and_the_state_before_it():
    torch = pytest.importorskip("torch")
    model = random_model()
    ids = np.array([[3, 1, 4, 1, 5]])
    found = trader_jax.trace(model, ids, np.array([5]))
    ours = model.network.directions[0]
    cell = torch.nn.LSTMCell(5, 6).requires_grad_(False)
    weights = {"weight_ih": ours.input_kernel[...].T, "weight_hh": ours.kernel[...].T, "bias_ih": ours.bias[...]}
    cell.load_state_dict(
        {name: torch.tensor(np.array(array)) for name, array in weights.items()} | {"bias_hh": torch.zeros(24)}
    )
    h = c = torch.zeros(6)
    for time, x in enumerate(torch.tensor(np.array(model.table[...])[ids[0]])):
        np.testing.assert_allclose(found.states[0, time], torch.cat([x, c, h]), atol=1e-5)
        h, c = cell(x, (h, c))
        np.testing.assert_allclose(found.logits[0, time], model.network.read_out(h.numpy()), atol=1e-5)


def test_a_multi_label_ensemble_averages_each_labels_probability():
    first = random_model()
    batch = whole(random_corpus(4))
    members = [first, random_model(seed=1).with_table(first.table[...])]
    ensemble = Ensemble(first.table[...], [member.network for member in members], multi_label=True)
    together, *each = (jax.nn.sigmoid(model(batch.ids, batch.lengths)) for model in (ensemble, *members))
    np.testing.assert_allclose(together, np.mean(each, axis=0), atol=1e-6)


def test_one_logit_counts_as_zero_and_z():
    batch = whole(random_corpus(4))
    logits = random_model(outputs=1)(batch.ids, batch.lengths)
    assert logits.shape == (4, 2) and not logits[:, 0].any() and logits[:, 1].all()


@pytest.mark.parametrize("bad", [30, -1])
def test_an_id_outside_the_table_is_never_clamped(bad):
    model = random_model()
    ids = np.array([[1, bad]])
    lengths = np.array([2])
    with pytest.raises(UserError, match=f"id {bad} is outside"):
        model(ids, lengths)
    with pytest.raises(UserError, match="outside"):
        log_probabilities(model, trader_jax.Corpus.from_texts(ids))
    assert np.isnan(jax.jit(model.__call__)(ids, lengths)).all()
