"""Three rounds of reviewing 200 labels, in our order and in that of cleanlab. True labels stand in for a person.

pip install cleanlab
python benchmarks/label_rounds.py --data_root=$TRADER_DATA

Both see the same random training rows and no clean split, and both are fitted again after each round. Accuracy is that
of TF-IDF with logistic regression, trained on the corrected rows and scored on the whole clean test split.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import trader_jax as tj
from trader_jax.checks.encoders import open_encoder
from trader_jax.stats.intervals import mean_interval

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
SETS = flags.DEFINE_list("sets", ["noisy_ag_news", "chemprot_rules"], "Data sets with a column true_label.")
ROWS = flags.DEFINE_integer("rows", 4000, "How many training rows are drawn.")
USE_ENCODER = flags.DEFINE_bool("use_encoder", True, "Whether check and cleanlab get MiniLM.")
ROUNDS = 3
REVIEWED = 200
# cleanlab gets the best of these penalties and scores, chosen with the truth.
STRENGTHS = (1, 10)
SCORES = ("self_confidence", "normalized_margin")


def classifier(texts, labels):
    return make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10, max_iter=300)).fit(texts, labels)


def check(model, rows: pd.DataFrame, corrections: pd.DataFrame | None = None) -> tj.Result:
    encoder = None if USE_ENCODER.value else "none"
    return tj.check(model, rows[["text", "label"]], corrections=corrections, encoder=encoder)


def our_rounds(model, rows: pd.DataFrame, checked: tj.Result, with_sample: bool) -> tj.Result:
    """Each round hands back only the newest labels.csv. The random sample counts towards the first round's rows."""
    for _ in range(ROUNDS):
        table = checked.table("labels")
        waiting = table[table.correction == ""]
        if with_sample:
            waiting = waiting.sort_values("random_sample", kind="stable")
        chosen = waiting.head(REVIEWED)
        table.loc[chosen.index, "correction"] = rows.true_label[chosen.row].to_numpy()
        checked = check(model, rows, table)
    return checked


def cleanlab_rounds(features, rows: pd.DataFrame, strength: float, score: str) -> pd.Series:
    from cleanlab.rank import get_label_quality_scores

    reviewed = np.zeros(len(rows), bool)
    for _ in range(ROUNDS):
        classes = np.unique(rows.label.mask(reviewed, rows.true_label), return_inverse=True)[1]
        model = LogisticRegression(C=strength, max_iter=300)
        probabilities = cross_val_predict(model, features, classes, cv=5, method="predict_proba")
        quality = get_label_quality_scores(classes, probabilities, method=score)
        reviewed[np.argsort(np.where(reviewed, np.inf, quality))[:REVIEWED]] = True
    return rows.label.mask(reviewed, rows.true_label)


def run(name: str) -> None:
    train, test = (
        pd.read_json(Path(DATA_ROOT.value, name, f"{split}.jsonl.gz"), lines=True) for split in ("train", "test")
    )
    rows = train.sample(min(ROWS.value, len(train)), random_state=0).reset_index(drop=True)
    wrong = rows.label != rows.true_label
    # The order of labels.csv does not depend on the model that is checked.
    fitted = classifier(rows.text, rows.label)
    model = tj.wrap(fitted.predict_proba, list(fitted.classes_))

    labels = {"No review": rows.label}
    first = check(model, rows)
    for title, with_sample in {"labels.csv, with its random sample": True, "labels.csv, by doubt alone": False}.items():
        checked = our_rounds(model, rows, first, with_sample)
        table = checked.table("labels").set_index("row").sort_index()
        labels[title] = table.label
        labels[f"{title}, and the flagged rows relabelled"] = table.label.mask(table.flagged, table.suggested)
        print(f"{name}, {title}: causes {[cause['kind'] for cause in checked['causes']]}", flush=True)
        if with_sample:
            estimate = "{rate:.1%} ({low:.1%} to {high:.1%})".format(**checked["wrong_label_rate"])
            print(f"{name}: {wrong.mean():.1%} wrong; estimate {estimate}")

    def mended(column: pd.Series) -> int:
        return int(wrong.sum() - (column != rows.true_label).sum())

    features = {"TF-IDF": TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(rows.text)}
    if USE_ENCODER.value:
        features["MiniLM"] = open_encoder(None).encoder.encode(list(rows.text))[:, -1].astype(np.float32)
    for kind, matrix in features.items():
        tries = [cleanlab_rounds(matrix, rows, strength, score) for strength in STRENGTHS for score in SCORES]
        labels[f"cleanlab on {kind}"] = max(tries, key=mended)
    labels["All true labels"] = rows.true_label

    right = {
        title: (classifier(rows.text, column).predict(test.text) == test.label).to_numpy(float)
        for title, column in labels.items()
    }
    rival = max((title for title in labels if title.startswith("cleanlab")), key=lambda title: right[title].mean())
    print(f"| {name}, {len(rows)} rows, {wrong.sum()} wrong | Mended | Accuracy | Lead over {rival} |")
    for title, column in labels.items():
        lead, low, high = (100 * value for value in mean_interval(right[title] - right[rival]))
        print(f"| {title} | {mended(column)} | {right[title].mean():.1%} | {lead:+.1f} ({low:+.1f} to {high:+.1f}) |")


def main(_):
    for name in SETS.value:
        run(name)


if __name__ == "__main__":
    app.run(main)
