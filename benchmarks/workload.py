"""The data, weights and settings that both sides of run.py are given, as plain arrays."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

HIDDEN, BATCH, LONGEST, THRESHOLD = 128, 24, 250, 0.9
RATE, STATE_NOISE, AVERAGING = 1e-3, 1e-4, 0.99
# Training is timed over so many steps, after as many to warm up.
TRAINING_STEPS = 50
# Rounding differences grow as an LSTM trains, so the two sides are compared after few steps.
COMPARED_STEPS = 20
# Regulated tables are compared on their first rows, the commonest words.
COMPARED_WORDS = 2000
DIAGNOSED, VALIDATED, SENTENCES, REVIEWS = 2500, 128, 872, 12
CLASSIFIER, ENCODER = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-transformers/all-MiniLM-L6-v2",
)
TUNING_STEPS, TUNING_BATCH, TUNING_RATE = 45, 32, 1e-4
TUNING_WARM_UP = 5
# LIME takes half a minute to explain one sentence, so each turn has a few others.
PREDICTED, AUDITED, EXPLAINED = 400, 20, 7
CHECKED, BANKING_VALIDATION = 5000, 500


class Turn(NamedTuple):
    """What a job is told beside the arrays.

    Attributes:
        number: The turn, from 0.
        repair_steps: Steps in each phase of a repair, for each candidate.
        epochs: Of PyTorch's fine-tuning on Banking77.
        compiled: Whether PyTorch uses `torch.compile`.
    """

    number: int
    repair_steps: int
    epochs: float
    compiled: bool = False


def explained(arrays, turn):
    sentences = arrays["sst2.explained"]
    return sentences[(turn.number * EXPLAINED + np.arange(EXPLAINED)) % len(sentences)].tolist()


def texts(arrays, name):
    """A corpus as a list of id arrays, and its labels."""
    return np.split(arrays[f"{name}.tokens"], arrays[f"{name}.offsets"][1:-1]), arrays[f"{name}.labels"]


def fall(probabilities, sentences, weights):
    """The mean fall in the predicted class's probability, as the top one to five words are deleted."""
    falls = []
    for text, own in zip(sentences, weights, strict=True):
        order = np.argsort(-own, kind="stable")
        answers = probabilities([" ".join(np.delete(text.split(), order[:count])) for count in range(6)])
        falls.append((answers[0] - answers[1:])[:, answers[0].argmax()].mean())
    return float(np.mean(falls))


def read(root, name):
    import pandas as pd

    return pd.read_json(root / f"{name}.jsonl.gz", lines=True)


def model_names(root):
    """A folder `models` among the data stands in for the hub."""
    names = {"classifier": CLASSIFIER, "encoder": ENCODER}
    if (root / "models").is_dir():
        return {role: np.array(str(root / "models" / role)) for role in names}
    return {role: np.array(name) for role, name in names.items()}


def quick_classifier(texts, labels):
    """The model that a user is assumed to have."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    return make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)


def news(root):
    """AG News with its annotators' mistakes, and the answers of a model that was trained on other rows."""
    rows = read(root, "noisy_ag_news/train")
    model = quick_classifier(rows.text[:-CHECKED], rows.label[:-CHECKED])
    rows = rows[-CHECKED:]
    log = rows[["text", "label"]].assign(prediction=model.predict(rows.text))
    log[[f"p_{label}" for label in model.classes_]] = model.predict_proba(rows.text)
    return {
        "news.csv": np.array(log.to_csv(index=False).encode()),
        "news.is_wrong": (rows.label != rows.true_label).to_numpy(),
    }


def banking(root):
    splits = {split: read(root, f"banking77/{split}").sample(frac=1, random_state=0) for split in ("train", "test")}
    return {
        f"banking.{split}.{column}": np.array(rows[column].tolist())
        for split, rows in splits.items()
        for column in ("text", "label")
    }


def sentences(root):
    """SST-2 as text. The large model's search was developed on training sentences, and is timed on others."""
    train, held_out = (
        read(root, f"glue_sst2/{split}").sample(frac=1, random_state=0) for split in ("train", "validation")
    )
    train, held_out = train[: TUNING_STEPS * TUNING_BATCH], held_out[:PREDICTED]
    # Spaces alone part these into the words that `explain` weighs.
    plain = held_out.sentence[held_out.sentence.str.fullmatch(r"([a-z]+ |[,.] ){15,25}\.? ?")]
    columns = {"train_texts": train.sentence, "texts": held_out.sentence, "explained": plain}
    found = {name: np.array(texts.str.strip().tolist()) for name, texts in columns.items()}
    found |= {"train_labels": train.label.to_numpy(), "labels": held_out.label.to_numpy()}
    return {f"sst2.{name}": array for name, array in found.items()}


