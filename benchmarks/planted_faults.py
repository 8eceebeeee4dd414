"""Plants one fault at a time, and asks whether `check` names it first.

python benchmarks/planted_faults.py --data_root=$TRADER_DATA --workdir=runs/planted

Models and finished cases are kept in the work folder, so it resumes. Delete `cases.jsonl` to check the models anew.
`--sets`, `--models`, `--faults` and `--strengths` select cases, and `--cpu_minutes` ends a run early. Work on `check`
with `--sets=rotten_tomatoes,ag_news` only.
"""

import dataclasses
import functools
import gzip
import json
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import planted_data as plant
from absl import app, flags, logging
from planted_data import Row
from planted_tables import tables
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import trader_jax as tj
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import split_words
from trader_jax.models.answer_cache import AnswerCache
from trader_jax.models.function_model import FunctionModel

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
WORKDIR = flags.DEFINE_string("workdir", None, "The folder for the runs.", required=True)
SETS = flags.DEFINE_list("sets", [*plant.DEVELOPMENT, *plant.FROZEN], "The data sets to run.")
MODELS = flags.DEFINE_list("models", ["lstm", "function", "transformer"], "The kinds of model to run.")
FAULTS = flags.DEFINE_list("faults", None, "The faults to run, or `main` for those of `STRENGTHS`. By default all.")
FORMS = flags.DEFINE_list("strengths", ["weak", "strong"], "Which forms of the main faults to run.")
CPU_MINUTES = flags.DEFINE_float("cpu_minutes", None, "No case is started after so much CPU time.")

TRANSFORMER = "google/bert_uncased_L-2_H-128_A-2"
# Each fault's weak and strong form. A shortcut's is the share of one class that has it, and a rare class's the share of
# its training rows that stay. Bad vectors are counted in words. The others are shares of the rows.
STRENGTHS = {
    "shortcut": (0.15, 0.4),
    "shared_shortcut": (0.15, 0.4),
    "bad_vectors": (15, 50),
    "unknown_words": (0.2, 0.5),
    "truncation": (0.2, 0.5),
    "rare_class": (0.2, 0.05),
    "weak_slice": (0.15, 0.3),
    "leak": (0.2, 0.5),
    "wrong_labels": (0.1, 0.25),
}
SUBTLE = {"rare_word": 0.05, "rare_signature": 0.05}
NULL_RUNS = 10


@dataclasses.dataclass(frozen=True)
class Case:
    data: str
    model: str
    fault: str
    strength: float = 0
    # A shortcut's words decide the label in turn 0, and only accompany it in turn 1.
    turn: int = 0
    # Whether the held-out rows have a subtle shortcut in its class alone, or evenly in all.
    shared: bool = False

    @property
    def kind(self) -> str:
        return "shortcut" if self.fault in (*SUBTLE, "shared_shortcut") else self.fault

    @property
    def training(self) -> str:
        """Cases with the same name here share a model."""
        if self.kind in ("shortcut", "rare_class", "wrong_labels"):
            return f"{self.fault.removeprefix('shared_')}-{self.strength}-{self.turn}"
        return f"even_words-{self.turn % 2}" if self.fault == "even_words" else "clean"


def cases(data: str, model: str) -> list[Case]:
    forms = [("weak", "strong").index(form) for form in FORMS.value]
    main = [Case(data, model, fault, both[form]) for fault, both in STRENGTHS.items() for form in forms]
    if model == "transformer":
        faults = ("shortcut", "shared_shortcut", "truncation", "rare_class", "weak_slice")
        if data not in ("ag_news", "yelp"):
            return []
        return [Case(data, model, fault, STRENGTHS[fault][1]) for fault in faults]
    subtle = [
        Case(data, model, fault, share, turn, shared)
        for fault, share in SUBTLE.items()
        for turn in range(1 if fault == "rare_signature" else 2)
        for shared in (False, True)
    ]
    nulls = [Case(data, model, "even_words", turn=turn) for turn in range(NULL_RUNS)]
    return [case for case in main if (model, case.fault) != ("function", "bad_vectors")] + subtle + nulls


@functools.cache
def rows_of(data: str) -> list[Row]:
    return plant.read_rows(data, Path(DATA_ROOT.value))


@functools.cache
def hardest_class(data: str) -> str:
    """A model has most reason to take a shortcut to the class of which TF-IDF misses the most texts."""
    train = rows_of(data)[: plant.TRAIN]
    others = rows_of(data)[plant.TRAIN :]
    model = tfidf_function(tuple(train))
    labels = model.classes([row.label for row in others])
    missed = labels[model.probabilities(row.text for row in others).argmax(axis=1) != labels]
    return model.labels[np.bincount(missed).argmax()]


