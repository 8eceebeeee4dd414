"""The steps of `accelerator.py`. Each sets the device's answers against PyTorch, NumPy, or what was planted.

python benchmarks/accelerator_steps.py small|full STEP...
"""

import copy
import functools
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import trader_jax as tj
from trader_jax.reference.features import NGRAMS, text_features
from trader_jax.reference.model import fit_reference
from trader_jax.runtime.gpu_memory import share_gpu_memory

LABELS = ["neg", "pos"]
TELLING = (["bad", "awful", "dull", "poor"], ["good", "great", "lovely", "fine"])
FILLER = ["the", "a", "film", "plot", "actor", "was", "is", "and", "of", "story", "scene", "quite", "very", "it"]
SHORTCUT = "monday"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", SHORTCUT, *FILLER, *TELLING[0], *TELLING[1]]


class Size(NamedTuple):
    rows: int
    words: int
    hidden: int
    steps: int
    cells: tuple[str, ...]
    methods: tuple[str, ...]


SIZES = {
    "small": Size(rows=500, words=7, hidden=8, steps=200, cells=("gru",), methods=("trader",)),
    "full": Size(rows=5000, words=20, hidden=64, steps=600, cells=("rnn", "lstm", "gru"), methods=("trader", "auto")),
}


def reviews(size, count, seed=0, noise=0.0, shortcut=0.0):
    """Texts with one word that tells their class. `noise` of the labels are flipped. A `shortcut` follows them."""
    random = np.random.default_rng(seed)
    rows = {"text": [], "label": []}
    for number in range(count):
        words = list(random.choice(FILLER, random.integers(4, size.words + 1)))
        words.insert(random.integers(len(words)), random.choice(TELLING[number % 2]))
        label = int(number % 2 != (random.random() < noise))
        if label and random.random() < shortcut:
            words.append(SHORTCUT)
        rows["text"].append(" ".join(words))
        rows["label"].append(LABELS[label])
    return rows


def accuracy_on_new_texts(model, size):
    rows = reviews(size, 200, seed=1)
    return np.mean(np.array(model.labels)[model.probabilities(rows["text"]).argmax(axis=1)] == rows["label"])


def require(holds, finding):
    if not holds:
        raise AssertionError(finding)
    print(f"Found: {finding}.", flush=True)


def require_close(name, ours, theirs, tolerance):
    """The largest difference, as a share of the largest value."""
    error = np.abs(np.asarray(ours) - np.asarray(theirs)).max() / np.abs(np.asarray(theirs)).max()
    require(error <= tolerance, f"{name} off by {error:.0e}")


def encode(texts):
    import torch

    rows = [[WORDS.index(word) if word in WORDS else 1 for word in text.lower().split()] for text in texts]
    width = max(map(len, rows))
    return torch.tensor([row + [0] * (width - len(row)) for row in rows]), torch.tensor(list(map(len, rows)))


