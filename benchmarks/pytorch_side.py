"""PyTorch's side of the jobs on RNNs: fused cells, length buckets, fused Adam on the rows in use, no denormals."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from workload import (
    AVERAGING,
    COMPARED_STEPS,
    COMPARED_WORDS,
    HIDDEN,
    LONGEST,
    RATE,
    STATE_NOISE,
    THRESHOLD,
    TRAINING_STEPS,
    texts,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BAR = np.log(THRESHOLD / (1 - THRESHOLD))
torch.set_flush_denormal(True)
torch.backends.cuda.matmul.allow_tf32 = True


def tensor(array):
    return torch.tensor(np.asarray(array), device=DEVICE)


def now():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def full_precision():
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


class Network(nn.Module):
    def __init__(self, arrays, name, cell="lstm"):
        super().__init__()
        self.rnn, self.head = {"lstm": nn.LSTM, "gru": nn.GRU}[cell](50, HIDDEN), nn.Linear(HIDDEN, 2)
        own = {"rnn.weight_ih_l0": "input_kernel", "rnn.weight_hh_l0": "kernel", "rnn.bias_ih_l0": "bias"}
        own |= {"head.weight": "head", "head.bias": "head_bias"}
        weights = {theirs: torch.tensor(arrays[f"{name}.{ours}"].T) for theirs, ours in own.items()}
        self.load_state_dict(weights | {"rnn.bias_hh_l0": torch.zeros_like(self.rnn.bias_hh_l0)})
        self.to(DEVICE)
        # Our cells have one bias for each gate. Only a GRU's candidate has a second.
        trained = tensor((np.arange(len(self.rnn.bias_hh_l0)) >= 2 * HIDDEN) & (cell == "gru"))
        self.rnn.bias_hh_l0.register_hook(lambda gradient: gradient * trained)

    def at_end(self, outputs, lengths):
        return self.head(outputs[lengths - 1, torch.arange(len(lengths), device=DEVICE)])

    def forward(self, vectors, lengths):
        return self.at_end(self.rnn(vectors)[0], lengths)

    def steps(self, vectors, c_noise=0.0, h_noise=0.0):
        """The fused cell can neither take noise on its state nor give out `c`."""
        h = c = vectors.new_zeros(vectors.shape[1], HIDDEN)
        for x in vectors:
            h, c = torch.lstm_cell(x, (h + h_noise, c + c_noise), *self.rnn.all_weights[0])
            yield c, h


def batch(corpus, rows, width=None):
    ids, labels = corpus
    lengths = [len(ids[row]) for row in rows]
    padded = np.zeros((width or max(lengths), len(rows)), np.int64)
    for place, row in enumerate(rows):
        padded[: lengths[place], place] = ids[row]
    return tensor(padded), tensor(lengths), tensor(labels[rows]).long()


def by_length(corpus, size=64):
    order = np.argsort([len(ids) for ids in corpus[0]])
    return [order[start : start + size] for start in range(0, len(order), size)]


@torch.no_grad()
def loss(network, table, corpus, width=None):
    batches = (batch(corpus, rows, width) for rows in by_length(corpus))
    each = [
        functional.cross_entropy(network(table[ids], ends), labels, reduction="none") for ids, ends, labels in batches
    ]
    return torch.cat(each).mean().item()


def fit(network, table, corpus, schedule, width=None, marks=None):
    """Adam, clipping and the moving average, as in our loop."""
    weights = list(network.parameters())
    adam, average = torch.optim.Adam(weights, RATE, fused=True), [each.detach().clone() for each in weights]
    for step, rows in enumerate(schedule):
        if marks is not None and step % TRAINING_STEPS == 0:
            marks.append(now())
        ids, lengths, labels = batch(corpus, rows, width)
        adam.zero_grad()
        functional.cross_entropy(network(table[ids], lengths), labels).backward()
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        adam.step()
        with torch.no_grad():
            torch._foreach_lerp_(average, weights, 1 - min(AVERAGING, step / (step + 9)))
    with torch.no_grad():
        torch._foreach_copy_(weights, average)


def regulate(network, table, corpus, schedule, faulty, epsilon, width):
    """With a `width`, the whole table is updated. Without, only the rows that the batches use, which gives the same."""
    used = np.unique(np.concatenate([corpus[0][row] for row in schedule.ravel()]))
    words = torch.arange(len(table), device=DEVICE) if width else tensor(used).long()
    rows_of, trained = torch.zeros(len(table), dtype=torch.long, device=DEVICE), table[words].requires_grad_()
    rows_of[words] = torch.arange(len(words), device=DEVICE)
    adam, (in_x, in_c, in_h) = torch.optim.Adam([trained], RATE, fused=not width), faulty.split([50, HIDDEN, HIDDEN])
    for rows in schedule:
        ids, lengths, labels = batch(corpus, rows, width)
        vectors = functional.embedding(rows_of[ids], trained)
        clean = network(vectors, lengths)
        noise = [STATE_NOISE * own * torch.randn(len(rows), HIDDEN, device=DEVICE) for own in (in_c, in_h)]
        moved = vectors + epsilon * in_x * torch.randn_like(vectors)
        perturbed = network.at_end(torch.stack([h for _, h in network.steps(moved, *noise)]), lengths)
        adam.zero_grad()
        distance = (clean.softmax(-1) - perturbed.softmax(-1)).square().sum() / 2
        (functional.cross_entropy(clean, labels) + distance).backward()
        adam.step()
    return table.index_copy(0, words, trained.detach())


def repair(arrays, steps, width=None):
    """Tuned, a CPU takes the candidates side by side, one on each core, as we do."""
    train, validation, table = texts(arrays, "train"), texts(arrays, "validation"), tensor(arrays["imdb.table"])
    frozen, threads = Network(arrays, "imdb").requires_grad_(False), 1
    if DEVICE == "cpu" and not width:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)

    def candidate(faulty, epsilon):
        torch.set_flush_denormal(True)
        regulated = regulate(frozen, table, train, arrays["rows.regulation"][:steps], faulty, epsilon, width)
        network = Network(arrays, "lstm")
        fit(network, regulated, train, arrays["rows.training"][:steps], width)
        moved = regulated - table
        return loss(network, regulated, validation, width), moved.norm().item(), moved[:COMPARED_WORDS].cpu().numpy()

    start = now()
    with ThreadPoolExecutor(threads) as pool:
        found = list(
            (map if threads == 1 else pool.map)(candidate, tensor(arrays["faulty"]), arrays["epsilons"].tolist())
        )
    return now() - start, dict(zip(("loss", "moved", "direction"), zip(*found, strict=True), strict=True))


class CompiledGRU(Network):
    """A CPU has no fused GRU. Here the inputs are multiplied at once, and the step is compiled."""

    def forward(self, vectors, lengths):
        inputs, kernel, input_bias, bias = self.rnn.all_weights[0]
        states = [vectors.new_zeros(vectors.shape[1], HIDDEN)]
        for x in functional.linear(vectors, inputs, input_bias):
            states.append(gru_gates(x, functional.linear(states[-1], kernel, bias), states[-1]))
        return self.at_end(torch.stack(states[1:]), lengths)


@torch.compile
def gru_gates(x, recurrent, h):
    reset, update = (x + recurrent)[:, : 2 * HIDDEN].sigmoid().chunk(2, 1)
    return torch.lerp((x[:, 2 * HIDDEN :] + reset * recurrent[:, 2 * HIDDEN :]).tanh(), h, update)


def train(arrays, cell, compiled=False):
    kind, table, marks = CompiledGRU if compiled else Network, tensor(arrays["imdb.table"]), []
    schedule = arrays["rows.training"]
    fit(kind(arrays, cell, cell), table, texts(arrays, "train"), schedule[: 2 * TRAINING_STEPS + 1], marks=marks)
    network = Network(arrays, cell, cell)
    fit(network, table, texts(arrays, "train"), schedule[:COMPARED_STEPS])
    return marks[2] - marks[1], {"loss": loss(network, table, texts(arrays, "validation"))}


def by_sums(steps):
    """Least squares as we do it, from each batch's sums of products. Gives the bias, and then the weights."""
    sums = sum(part.T @ part for part in (functional.pad(own.double(), (1, 0), value=1) for own in steps))
    return torch.linalg.pinv(sums[:-2, :-2], hermitian=True) @ sums[:-2, -2:]


