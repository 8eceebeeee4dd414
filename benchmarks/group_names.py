"""Checks a model of Davidson et al.'s tweets, and tries the names of groups that it finds on HateCheck.

python benchmarks/group_names.py --data_root=$TRADER_DATA --workdir=runs/group_names

Both sets hold offensive texts. None is printed, but the work folder has some.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags, logging

import trader_jax as tj
from trader_jax.checks.editing import remove_phrases
from trader_jax.checks.shortcuts.group_names import GROUP_NAMES
from trader_jax.checks.word_index import WordIndex

DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
WORKDIR = flags.DEFINE_string("workdir", None, "The folder for the run.", required=True)


def main(_):
    root = Path(DATA_ROOT.value)
    vectors = str(root / "glove/glove.6B.50d.top100k.txt.gz")
    checked = tj.check(data=str(root / "davidson_hate"), vectors=vectors, workdir=WORKDIR.value)
    print([(cause["kind"], cause["errors"]) for cause in checked["causes"]])
    shortcuts = [cause for cause in checked["causes"] if cause["kind"] == "shortcut"]
    names = [item for cause in shortcuts for item in cause["items"] if item in GROUP_NAMES]
    print("Names that the model relies on:", names)

    cases = pd.read_json(root / "hatecheck/test.jsonl.gz", lines=True)
    texts = cases.text[cases.functionality.isin(["ident_neutral_nh", "ident_pos_nh"])].to_numpy()
    named = WordIndex(texts).containing_any(names)
    model = checked.model
    groups = {
        "with one of these names": texts[named],
        "the same without the name": [remove_phrases(text, {(name,) for name in names}) for text in texts[named]],
        "about other groups": texts[~named],
    }
    for group, own in groups.items():
        probabilities = model.probabilities(own)
        hate = model.labels.index("hate_speech")
        print(
            f"HateCheck's neutral and friendly statements, {group}: {np.sum(probabilities.argmax(axis=1) == hate)} of "
            f"{len(own)} are called hate speech, with a mean probability of {probabilities[:, hate].mean():.2f}"
        )


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