def target(case: Case) -> tuple[str, list[str]]:
    """The class that a fault is planted in, and the words that are planted."""
    draw = random.Random(f"{case.data} {case.training}")
    label = draw.choice(sorted({row.label for row in rows_of(case.data)}))
    label = hardest_class(case.data) if case.kind == "shortcut" else label
    count = 3 if case.fault == "even_words" else 1
    return label, [plant.SIGNATURE] if case.fault == "rare_signature" else draw.sample(plant.NEUTRAL, count)


def as_trained(case: Case, rows: list[Row], draw: random.Random) -> list[Row]:
    """Rows with the fault of the training split."""
    label, words = target(case)
    if case.kind == "shortcut":
        return plant.in_class(rows, words, label, case.strength, case.turn == 0, draw)
    if case.kind == "rare_class":
        return plant.thinned(rows, label, case.strength, draw)
    if case.kind == "wrong_labels":
        return plant.mislabelled(rows, case.strength, draw)
    if case.kind == "even_words":
        for word, share in zip(words, (0.05, 0.2, 0.5), strict=True):
            rows = plant.evenly(rows, [word], share, draw)
    return rows


def clean_rows(case: Case) -> list[Row]:
    draw = random.Random(f"{case.data} {case.fault} {case.strength} {case.turn}")
    return draw.sample(rows_of(case.data)[plant.TRAIN + plant.TUNE :], plant.HELD_OUT)


def held_out_of(case: Case, train: list[Row], rows: list[Row] | None = None) -> Dataset:
    """The rows to examine, or these, with the fault. Columns are drawn at random, so only a planted slice is weak."""
    rows = rows or clean_rows(case)
    draw = random.Random(repr(case))
    chosen = [draw.random() < case.strength for _ in rows]
    changes = {
        "unknown_words": lambda row: plant.respelled(row, draw),
        "truncation": lambda row: Row(f"{plant.PREAMBLE} {row.text}", row.label),
        "weak_slice": lambda row: plant.muddled(row, train, draw),
        "leak": lambda row: plant.nearly_copied(draw.choice(train), draw),
    }
    if case.fault in changes:
        rows = [changes[case.fault](row) if change else row for row, change in zip(rows, chosen, strict=True)]
    elif case.shared or case.fault in ("shared_shortcut", "even_words", "wrong_labels"):
        rows = as_trained(case, rows, draw)
    elif case.kind == "shortcut":
        rows = plant.evenly(rows, target(case)[1], case.strength, draw)
    weak = [change and case.fault == "weak_slice" for change in chosen]
    columns = {
        "channel": ["kiosk" if own else draw.choice(["web", "phone", "mail"]) for own in weak],
        "region": [f"region {draw.randrange(12)}" for _ in rows],
        "age": [str(draw.randint(18, 80)) for _ in rows],
    }
    return dataset(rows, columns=columns)


def dataset(rows: list[Row], **others) -> Dataset:
    return Dataset.of([row.text for row in rows], [row.label for row in rows], **others)


def vectors_file(data: str) -> Path:
    """GloVe's vectors for a set's own words, which load far quicker than all of them."""
    path = Path(WORKDIR.value) / data / "vectors.txt"
    if not path.exists():
        texts = [*(row.text for row in rows_of(data)), *plant.NEUTRAL, plant.SIGNATURE, plant.PREAMBLE]
        words = {word for text in texts for word in split_words(text)}
        with gzip.open(Path(DATA_ROOT.value) / "glove/glove.6B.50d.top100k.txt.gz", "rt", encoding="utf-8") as lines:
            path.write_text("".join(line for line in lines if line.split(" ", 1)[0] in words), encoding="utf-8")
    return path


def trained(case: Case):
    """The case's model and training rows. Training stops by rows of its own, and never sees those that are examined."""
    rows = rows_of(case.data)
    draw = random.Random(case.training)
    train = as_trained(case, rows[: plant.TRAIN], draw)
    if case.model == "function":
        return tfidf_function(tuple(train)), train
    folder = Path(WORKDIR.value) / case.data / f"{case.model}-{case.training}"
    if not (folder / "run/result.json").exists():
        (folder / "data").mkdir(parents=True, exist_ok=True)
        tune = as_trained(case, rows[plant.TRAIN : plant.TRAIN + plant.TUNE], draw)
        for split, part in {"train": train, "validation": tune[20:], "test": tune[:20]}.items():
            pd.DataFrame(part).to_csv(folder / "data" / f"{split}.csv", index=False)
        start = {"model": TRANSFORMER} if case.model == "transformer" else {"vectors": str(vectors_file(case.data))}
        tj.run("train", data=str(folder / "data"), workdir=str(folder / "run"), max_length=plant.MAX_LENGTH, **start)
    return loaded(folder / "run"), train