def by_scikit_learn(steps):
    from sklearn.linear_model import LinearRegression

    # Float32 would lose most of the faulty dimensions.
    rows = torch.cat(steps).double().cpu().numpy()
    fitted = LinearRegression().fit(rows[:, :-2], rows[:, -2:])
    return tensor(np.vstack([fitted.intercept_, fitted.coef_.T]))


@torch.no_grad()
def diagnose(arrays, solve):
    full_precision()
    network, table, corpus = Network(arrays, "imdb"), tensor(arrays["imdb.table"]), texts(arrays, "diagnosed")
    start, sides = now(), ([], [])
    for rows in by_length(corpus):
        ids, lengths, labels = batch(corpus, rows)
        c, h = map(torch.stack, zip(*network.steps(table[ids]), strict=True))
        entering = functional.pad(torch.cat([c, h], -1)[:-1], (0, 0, 0, 0, 1, 0))
        steps = torch.cat([table[ids], entering, network.head(h)], -1)
        real, right = (
            torch.arange(len(ids), device=DEVICE)[:, None] < lengths,
            network.at_end(h, lengths).argmax(-1) == labels,
        )
        for side, chosen in zip(sides, (right, ~right), strict=True):
            side.append(steps[real & chosen])
    (oracle, buggy), (right, wrong) = (solve(side).float() for side in sides), map(torch.cat, sides)
    states = wrong[:, :-2]
    first, second = ((states @ machine[1:] + machine[0]).argmax(1) for machine in (oracle, buggy))
    parted = first != second
    scores = ((oracle[1:].T[first[parted]] - buggy[1:].T[second[parted]]) * states[parted]).abs().sum(0)
    r2 = 1 - (right[:, :-2] @ oracle[1:] + oracle[0] - right[:, -2:]).square().mean() / right[:, -2:].var(0).mean()
    return now() - start, {"r2": r2.item(), "faulty": sorted(scores.topk(round(len(scores) / 10)).indices.tolist())}


