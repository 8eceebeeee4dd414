"""The files that TRADER's authors published: their splits as token ids, their tables and their trained models."""

import csv
from pathlib import Path

import numpy as np
from jaxtyping import Float
from safetensors.numpy import load_file

from trader_jax.data.corpus import Corpus
from trader_jax.errors import UserError
from trader_jax.models.networks.cells import Cell
from trader_jax.models.networks.rnn import Architecture, Direction, Network


def read_split(folder: Path, split: str) -> Corpus:
    """Reads `tra`, `val` or `test` from a data set's folder."""
    ids, lengths, gold = (np.load(folder / f"{split}_{part}.npy").astype(int) for part in ("seqs", "lens", "gold"))
    classes = np.unique(np.load(folder / "tra_gold.npy"))
    texts = (text[:length] for text, length in zip(ids, lengths, strict=True))
    return Corpus.from_texts(texts, np.searchsorted(classes, gold))


def read_embedding(folder: Path, name: str) -> Float[np.ndarray, "words dim"]:
    return np.load(folder / f"embed_{name}.npy").astype(np.float32)


def read_published(root: Path) -> dict[tuple, dict[str, str]]:
    """The paper's figures by data set, cell, size and embedding, if the folder has them."""
    path = root / "published.csv"
    rows = csv.DictReader(path.read_text().splitlines()) if path.exists() else []
    return {(row["dataset"], row["cell"], row["hidden"], row["embedding"]): row for row in rows}


def read_network(path: Path, kind: str) -> Network:
    """Puts the tensors of one of the authors' TensorFlow checkpoints in this package's gate order."""
    tensors = load_file(path)
    try:
        head = tensors["fc_weight"]
        head_bias = tensors["fc_bias"]
        names = ("cell_weight_x", "cell_weight_h") if kind == "gru" else ("cell_weight",)
        stacked = np.vstack([*(tensors[name] for name in names), tensors["cell_bias"]])
    except KeyError as missing:
        raise UserError(f"{path} has no tensor {missing}.") from None
    hidden = len(head)
    cell = Cell(kind)
    if kind == "lstm":
        # TensorFlow has the cell candidate before the forget gate.
        i, g, f, o = np.hsplit(stacked, 4)
        stacked = np.hstack([i, f, g, o])
    elif kind == "gru":
        # Their update gate weighs the candidate, and ours the old state: 1 - sigmoid(a) is sigmoid(-a).
        update, reset, candidate = np.hsplit(stacked, 3)
        stacked = np.hstack([reset, -update, candidate])
        cell = Cell("gru", activation="sigmoid", reset_after=False)
    input_kernel = stacked[: -hidden - 1]
    kernel = stacked[-hidden - 1 : -1]
    bias = stacked[-1]
    recurrent = np.hsplit(kernel, [2 * hidden]) if kind == "gru" else [kernel]
    architecture = Architecture(cell, len(input_kernel), hidden, head.shape[1])
    return Network(architecture, [Direction(input_kernel, bias, *recurrent)], head, head_bias)