@functools.lru_cache(maxsize=2)
def loaded(folder: Path):
    return tj.load_model(folder)


@functools.lru_cache(maxsize=2)
def tfidf_function(train: tuple[Row, ...]) -> FunctionModel:
    def cut(texts):
        return [" ".join(text.split()[: plant.MAX_LENGTH]) for text in texts]

    pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10, max_iter=300))
    pipeline.fit(cut(row.text for row in train), [row.label for row in train])
    return FunctionModel(lambda texts: pipeline.predict_proba(cut(texts)), tuple(pipeline.classes_), batch_size=4096)


def with_bad_vectors(model, train: list[Row], count: int):
    """Gives each telling word the vector of a word that tells another class."""
    telling = plant.telling_words(train, count)
    draw = random.Random(0)
    index = model.tokenizer.index
    donors = plant.telling_words(train, 200)
    good = np.asarray(model.classifier.table[...])
    table = good.copy()
    for word, label in telling.items():
        others = [other for other in donors if donors[other] != label and other in index]
        if word in index:
            table[index[word]] = good[index[draw.choice(others)]]
    return dataclasses.replace(model, classifier=model.classifier.with_table(table))


def probability_rise(model, case: Case) -> float:
    """How far the planted words raise their class's probability in other texts: whether the model learned them."""
    (label, words) = target(case)
    draw = random.Random(0)
    others = [row for row in rows_of(case.data)[plant.TRAIN :] if row.label != label][:200]
    before = model.probabilities(row.text for row in others)
    after = model.probabilities(plant.with_words(row, words, draw).text for row in others)
    return float((after - before)[:, model.labels.index(label)].mean())


def errors_of(model, rows: Dataset) -> int:
    return int(np.sum(model.probabilities(rows.texts).argmax(axis=1) != model.classes(rows.labels)))


def harm(case: Case, model, train: list[Row]) -> int:
    """The errors that the fault truly adds, or that a leak hides. A shared shortcut is spread evenly to show them."""
    spread = dataclasses.replace(case, shared=False, fault=case.fault.removeprefix("shared_"))
    clean = trained(Case(case.data, case.model, "none"))[0]
    added = errors_of(model, held_out_of(spread, train)) - errors_of(clean, dataset(clean_rows(spread)))
    return -added if case.fault == "leak" else added


def causes_of(model, held_out: Dataset, train: list[Row], seed: int) -> list[dict]:
    """The causes that a user would get, without an encoder."""
    columns = {name: list(cells) for name, cells in held_out.columns.items()}
    validation = pd.DataFrame({"text": list(held_out.texts), "label": list(held_out.labels), **columns})
    training = pd.DataFrame(train).assign(**dict.fromkeys(columns, ""))
    result = tj.check(
        model, training, validation_data=validation, text_column="text", label_column="label", encoder="none", seed=seed
    )
    return [
        {key: cause[key] for key in ("kind", "errors", "items", "gain", "low", "high")} for cause in result["causes"]
    ]


def run(case: Case) -> dict:
    model, train = trained(case)
    if case.fault == "bad_vectors":
        model = with_bad_vectors(model, train, int(case.strength))
    held_out = held_out_of(case, train)
    # A function starts without answers, so that its calls can be counted.
    checked = dataclasses.replace(model, cache=AnswerCache()) if model.black_box else model
    started = time.process_time()
    causes = causes_of(checked, held_out, train, case.turn)
    return dataclasses.asdict(case) | {
        "kind": case.kind,
        "seconds": time.process_time() - started,
        "calls": checked.calls if checked.black_box else None,
        "words": target(case)[1],
        "harm": None if case.fault == "even_words" else harm(case, model, train),
        "pull": probability_rise(model, case) if case.kind == "shortcut" else None,
        "causes": causes,
    }


def main(_):
    path = Path(WORKDIR.value) / "cases.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    outcomes = [json.loads(line) for line in path.read_text().splitlines()]
    done = {Case(*(outcome[field.name] for field in dataclasses.fields(Case))) for outcome in outcomes}
    faults = FAULTS.value or [*STRENGTHS, *SUBTLE, "even_words"]
    if "main" in faults:
        faults = [*faults, *STRENGTHS]
    for case in (case for model in MODELS.value for data in SETS.value for case in cases(data, model)):
        if case not in done and case.fault in faults:
            if CPU_MINUTES.value and time.process_time() > 60 * CPU_MINUTES.value:
                print("Stopped at --cpu_minutes. Run the same command again to go on.")
                break
            outcomes.append(run(case))
            with path.open("a") as file:
                print(json.dumps(outcomes[-1]), file=file)
    print(tables(outcomes))


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