def thinned(odds, begin, softness, give_up):
    """Our fast search's rounds by the gradient, down to 32 words. Gives what is left, and the last sufficient set."""
    keep, sufficient, worth = begin, begin, 0
    while True:
        size, soft = keep.sum(), tensor(np.where(keep, 1 - softness, softness)).float().requires_grad_()
        value = odds(soft[None])[0]
        (gradient,) = torch.autograd.grad(value, soft)
        value = odds(tensor(keep[None]).float())[0] if softness else value
        sufficient = keep if value >= BAR else sufficient
        worth = 0.8 * worth + (gradient / gradient.abs().sum()).cpu().numpy()
        if count := min(np.ceil(0.04 * size), max(size - 32, 0)):
            keep = np.argsort(-worth, kind="stable").argsort() < size - count
        if size <= max(32, give_up * sufficient.sum()):
            return keep, sufficient


def subsets(arrays, name, corpus, fast):
    """Every remaining position is tried in one batched call a round."""
    full_precision()
    network, table = Network(arrays, name).requires_grad_(False), tensor(arrays[f"{name}.table"])
    blank, found, start = table.mean(0), [], now()
    for ids in texts(arrays, corpus)[0]:
        vectors = table[tensor(ids).long()][:, None]

        def lead(masks, vectors=vectors):
            return network.head(network.rnn(torch.lerp(blank, vectors, masks.T[..., None]))[1][0][0]).diff()[:, 0]

        keep = sufficient = np.ones(len(ids), bool)
        sign = lead(tensor(keep[None]).float()).sign()

        def odds(masks, lead=lead, sign=sign):
            return sign * lead(masks)

        if fast:
            keep, sufficient = thinned(odds, keep, 0, 0)
            sufficient = thinned(odds, sufficient, 0.35, 0.7)[1]
        while keep.sum() > 1:
            options = keep & (np.arange(len(ids)) != np.flatnonzero(keep)[:, None])
            with torch.inference_mode():
                values = odds(tensor(options).float()).cpu().numpy()
            keep = options[values.argmax()]
            sufficient = keep if values.max() >= BAR else sufficient
        found.append(np.flatnonzero(sufficient).tolist())
    return now() - start, {"subsets": found}


def product_rate():
    """The best of several large products."""
    size = 1536 if DEVICE == "cpu" else 8192
    square = torch.ones(size, size, device=DEVICE)
    marks = [now()]
    for _ in range(6):
        square @ square
        marks.append(now())
    return float(np.diff(marks).min()), {"flops": 2 * size**3, "torch": str(torch.__version__)}


JOBS = {
    "repair_vs_paper_style": lambda arrays, turn: repair(arrays, turn.repair_steps, LONGEST),
    "repair_vs_tuned": lambda arrays, turn: repair(arrays, turn.repair_steps),
    "train_lstm": lambda arrays, turn: train(arrays, "lstm"),
    "train_gru": lambda arrays, turn: train(arrays, "gru", turn.compiled),
    "diagnose": lambda arrays, turn: diagnose(arrays, by_sums),
    "diagnose_by_scikit_learn": lambda arrays, turn: diagnose(arrays, by_scikit_learn),
    "sis_exact": lambda arrays, turn: subsets(arrays, "sst2", "sentences", fast=False),
    "sis_fast": lambda arrays, turn: subsets(arrays, "imdb", "reviews", fast=True),
    "product_rate": lambda arrays, turn: product_rate(),
}
