"""`inspect`: how the files were read."""

from trader_jax.config import ADVERSARIAL, InspectConfig, require
from trader_jax.data.embedding import build_embedding
from trader_jax.data.examples import read_labelled
from trader_jax.data.splits import fingerprints, make_splits, shared_texts
from trader_jax.errors import UserError
from trader_jax.io.workdir import Result
from trader_jax.jobs.preparation import data_facts
from trader_jax.training.progress import Progress, silent


def inspect(config: InspectConfig, progress: Progress = silent) -> Result:
    """Reads the data and the vectors as training would. What would stop training is a note here, not an error."""
    require(config)
    data = read_labelled(config)
    result = data_facts(data) | {
        "given_splits": {split: len(rows) for split, rows in data.parts.items()},
        "repeated_texts": len(data.rows) - len(fingerprints(data.rows)),
        "shared_texts": shared_texts(data),
    }
    try:
        splits = make_splits(data, config.seed, allow_seen=config.allow_seen)
        result["splits"], notes = splits.sizes(), list(splits.notes)
    except UserError as problem:
        result["splits"], notes = None, [*data.notes, f"This cannot be trained on as it is. {problem}"]
    if config.vectors not in (None, "", ADVERSARIAL):
        embedding = build_embedding(config.vectors, [row.text for row in data.rows], 1, config.seed)
        result["vectors"], notes = embedding.facts, notes + embedding.notes
    return result | {"notes": notes}
