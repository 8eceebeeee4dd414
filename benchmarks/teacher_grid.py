"""The TRADER paper's 27 small settings under five folds, with a pre-trained teacher.

python benchmarks/teacher_grid.py --data_root=$TRADER_DATA --workdir=runs/teacher_grid

The authors published token ids without a vocabulary, and a teacher needs words. So the texts are Lin et al.'s, and a
row of the authors' three tables gets its word by matching their GloVe table against GloVe itself, which finds four in
five. The nine settings of a fold share one teacher, so no cause is sought. Processes can share the work folder.
"""

import dataclasses
import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from trader_jax.repairs.teaching import Teaching

from trader_jax.commands.teacher import open_teacher
from trader_jax.config.check import ENGLISH_TEACHER
from trader_jax.config.repair import AutoOptions, MethodOptions
from trader_jax.config.training import ShapeOptions
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import Splitter
from trader_jax.data.vectors import Vectors, VectorSource, read_vectors
from trader_jax.models.building import ModelSpec
from trader_jax.papers.config import PAPER_EMBEDDINGS
from trader_jax.papers.trader.artifact import read_embedding
from trader_jax.papers.trader.tables import Setting, SettingRuns, grid_means
from trader_jax.repairs.compare import Fold, MethodRun, run_method
from trader_jax.repairs.preparation import prepare
from trader_jax.training.tasks.single_label import SingleLabelTask

SETS = {"AppReviews": "app_reviews", "JIRA": "jira", "StackOverflow": "stackoverflow"}
FOLDS = 5
UNITS = 64
METHODS = ("original", "auto", "teacher", "tfidf")

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
WORKDIR = flags.DEFINE_string("workdir", None, "The folder for the runs.", required=True)
DATASETS = flags.DEFINE_list("datasets", list(SETS), "The data sets to run.")
PARTS = flags.DEFINE_list("folds", list(map(str, range(FOLDS))), "The folds to run, from 0.")
CELL_NAMES = flags.DEFINE_list("cells", ["rnn", "lstm", "gru"], "The cells to run.")
EMBEDDINGS = flags.DEFINE_list("embeddings", list(PAPER_EMBEDDINGS), "The embeddings to run.")
SEED = flags.DEFINE_integer("seed", 200, "The shuffling.")


@dataclasses.dataclass(frozen=True)
class SharedTeaching(Teaching):
    """Fine-tunes and runs the teacher once, for students that have the same rows and words."""

    prepared: list = dataclasses.field(default_factory=list)

    def distillation_set(self, *arguments):
        if not self.prepared:
            self.prepared.extend(super().distillation_set(*arguments))
        return tuple(self.prepared)


def texts_of(name: str) -> Dataset:
    rows = pd.read_json(Path(DATA_ROOT.value) / SETS[name] / "all.jsonl.gz", lines=True)
    return Dataset.of(list(rows.text), list(rows.label))


@functools.cache
def glove_words() -> dict[bytes, str]:
    glove = read_vectors(Path(DATA_ROOT.value) / "glove/glove.6B.50d.top100k.txt.gz", common=100_000)
    return {row.tobytes(): word for word, row in zip(glove.words, glove.table.astype(np.float32), strict=True)}


def authors_vectors(name: str, embedding: str) -> VectorSource:
    folder = Path(DATA_ROOT.value) / "trader" / name
    rows = {glove_words().get(row.tobytes()): place for place, row in enumerate(read_embedding(folder, "glove"))}
    del rows[None]
    vectors = Vectors(list(rows), read_embedding(folder, embedding)[list(rows.values())], len(rows))
    return VectorSource(embedding, lambda _: vectors)


def settings_of(name: str) -> list[Setting]:
    return [Setting(name, cell, UNITS, table) for cell, table in itertools.product(CELL_NAMES.value, EMBEDDINGS.value)]


def path_of(setting: Setting, number: int) -> Path:
    return Path(WORKDIR.value) / f"{setting.run_name(number, str(SEED.value))}.json"


def run_fold(name: str, number: int) -> None:
    splits = Splitter(SEED.value).fold(texts_of(name), FOLDS, number)
    seed = SEED.value + number
    task = SingleLabelTask()
    teaching = SharedTeaching(open_teacher(ENGLISH_TEACHER, seed))
    shared = {}
    for setting in settings_of(name):
        if path_of(setting, number).exists():
            continue
        shape = ShapeOptions(cell=setting.cell, hidden=UNITS, seed=seed)
        model_spec = ModelSpec(shape, vectors=authors_vectors(name, setting.embedding))
        options = MethodOptions(auto=AutoOptions(remedies=("none",))).with_seed_offset(seed)
        fold = Fold.of(task, prepare(task, model_spec, splits.train, splits.validation, options), splits, teaching)
        runs = {method: shared.get(method) or vars(run_method(method, fold)) for method in METHODS}
        shared = {method: runs[method] for method in ("teacher", "tfidf")}
        path_of(setting, number).write_text(json.dumps(runs))


def show() -> None:
    """Prints the means of the settings that have all their folds."""
    finished = {}
    for setting in itertools.chain(*map(settings_of, SETS)):
        paths = [path_of(setting, number) for number in range(FOLDS)]
        if all(map(Path.exists, paths)):
            folds = [json.loads(path.read_text()) for path in paths]
            finished[setting] = SettingRuns({name: [MethodRun(**fold[name]) for fold in folds] for name in METHODS}, [])
    print(f"{len(finished)} settings\n| Slice | {' | '.join(METHODS)} | Gain | Macro-F1 |")
    for name, means in grid_means(finished, FOLDS).items():
        scores = " | ".join(f"{100 * means[method].accuracy:.1f}" for method in METHODS)
        gain = means["auto"].gain
        interval = f"{100 * gain.accuracy:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
        macro_f1 = " to ".join(f"{100 * means[method].macro_f1:.1f}" for method in ("original", "auto"))
        print(f"| {name} | {scores} | {interval} | {macro_f1} |")


def main(_):
    Path(WORKDIR.value).mkdir(parents=True, exist_ok=True)
    for name, number in itertools.product(DATASETS.value, map(int, PARTS.value)):
        run_fold(name, number)
    show()


if __name__ == "__main__":
    app.run(main)
