"""Plain names for the models of a comparison or a study."""

import string

# What a study's models were trained on. A key such as "mask80" ends in a percentage.
_VARIANTS = {
    "full": "Trained on full text",
    "ensemble": "An ensemble, trained on full text",
    "mask": "Trained with {}% of the tokens masked",
    "word": "Trained with {}% of the words masked",
    "sis": "Trained on the subsets",
    "random": "Trained on as many random words",
    "rows": "Trained on {}% of the rows",
    "pretrained": "Pre-trained at {}%, then trained on full text",
}
# The rows of a comparison that are no value of `--method`.
_METHODS = {"majority": "The commonest class", "tfidf": "TF-IDF and logistic regression", "original": "The original"}


def method_name(key: str) -> str:
    """A row of a comparison in words. A repair method keeps the name that `--method` takes."""
    return _METHODS.get(key, key)


def variant_name(key: str) -> str:
    """A key of a study's `scores` in words."""
    kind = key.rstrip(string.digits)
    return _VARIANTS[kind].format(key.removeprefix(kind))
