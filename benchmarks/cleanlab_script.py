"""What a user of cleanlab runs in place of `check`: sentence vectors, cross-validated probabilities, and Datalab.

python benchmarks/cleanlab_script.py ROWS.csv ENCODER ISSUES.csv
"""

import sys

import pandas as pd
from cleanlab import Datalab
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

# `check` cuts texts here too.
MAX_TOKENS = 128


def main(data, encoder_name, out):
    rows = pd.read_csv(data)
    encoder = SentenceTransformer(encoder_name)
    encoder.max_seq_length = MAX_TOKENS
    vectors = encoder.encode(rows.text.tolist(), show_progress_bar=False)
    model = LogisticRegression(max_iter=400)
    probabilities = cross_val_predict(model, vectors, rows.label.to_numpy(), cv=5, method="predict_proba")
    lab = Datalab({"label": rows.label.tolist()}, label_name="label", verbosity=0)
    lab.find_issues(pred_probs=probabilities, features=vectors)
    lab.get_issues().to_csv(out, index_label="row")


if __name__ == "__main__":
    main(*sys.argv[1:])
