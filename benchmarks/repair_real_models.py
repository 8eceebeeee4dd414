"""Runs `tj.repair` on real models as a user would, and scores its models on test rows.

python benchmarks/repair_real_models.py --data_root=$TRADER_DATA --out=runs/repairs --groups=rnn

The groups are `rnn`, `teacher`, `transformer`, `labels`, `out_of_scope` and `shortcuts`. Work on `repair` with
`--groups=development`, and run the others only when that work is over. A finished case is kept under `--out`, so
delete it to run it again. The reports there quote the texts, and some of those are offensive.
"""

import dataclasses
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import real_cases
from absl import app, flags, logging
from real_cases import MINILM, NAMES, OUT, Answers, Lstm, MiniLm, Rows, Tfidf, draw, published_splits, read, train
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import trader_jax as tj
from trader_jax.checks.encoders import open_encoder

GROUPS = flags.DEFINE_list("groups", None, "The groups of cases to run.", required=True)
ONLY_TRAIN = flags.DEFINE_bool("only_train", False, "Trains and caches the models to repair, and stops.")

SIZES = (3000, 500, 1000)
LONG_TEXT_SIZES = (2000, 500, 1000)
SMALL_SIZES = (800, 500, 1000)
NOISE = 0.3


# The rows.


def official(name: str, sizes: tuple[int, int, int] = SIZES) -> Rows:
    """The validation rows come out of the training split."""
    return draw(read(f"{name}/train"), test=read(f"{name}/test"), sizes=sizes)


def titles(sizes: tuple[int, int, int] = SIZES) -> Rows:
    news = read("noisy_ag_news/train")
    return draw(news.assign(text=news.text.str.split(" . ", regex=False).str[0], label=news.true_label), sizes=sizes)


def bugs(sizes: tuple[int, int, int] = SIZES) -> Rows:
    return draw(read("bugs_hadoop/all").rename(columns={"summary": "text", "product": "label"}), sizes=sizes)


def sst2() -> Rows:
    phrases = read("glue_sst2/train").rename(columns={"sentence": "text"})
    sentences = read("glue_sst2/validation").rename(columns={"sentence": "text"})
    return draw(phrases[phrases.text.str.split().str.len() >= 8], sentences, sentences, (3000, 300, 572))


def with_noise(rows: Rows) -> Rows:
    """A share of the training labels is replaced by that of a random row."""
    random = np.random.default_rng(0)
    others = random.permutation(rows.train.label.to_numpy())
    return rows.with_train(
        rows.train.assign(label=np.where(random.random(len(others)) < NOISE, others, rows.train.label))
    )


def whole(name: str, training_rows: int) -> Rows:
    """All held-out rows, but for those of a class that the training labels lack."""
    given = read(f"{name}/train")[:training_rows].astype(str)
    held_out = [read(f"{name}/{split}")[["text", "label"]].astype(str) for split in ("validation", "test")]
    given = given[given.true_label.isin(given.label)]
    return Rows(given, *(frame[frame.label.isin(given.label)] for frame in held_out))


def news_with_checked_rows() -> Rows:
    """Five hundred rows have had their labels checked."""
    rows = official("noisy_ag_news", (3000, 500, 2000))
    return dataclasses.replace(rows, validation=rows.validation.assign(label=rows.validation.true_label))


# Scoring.


def repaired(name: str, model, rows: Rows, **settings) -> tuple[tj.Result, dict]:
    """Runs a repair, saves its report, and gives its main figures."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = tj.repair(model, **rows.arguments(), **settings)
    record = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    (folder_of(name) / "report.html").write_text(result.report(), "utf-8")
    (folder_of(name) / "summary.txt").write_text(str(result), "utf-8")
    record |= {key: result[key]["accuracy"] for key in ("before", "after", "tfidf", "best")}
    record |= {"best_model": result["best"]["model"], "chosen": result["repair"]["chosen_method"]}
    record |= {
        each["model"]: each["accuracy"] for each in result["models"] if each["model"] in ("reference", "teacher")
    }
    record["tried"] = {each["method"]: round(each["accuracy"], 3) for each in result["repair"]["candidates"]}
    record["causes"] = [cause["kind"] for cause in result["causes"]]
    record["kept"] = [trial["cause"] for trial in result["remedies"] if trial["kept"]]
    return result, record


def folder_of(name: str) -> Path:
    folder = Path(OUT.value) / "repairs" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def accuracy(model, frame: pd.DataFrame) -> float:
    return float(Answers.of(model, frame).right(frame).mean())


def fine_tuned(rows: Rows, epochs: float, rate: float) -> real_cases.Trained:
    return train(MiniLm(round(epochs * len(rows.train) / 16), rate, frozen_layers=0), rows)


def frozen_vectors(rows: Rows) -> float:
    """The test accuracy of logistic regression on MiniLM's sentence vectors, with a cross-validated penalty."""
    encoder = open_encoder(None).encoder
    train_vectors, test_vectors = (encoder.encode(list(each.text))[:, -1] for each in (rows.train, rows.test))
    model = GridSearchCV(LogisticRegression(max_iter=200), {"C": [1, 10, 100]}, cv=3).fit(
        train_vectors.astype(float), rows.train.label
    )
    return float((model.predict(test_vectors.astype(float)) == rows.test.label).mean())


