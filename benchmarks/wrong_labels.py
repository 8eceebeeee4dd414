"""Ranks real wrong labels, beside cleanlab on the same rows.

pip install cleanlab
python benchmarks/wrong_labels.py --data_root=$TRADER_DATA

The truth columns are only scored against. Sentence vectors are kept in the work folder.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

from trader_jax.checks.analysis import analyze_errors
from trader_jax.checks.encoders import open_encoder
from trader_jax.data.dataset import Dataset
from trader_jax.data.tokenizer import split_words
from trader_jax.models.function_model import FunctionModel

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
SETS = flags.DEFINE_list("sets", ["ag_news", "yoruba", "imdb"], "The data sets to run.")
CLEANLAB = flags.DEFINE_bool("cleanlab", True, "Whether to run cleanlab too.")
# cleanlab gets the best of these penalties, chosen with the truth.
STRENGTHS = (1, 10)
MAX_CHARACTERS = 250_000


def read(name: str) -> pd.DataFrame:
    return pd.read_json(Path(DATA_ROOT.value) / f"{name}.jsonl.gz", lines=True)


def ours(train, validation, given: bool, encoder=None):
    """The doubts of `check`, for the training rows and then the validation rows, and whether it names the cause."""
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(train.text, train.label)
    model = FunctionModel(pipeline.predict_proba, tuple(pipeline.classes_), batch_size=4096)
    seen, unseen = (Dataset.of(list(rows.text), list(rows.label)) for rows in (train, validation))
    found = analyze_errors(model, unseen, seen, kinds=["wrong_labels"], encoder=encoder, validation_given=given)
    doubts = found.label_doubts
    return np.concatenate([d.doubt for d in doubts]), np.concatenate([d.flagged for d in doubts]), bool(found.causes)


def tfidf(texts):
    """Character n-grams where there is little text, and else words."""
    if sum(map(len, texts)) > MAX_CHARACTERS:
        return TfidfVectorizer(analyzer=split_words, sublinear_tf=True).fit_transform(texts)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), strip_accents="unicode", sublinear_tf=True)
    return characters.fit_transform(texts)


def cleanlab(features, labels, strength: float):
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    classes = np.unique(labels, return_inverse=True)[1]
    model = LogisticRegression(C=strength, max_iter=300)
    probabilities = cross_val_predict(model, features, classes, cv=5, method="predict_proba")
    return 1 - get_label_quality_scores(classes, probabilities), find_label_issues(classes, probabilities, n_jobs=1), ""


def show(name: str, runs: list, wrong: np.ndarray, half: np.ndarray) -> None:
    """`half` marks the rows that are also scored apart."""
    doubt, flagged, named = max(runs, key=lambda run: average_precision_score(wrong, run[0][: len(wrong)]))
    doubt = doubt[: len(wrong)]
    flagged = flagged[: len(wrong)]
    precisions = [average_precision_score(wrong[rows], doubt[rows]) for rows in (slice(None), half)]
    figures = " | ".join(f"{value:.3f}" for value in (*precisions, f1_score(wrong, flagged)))
    print(f"| {name} | {figures} | {flagged.sum()} | {named} |", flush=True)


def ag_news() -> None:
    rows = read("noisy_ag_news/train")
    encoder = open_encoder(None).encoder
    truth = ((rows.label != rows.true_label).to_numpy(), np.arange(len(rows)) >= 5000)
    train = rows[:9000]
    validation = rows[9000:]
    show("AG News, check", [ours(train, validation, False)], *truth)
    show("AG News, check with MiniLM", [ours(train, validation, False, encoder)], *truth)
    if CLEANLAB.value:
        vectors = encoder.encode(list(rows.text))[:, -1].astype(np.float32)
        show("AG News, cleanlab on TF-IDF", [cleanlab(tfidf(rows.text), rows.label, c) for c in STRENGTHS], *truth)
        show("AG News, cleanlab on MiniLM", [cleanlab(vectors, rows.label, c) for c in STRENGTHS], *truth)


def yoruba() -> None:
    train = read("yoruba_topics/train")
    validation = read("yoruba_topics/validation")
    truth = (train.label != train.true_label).to_numpy(), np.arange(len(train)) % 2 == 1
    both = pd.concat([train, validation])
    show("Yoruba, check", [ours(train, validation, True)], *truth)
    show("Yoruba, check without trusting its validation rows", [ours(train, validation, False)], *truth)
    show("Yoruba, check with MiniLM", [ours(train, validation, True, open_encoder(None).encoder)], *truth)
    if CLEANLAB.value:
        show("Yoruba, cleanlab on TF-IDF", [cleanlab(tfidf(both.text), both.label, c) for c in STRENGTHS], *truth)


def imdb() -> None:
    """Only reviews that some model doubted were ever checked, so this is a count and no precision."""
    rows = read("imdb/test")
    checked = read("imdb_label_errors/chong_all")
    confirmed = rows.id.isin(checked.id[checked.chong_verdict == "wrong"]).to_numpy()
    runs = {"check": ours(rows[:22_500], rows[22_500:], False)}
    if CLEANLAB.value:
        runs |= {f"cleanlab, C={c}": cleanlab(tfidf(rows.text), rows.label, c) for c in STRENGTHS}
    for name, (doubt, flagged, _) in runs.items():
        first = ", ".join(f"{confirmed[np.argsort(-doubt)[:top]].sum()} in the first {top}" for top in (100, 500, 1000))
        flags_found = f"{confirmed[flagged].sum()} in its {flagged.sum()} flags"
        print(f"IMDB, {name}: of {confirmed.sum()} confirmed errors, {first}, and {flags_found}")


def main(_):
    print("| Ranking | Average precision | On one half | F1 of the flags | Flags | Named as a cause |")
    for name in SETS.value:
        {"ag_news": ag_news, "yoruba": yoruba, "imdb": imdb}[name]()


if __name__ == "__main__":
    app.run(main)
