"""Plain names for the causes of errors."""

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


def reason_name(key: str) -> str:
    """The kind of a cause, or another reason for an error, in words."""
    return _REASONS.get(key) or key.replace("_", " ").capitalize()