def rnn_case(name: str, make_rows: Callable[[], Rows]) -> dict:
    """The default repair, which trains its LSTM first."""
    return {} if ONLY_TRAIN.value else repaired(name, None, make_rows())[1]


def teacher_case(name: str, make_rows: Callable[[], Rows], epochs: int) -> dict:
    """The yardstick is MiniLM fine-tuned in PyTorch, on the same training rows."""
    rows = make_rows()
    yardstick = fine_tuned(rows, epochs, 1e-4)
    if ONLY_TRAIN.value:
        return {}
    return repaired(name, None, rows, teacher=MINILM)[1] | {"fine_tuned": yardstick.right_on_test.mean()}


def transformer_case(
    name: str, make_rows: Callable[[], Rows], epochs: float, rate: float, doubles: bool = False
) -> dict:
    rows = make_rows()
    trained = fine_tuned(rows, epochs, rate)
    record = {"own_cpu_seconds": trained.cpu_seconds}
    if doubles:
        record["twice_the_epochs"] = fine_tuned(rows, 2 * epochs, rate).right_on_test.mean()
    if ONLY_TRAIN.value:
        return {}
    return repaired(name, str(trained.folder / "model"), rows)[1] | record | {"frozen_vectors": frozen_vectors(rows)}


def labels_case(name: str, make_rows: Callable[[], Rows]) -> dict:
    """The yardsticks are the same pipeline with the clean validation rows added, and with the true labels."""
    rows = make_rows()
    recipe = Tfidf(characters=True)
    model = recipe.load(train(recipe, rows).folder)
    added = train(recipe, rows.with_train(pd.concat([rows.train, rows.validation])))
    truth = train(recipe, rows.with_train(rows.train.assign(label=rows.train.true_label)))
    record = {"validation_added": added.right_on_test.mean(), "true_labels": truth.right_on_test.mean()}
    return {} if ONLY_TRAIN.value else repaired(name, model, rows)[1] | record


def shortcut_case(name: str, rows: Rows, recipe: Tfidf | Lstm, score: Callable[..., float]) -> dict:
    """`score` judges a model on rows where the shortcut fails."""
    model = recipe.load(train(recipe, rows).folder)
    if ONLY_TRAIN.value:
        return {}
    result, record = repaired(name, model, rows)
    models = {"before": model, "after": result.model, "best": result.best}
    return record | {f"hard_{key}": score(each) for key, each in models.items()}


def kindle_case(name: str) -> dict:
    test = read("kindle_spurious/test").astype(str)
    misleading = test[test.group == "word_misleads"]
    return shortcut_case(
        name, published_splits("kindle_spurious", SIZES), Lstm(), lambda model: accuracy(model, misleading)
    )


def snli_case(name: str) -> dict:
    revised = read("snli_hypothesis/revised_premise").astype(str)[:1000]
    return shortcut_case(
        name, published_splits("snli_hypothesis", SIZES), Lstm(), lambda model: accuracy(model, revised)
    )


def hatecheck_case(name: str) -> dict:
    cases = read("hatecheck/test")
    is_hateful = (cases.label == "hateful").to_numpy()

    def mean_of_both(model) -> float:
        says_hate = Answers.of(model, cases).labels == "hate_speech"
        return float(says_hate[is_hateful].mean() + 1 - says_hate[~is_hateful].mean()) / 2

    return shortcut_case(name, published_splits("davidson_hate", (6000, 1000, 1000)), Lstm(), mean_of_both)