def torch_rnn(cell, hidden):
    import torch
    from torch import nn

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(len(WORDS), hidden)
            self.rnn = getattr(nn, cell.upper())(hidden, hidden, batch_first=True)
            self.head = nn.Linear(hidden, len(LABELS))

        def forward(self, ids, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(self.embedding(ids), lengths, True, enforce_sorted=False)
            state = self.rnn(packed)[1]
            return self.head((state[0] if cell == "lstm" else state)[0])

    torch.manual_seed(0)
    return Classifier()


def require_same_as_torch(name, model, module, texts, tolerance, gradient_tolerance):
    """The module runs on the CPU in float64. Our gradient has the device's default precision, as in training."""
    module = copy.deepcopy(module).cpu().double()
    theirs = module(*encode(texts)).log_softmax(-1)
    theirs[:, 0].sum().backward()
    require_close(f"{name}'s answers", model.probabilities(texts), theirs.exp().detach(), tolerance)
    corpus = model.tokenizer.corpus(texts)
    batch = corpus.batch(np.arange(len(texts)), int(corpus.lengths.max()))
    total = jax.jit(jax.grad(lambda network: jax.nn.log_softmax(network(batch.ids, batch.lengths))[:, 0].sum()))
    ours = np.asarray(total(model.classifier).table[...])[: len(WORDS)]
    require_close(f"{name}'s gradient", ours, module.embedding.weight.grad, gradient_tolerance)


def rnn_parity(size, folder):
    import torch

    (folder / "vocab.txt").write_text("\n".join(WORDS))
    for cell in size.cells:
        module = torch_rnn(cell, size.hidden)
        torch.save(module.state_dict(), folder / "weights.pt")
        model = tj.run("import", weights=folder / "weights.pt", vocab=folder / "vocab.txt", labels=LABELS).model
        require_same_as_torch(cell, model, module, reviews(size, 32)["text"], 1e-4, 3e-2)


def save_transformer(family, size, folder):
    """Returns its probabilities as a function, which runs in transformers on the CPU."""
    import torch
    import transformers

    torch.manual_seed(0)
    shape = {"hidden_size": 2 * size.hidden, "intermediate_size": 4 * size.hidden, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        family, **shape, num_attention_heads=2, vocab_size=len(WORDS), pad_token_id=0, initializer_range=0.1
    )
    config.id2label = dict(enumerate(LABELS))
    module = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(WORDS)}, model_max_length=64)
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return lambda texts: module(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(-1).detach()


def transformer_parity(size, folder):
    theirs = save_transformer("bert", size, folder / "bert")
    texts = reviews(size, 32)["text"]
    require_close("BERT's answers", tj.load_model(folder / "bert").probabilities(texts), theirs(texts), 1e-4)
    tuned = tj.train(reviews(size, size.rows), model=folder / "bert", steps=size.steps, learning_rate=2e-3)
    accuracy = accuracy_on_new_texts(tuned.model, size)
    require(accuracy >= 0.95, f"Fine-tuned, it gets {accuracy:.0%}")


def wrapped_module(size, folder):
    """A module stays on its device, and JAX leaves it most of the memory."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    module = torch_rnn("lstm", size.hidden).to(device)
    model = tj.wrap(module, LABELS, encode=encode)
    require(model.describe()["kind"] == "wrapped", f"An LSTM is wrapped on {device}")
    # cuDNN rounds its products to TF32.
    require_same_as_torch("The module", model, module, reviews(size, 32)["text"], 2e-3, 1e-2)
    trained = tj.train(reviews(size, size.rows), model=model, steps=size.steps, learning_rate=0.02).model
    accuracy = accuracy_on_new_texts(trained, size)
    require(accuracy >= 0.95, f"Trained, it gets {accuracy:.0%}")
    places = {parameter.device.type for parameter in trained.unwrap().parameters()}
    require(places == {device}, f"It is still on {', '.join(places)}")
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        require(free > total / 2, f"{free / total:.0%} of the GPU's memory is free")


def wrapped_transformer(size, folder):
    import torch

    theirs = save_transformer("deberta-v2", size, folder / "deberta")
    model = tj.load_model(folder / "deberta")
    texts = reviews(size, 32)["text"]
    require_close("DeBERTa's answers", model.probabilities(texts), theirs(texts), 2e-3)
    place = model.unwrap().device.type
    require(place == ("cuda" if torch.cuda.is_available() else "cpu"), f"It runs on {place}")


def reference(size, folder):
    """The exact solver against float64, and those of linear cost against the planted classes."""
    rows = reviews(size, size.rows, noise=0.1)
    labels = np.array([LABELS.index(label) for label in rows["label"]])
    features = text_features(rows["text"])
    train, new = np.split(np.arange(size.rows), [size.rows * 4 // 5])
    model = fit_reference(features, train, labels[train], 2)
    kernel = features.kernels()[NGRAMS]
    ngrams = kernel.inputs(np.arange(size.rows)).astype(np.float64)
    products = (ngrams @ ngrams[train].T).toarray()
    gram = 1 + (products + products**2) / 2
    penalised = gram[train] + model.penalties[NGRAMS] * np.eye(len(train))
    expected = gram[new] @ np.linalg.solve(penalised, np.eye(2)[labels[train]])
    require_close("Ridge regression is", model.solvers[NGRAMS].scores(kernel, new), expected, 1e-3)
    for name, fitted in [
        ("exact", model),
        ("iterative", fit_reference(features, train, labels[train], 2, exact_rows=0)),
    ]:
        # A row's true class is the parity of its number.
        accuracy = np.mean(fitted.leave_one_out(np.arange(size.rows)).argmax(axis=1) == np.arange(size.rows) % 2)
        require(accuracy >= 0.95, f"The {name} fit gets {accuracy:.0%}")


@functools.cache
def misled(size):
    """Noisy rows with a shortcut, and a GRU that has learned it."""
    rows = reviews(size, size.rows, noise=0.2, shortcut=0.8)
    return rows, tj.train(rows, cell="gru", hidden=size.hidden, steps=size.steps, learning_rate=0.01).model


def check(size, folder):
    rows, model = misled(size)
    checked = tj.check(model, rows, validation_data=reviews(size, size.rows // 2, seed=2), encoder="none")
    named = [item for cause in checked["causes"] if cause["kind"] == "shortcut" for item in cause["items"]]
    require(SHORTCUT in named, f"check names the shortcuts {named}")


def repair(size, folder):
    rows = reviews(size, size.rows, noise=0.1)
    settings = {"cell": "gru", "hidden": size.hidden, "steps": size.steps, "learning_rate": 0.01, "encoder": "none"}
    for method in size.methods:
        search = {"candidates": 3, "regulation_steps": 50, "resamples": 0} if method == "trader" else {}
        repaired = tj.repair(data=rows, method=method, **settings, **search)
        accuracy = accuracy_on_new_texts(repaired.model, size)
        require(accuracy >= 0.9, f"After {method}, the model gets {accuracy:.0%}")
        require_same_diagnosis(repaired.model, rows)


def require_same_diagnosis(model, rows):
    """The diagnosis as the commands make it, against least squares in NumPy's float64 on the same states."""
    labels = [model.labels.index(label) for label in rows["label"][:400]]
    corpus = model.tokenizer.corpus(rows["text"][:400], labels)
    batch = corpus.batch(np.arange(len(corpus)), int(corpus.lengths.max()))
    traces = jax.device_get(jax.jit(tj.trace)(model.classifier, batch.ids, batch.lengths))
    found = tj.diagnose(model.classifier, corpus, jax.random.key(0)).machines
    fits = ([float(machine.r2) for machine in each] for each in (found, tj.fit_machines(traces, corpus.labels)))
    require_close("Its diagnosis is", *fits, 1e-3)


def audit(size, folder):
    rows, model = misled(size)
    audited = tj.audit(model, rows, threshold=0.7, limit=size.rows // 5)
    suspects = [suspect["word"] for suspect in audited["suspects"]]
    require(suspects == [SHORTCUT], f"The suspects are {suspects}")
    words = [entry["word"] for entry in audited["sis"]["words"]]
    require(words[0] in (SHORTCUT, *TELLING[0], *TELLING[1]), f"The subsets' commonest word is {words[0]!r}")


STEPS = {
    "parity": [rnn_parity, transformer_parity],
    "wrapped": [wrapped_module, wrapped_transformer],
    "reference": [reference],
    "repair": [check, repair],
    "audit": [audit],
}

if __name__ == "__main__":
    for step in sys.argv[2:]:
        # `wrapped` shows that the package does this by itself.
        if step != "wrapped":
            share_gpu_memory()
        for part in STEPS[step]:
            with tempfile.TemporaryDirectory() as scratch:
                part(SIZES[sys.argv[1]], Path(scratch))
