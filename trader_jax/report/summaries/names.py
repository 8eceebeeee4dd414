"""Plain names for the keys of results."""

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
# The causes, other reasons and checks whose key, with spaces, is no plain name.
_REASONS = {
    "bad_vectors": "Misleading word vectors",
    "diagnosis": "State diagnosis",
    "fragile": "Fragile answers",
    "invalid_reply": "Invalid replies",
    "leak": "Leaked texts",
    "truncation": "Texts cut short",
    "unexplained": "No cause found",
    "weak_slice": "Weak group of texts",
}
# The rows of a comparison that are no value of `--method`.
_METHODS = {"majority": "The commonest class", "tfidf": "TF-IDF and logistic regression", "original": "The original"}


def reason_name(key: str) -> str:
    """The kind of a cause, or another reason for an error, in words."""
    return _REASONS.get(key) or key.replace("_", " ").capitalize()


def method_name(key: str) -> str:
    """A row of a comparison in words. A repair method keeps the name that `--method` takes."""
    return _METHODS.get(key, key)


def variant_name(key: str) -> str:
    """A key of a study's `scores` in words."""
    kind = key.rstrip(string.digits)
    return _VARIANTS[kind].format(key.removeprefix(kind))