def curekart_case(name: str) -> dict:
    """`before`, `after` and `tfidf` count the texts that are in scope, and `best` counts all."""
    rows = real_cases.curekart()
    recipe = Tfidf(characters=True)
    model = recipe.load(train(recipe, rows).folder)
    if ONLY_TRAIN.value:
        return {}
    (label,) = set(rows.test.label) - set(rows.train.label)
    result, record = repaired(name, model, rows, out_of_scope=label)
    declining = result["declining"]
    everything = declining["out_of_scope"] / declining["texts"]
    return record | {"before_on_all": declining["before"]["accuracy"], "declining_everything": everything}


def case(function: Callable[..., dict], make_rows: Callable[[], Rows], **settings) -> Callable[[str], dict]:
    return functools.partial(function, make_rows=make_rows, **settings)


def transformer_cases(name: str, make_rows: Callable[[], Rows]) -> dict[str, Callable[[str], dict]]:
    return {
        f"{name}_brief": case(transformer_case, make_rows, epochs=2, rate=2e-5, doubles=True),
        f"{name}_long": case(transformer_case, make_rows, epochs=8, rate=3e-4),
        f"{name}_noisy": case(transformer_case, lambda: with_noise(make_rows()), epochs=5, rate=2e-4),
        f"{name}_sound": case(transformer_case, make_rows, epochs=5, rate=1e-4),
    }


def intents() -> Rows:
    """Every third intent of Banking77, so that 800 rows can teach them."""
    parts = [read(f"banking77/{split}") for split in ("train", "test")]
    kept = sorted(set(parts[0].label))[::3]
    given, test = (frame[frame.label.isin(kept)] for frame in parts)
    return draw(given, test=test, sizes=SMALL_SIZES)


CASES = {
    "development": {
        "titles_rnn": case(rnn_case, titles),
        "reviews_rnn": case(rnn_case, lambda: draw(read("imdb/train"), sizes=(2000, 500, 500))),
        "titles_brief": case(transformer_case, lambda: titles(SMALL_SIZES), epochs=2, rate=2e-5),
        "titles_noisy": case(transformer_case, lambda: with_noise(titles(SMALL_SIZES)), epochs=5, rate=2e-4),
    },
    "rnn": {
        "banking77": case(rnn_case, lambda: official("banking77")),
        "sst2": case(rnn_case, sst2),
        "bugs": case(rnn_case, bugs),
        "emotions": case(rnn_case, lambda: real_cases.emotions(SIZES)),
        "stackoverflow": case(rnn_case, lambda: draw(read("stackoverflow/all"), sizes=(900, 200, 400))),
        "tweets": case(rnn_case, lambda: published_splits("davidson_hate", SIZES)),
        "yelp": case(rnn_case, lambda: draw(read("yelp/all"), sizes=LONG_TEXT_SIZES)),
        "imdb": case(rnn_case, lambda: official("imdb", LONG_TEXT_SIZES)),
    },
    "teacher": {
        "banking77_teacher": case(teacher_case, lambda: official("banking77"), epochs=8),
        "sst2_teacher": case(teacher_case, sst2, epochs=3),
    },
    "transformer": {
        **transformer_cases("intents", intents),
        **transformer_cases("emotions", lambda: real_cases.emotions(SMALL_SIZES)),
        **transformer_cases("bugs", lambda: bugs(SMALL_SIZES)),
    },
    "labels": {
        "yoruba_topics": case(labels_case, lambda: whole("yoruba_topics", 1340)),
        "noisy_ag_news": case(labels_case, news_with_checked_rows),
        "chemprot_rules": case(labels_case, lambda: whole("chemprot_rules", 3000)),
    },
    "out_of_scope": {"hint3_curekart": curekart_case},
    "shortcuts": {"kindle_spurious": kindle_case, "snli_hypothesis": snli_case, "hatecheck": hatecheck_case},
}


def shown(value) -> str:
    if isinstance(value, float):
        return f"{100 * value:.1f}" if value <= 1 else f"{value:.0f}"
    return str(value)


def main(_):
    for group in GROUPS.value:
        for name, run in CASES[group].items():
            if NAMES.value and name not in NAMES.value:
                continue
            file = folder_of(name) / "scores.json"
            if not file.exists() and (record := run(name)):
                file.write_text(json.dumps(record, indent=1))
            if file.exists():
                figures = ", ".join(f"{key} {shown(value)}" for key, value in json.loads(file.read_text()).items())
                print(f"{name}: {figures}", flush=True)


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
