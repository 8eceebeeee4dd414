"""The fast subset search against the exact one, on the same long texts.

python benchmarks/subset_search.py --model=runs/imdb/model --data=$TRADER_DATA/imdb
"""

import numpy as np
from absl import app, flags, logging

from trader_jax import load_model, search_subsets
from trader_jax.commands.inputs import Inputs
from trader_jax.config import InspectConfig
from trader_jax.data.splits import Splitter
from trader_jax.training.tasks.task import encode_rows

MODEL = flags.DEFINE_string("model", None, "A saved model.", required=True)
DATA = flags.DEFINE_string("data", None, "Its data.", required=True)
SPLIT = flags.DEFINE_enum("split", "test", ["validation", "test"], "The split to draw texts from.")
TEXTS = flags.DEFINE_integer("texts", 50, "Texts of 240 to 256 tokens that have a subset.")
SEED = flags.DEFINE_integer("seed", 1, "Draws the texts.")
THRESHOLD = 0.9


def main(_):
    model = load_model(MODEL.value)
    task, data = Inputs(InspectConfig(data=DATA.value)).task_and_data()
    rows, _ = Splitter(0).held_out(data, model.record, SPLIT.value)
    corpus = encode_rows(
        task, model, rows.take(np.random.default_rng(SEED.value).permutation(len(rows))[: 12 * TEXTS.value])
    )
    corpus = corpus.take(np.flatnonzero((corpus.lengths >= 240) & (corpus.lengths <= 256)))
    fast = search_subsets(model.scorer(), corpus, THRESHOLD)
    chosen = np.flatnonzero([text.status in ("found", "unconfirmed") for text in fast])[: TEXTS.value]
    exact = search_subsets(model.scorer(), corpus.take(chosen), THRESHOLD, exact=True)
    sizes = []
    passes = []
    for name, found in (("fast", [fast[row] for row in chosen]), ("exact", exact)):
        sizes.append(np.mean([len(text.subsets[0].positions) for text in found]))
        passes.append(np.mean([text.passes for text in found]))
        print(f"{name}: {len(found)} texts, {sizes[-1]:.2f} words a subset, {passes[-1]:.0f} passes a text")
    print(f"size ratio {sizes[0] / sizes[1]:.3f}, {passes[1] / passes[0]:.1f} times fewer passes")


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