def recurrent(root):
    """Trains the LSTMs that are diagnosed, repaired and searched, and fixes every batch and candidate."""
    import jax

    from trader_jax import Architecture, Cell, init_network
    from trader_jax.commands.inputs import Inputs
    from trader_jax.config import TrainConfig
    from trader_jax.config.repair import DiagnosisOptions, MethodOptions
    from trader_jax.data.batching import training_rows
    from trader_jax.probes.masking import masked_probabilities
    from trader_jax.repairs import preparation
    from trader_jax.repairs.methods.recipes import RECIPES, train_recipe
    from trader_jax.repairs.methods.trader import sample_noise_settings
    from trader_jax.repairs.problem import Problem, StartingPoint
    from trader_jax.training.plain import TrainingData
    from trader_jax.training.tasks.task import encode_rows

    arrays, vectors = {}, str(root / "glove" / "glove.6B.50d.top100k.txt.gz")

    def keep(name, corpus):
        arrays.update({f"{name}.{part}": getattr(corpus, part) for part in ("tokens", "offsets", "labels")})

    def keep_network(name, network):
        own = network.directions[0]
        weights = {"input_kernel": own.input_kernel, "bias": own.bias, "kernel": own.kernel}
        weights |= {"head": network.head, "head_bias": network.head_bias}
        arrays.update({f"{name}.{part}": np.asarray(value[...]) for part, value in weights.items()})

    def trained(name, folder):
        config = TrainConfig(data=str(root / folder), vectors=vectors, hidden=HIDDEN, max_length=LONGEST)
        inputs = Inputs(config)
        task, data = inputs.task_and_data()
        splits = inputs.splitter(task).split(data)
        prepared = preparation.prepare(task, inputs.model_spec(), splits.train, splits.validation, MethodOptions())
        # This recipe gives an accurate model in far fewer steps than plain training does.
        model = train_recipe(prepared.problem, RECIPES["regularized"], prepared.problem.data.train, 400, "")
        arrays[f"{name}.table"] = np.asarray(model.table[...])
        keep_network(name, model.network)
        return model, prepared.problem, encode_rows(task, prepared.template, splits.test)

    def searchable(model, corpus):
        """Each token stands alone, and every text has a subset."""
        corpus = type(corpus)(corpus.tokens, corpus.offsets, corpus.labels)
        score = model.scorer(model.table[...].mean(axis=0))
        whole, blank = (masked_probabilities(score, corpus, jax.random.key(0), rate) for rate in (0, 1))
        own = np.take_along_axis(blank, whole.argmax(axis=1)[:, None], axis=1)[:, 0]
        return corpus.take(np.flatnonzero((whole.max(axis=1) > THRESHOLD + 0.01) & (own < THRESHOLD - 0.01)))

    model, _, test = trained("sst2", "glue_sst2")
    keep("sentences", searchable(model, test.take(np.arange(SENTENCES))))
    model, problem, test = trained("imdb", "imdb")
    train = problem.data.train
    held_out = test.take(np.arange(DIAGNOSED))
    validation = problem.data.validation.take(np.arange(VALIDATED))
    # The fast search was tuned on some of the first test reviews, so these are the last.
    long = searchable(model, test.take(np.flatnonzero(test.lengths >= LONGEST - 10)[-100:]))
    for name, corpus in {"train": train, "diagnosed": held_out, "validation": validation}.items():
        keep(name, corpus)
    keep("reviews", long.take(np.arange(REVIEWS)))

    options = MethodOptions(diagnosis=DiagnosisOptions(resamples=0))
    problem = Problem(StartingPoint.of(model), TrainingData(train, validation), options)
    candidates = sample_noise_settings(problem)
    arrays["faulty"], arrays["epsilons"] = np.stack([c.faulty for c in candidates]), [c.epsilon for c in candidates]
    for cell in ("lstm", "gru"):
        keep_network(cell, init_network(Architecture(Cell(cell), 50, HIDDEN, 2), problem.schedule.key("weights")))
    for purpose in ("training", "regulation"):
        random = np.random.default_rng(np.asarray(jax.random.key_data(problem.schedule.key(purpose))))
        arrays[f"rows.{purpose}"] = np.stack(list(itertools.islice(training_rows(train.lengths, BATCH, random), 5000)))
    return arrays


# Each part of the inputs: the function that makes it, and one of its arrays.
PARTS = {
    "recurrent": (recurrent, "rows.training"),
    "sentences": (sentences, "sst2.texts"),
    "news": (news, "news.csv"),
    "banking": (banking, "banking.train.text"),
    "models": (model_names, "encoder"),
}


def missing_parts(path: Path, parts) -> list[str]:
    names = np.load(path).files if path.exists() else []
    return [part for part in PARTS if part in parts and PARTS[part][1] not in names]


def prepare(root: Path, path: Path, parts) -> None:
    """Adds these parts to the file of inputs."""
    arrays = dict(np.load(path)) if path.exists() else {}
    for part in parts:
        arrays |= PARTS[part][0](root)
    unfinished = path.with_suffix(".unfinished.npz")
    np.savez(unfinished, **arrays)
    unfinished.replace(path)
