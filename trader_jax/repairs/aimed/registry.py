"""The remedy for each kind of cause. Overconfidence changes no answer, and is mended last, in `remedies.heads`."""

from trader_jax.repairs.aimed import labels, length, shortcuts, spelling, vectors, weights
from trader_jax.repairs.aimed.base import Remedy

REMEDIES: dict[str, Remedy] = {
    "wrong_labels": labels.relabel,
    "shortcut": shortcuts.spread,
    "bad_vectors": vectors.reset,
    "unknown_words": spelling.guess_unknown_words,
    "truncation": length.read_more,
    "rare_class": weights.balance,
    "weak_slice": weights.weight_up,
    "fragile": spelling.train_on_edits,
}
