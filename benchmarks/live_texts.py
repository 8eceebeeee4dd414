"""Declining texts that are out of scope, and choosing live texts to label. The figures are in docs/results.md.

    python benchmarks/live_texts.py choice     # the gain from to_label.csv against random texts, and false drift alarms
    python benchmarks/live_texts.py banking    # a quarter of Banking77's intents left out of training
    python benchmarks/live_texts.py curekart   # three logged systems, and a repair that declines

`TRADER_DATA` names the folder of the data sets. The way of choosing texts was developed on SST-2, GoEmotions, Hadoop's
bug titles and Curekart. The tweets hold offensive texts; none is printed.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import trader_jax as tj
from trader_jax.checks.encoders import open_encoder
from trader_jax.reference.features import text_features
from trader_jax.reference.model import fit_reference

CHOICE_SETS = {
    "banking77": "train",
    "noisy_ag_news": "test",
    "sms_spam": "train",
    "davidson_hate": "train",
    "kindle_spurious": "train",
}
# Training, validation, live and test rows.
CHOICE_SIZES = (500, 100, 2000, 900)
REPEATS = 3
RANDOM_DRAWS = 3
NO_CLASS = "NO_NODES_DETECTED"


def read(name: str, split: str) -> pd.DataFrame:
    return pd.read_json(Path(os.environ["TRADER_DATA"]) / name / f"{split}.jsonl.gz", lines=True)


def drawn(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """So many distinct texts with their labels, in a fixed random order."""
    rows = rows.sample(frac=1, random_state=0)[["text", "label"]].astype(str)
    return rows[~rows.text.str.lower().str.strip().duplicated()][:count].reset_index(drop=True)


def tfidf(classifier):
    return make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), classifier)


def choice_gains(name: str, encoder: str | None) -> list[dict]:
    """What the reference model and a TF-IDF SVM gain from the chosen texts, and from as many random ones."""
    rows = read(name, CHOICE_SETS[name])
    if name == "noisy_ag_news":
        # The titles alone, of the split whose labels are clean.
        rows = rows.assign(text=rows.text.str.split(" . ", regex=False).str[0])
    rows = drawn(rows, sum(CHOICE_SIZES))
    classes, labels = np.unique(rows.label, return_inverse=True)
    features = text_features(list(rows.text), open_encoder(encoder).encoder)

    def one_repeat(seed: int) -> dict:
        random = np.random.default_rng(seed)
        train, validation, live, test = np.split(random.permutation(len(rows)), np.cumsum(CHOICE_SIZES)[:-1])
        reference = fit_reference(features, train, labels[train], len(classes))

        def accuracies(added: np.ndarray) -> np.ndarray:
            known = np.concatenate([train, added])
            answers = reference.refit(known, labels[known]).probabilities(test).argmax(axis=1)
            svm = tfidf(LinearSVC()).fit(rows.text[known], labels[known])
            return 100 * np.array([np.mean(answers == labels[test]), svm.score(rows.text[test], labels[test])])

        # The choice does not depend on the user's model, and logged answers are the cheapest to check.
        held_out = rows.iloc[validation]
        held_out = held_out[held_out.label.isin(rows.label[train])].assign(answer=lambda some: some.label)
        checked = tj.check(
            data=rows.iloc[train],
            validation_data=held_out,
            prediction_column="answer",
            unlabelled_data=list(rows.text[live]),
            encoder=encoder,
        )
        chosen = live[checked.table("to_label").row]
        before = accuracies(live[:0])
        gain = accuracies(chosen) - before
        draws = [accuracies(random.permutation(live)[: len(chosen)]) for _ in range(RANDOM_DRAWS)]
        random_gain = np.mean(draws, axis=0) - before
        found = checked["live"]
        return {
            "set": name,
            "texts": len(chosen),
            "chosen": gain[0],
            "random": random_gain[0],
            "svm_chosen": gain[1],
            "svm_random": random_gain[1],
            "drift": found["drift"]["value"],
            "drifted": found["drifted"],
            "word_or_topic": bool(found["more_common"] or found["less_common"] or found["topics"]),
        }

    return [one_repeat(seed) for seed in range(REPEATS)]


def choice(encoder: str | None) -> None:
    records = []
    for name in CHOICE_SETS:
        records += choice_gains(name, encoder)
        print(pd.DataFrame(records[-REPEATS:]).round(2).to_string(), flush=True)
    runs = pd.DataFrame(records)
    means = runs.groupby("set").mean()
    print(means.round(2).to_string())
    for chosen, random in (("chosen", "random"), ("svm_chosen", "svm_random")):
        print(f"Mean gain of {chosen} over that of {random}: {means[chosen].mean() / means[random].mean():.2f}")
    print(f"Of {len(runs)} runs, {runs.drifted.sum()} report drift, and {runs.word_or_topic.sum()} a word or a topic.")


def banking(encoder: str | None) -> None:
    """The test rows are examined. No figure that is printed rests on a threshold that they chose."""
    train = drawn(read("banking77", "train"), 3000)
    test = drawn(read("banking77", "test"), 1000)
    left_out = sorted(set(train.label))[::4]
    train = train[~train.label.isin(left_out)]
    model = tfidf(LogisticRegression(C=10, max_iter=300)).fit(train.text, train.label)
    log = test.assign(
        label=test.label.mask(test.label.isin(left_out), "other"),
        answer=model.predict(test.text),
        confidence=model.predict_proba(test.text).max(axis=1),
    )
    columns = {"prediction_column": "answer", "confidence_column": "confidence"}
    trade = tj.check(data=train, validation_data=log, **columns, out_of_scope="other", encoder=encoder)["trade"]
    print(f"{len(train)} training rows. The rule goes by the {trade['by']}.")
    for curve in trade["curves"]:
        print(
            "AUROC of the top probability of the {by}: {value:.3f} ({low:.3f} to {high:.3f})".format(
                **curve, **curve["auroc"]
            )
        )
    for topic in trade["topics"]:
        intent = test.label[topic["examples"][0]["row"]]
        print(topic["texts"], topic["words"], intent, "left out" if intent in left_out else "known")


def curekart(encoder: str | None) -> None:
    train, validation, test = (read("hint3_curekart", split) for split in ("train", "validation", "test"))
    splits = {"data": train, "validation_data": validation, "test_data": test, "encoder": encoder}
    for system in ("bert", "dialogflow", "rasa"):
        columns = {"prediction_column": f"{system}_prediction", "confidence_column": f"{system}_confidence"}
        print(system, [cause["kind"] for cause in tj.check(**splits, **columns)["causes"]], flush=True)
    repaired = tj.repair(**splits, **columns, out_of_scope=NO_CLASS)
    print(repaired)
    answers = tj.run("predict", model=repaired.best, data=list(test.text)).table("predictions").prediction
    print(f"On all {len(test)} test rows: {np.mean(answers == test.label):.1%}")


def main() -> None:
    parts = {part.__name__: part for part in (choice, banking, curekart)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--encoder", help="A name, or none. By default all-MiniLM-L6-v2.")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.encoder)


if __name__ == "__main__":
    main()
