"""Scores of predicted classes."""

import numpy as np
from jaxtyping import Int

Classes = Int[np.ndarray, " texts"]


def confusion(labels: Classes, predicted: Classes, classes: int) -> Int[np.ndarray, "true predicted"]:
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def scores(labels: Classes, predicted: Classes) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that occur among the labels or the predictions."""
    from sklearn.metrics import accuracy_score, f1_score

    macro_f1 = f1_score(labels, predicted, average="macro", zero_division=0)
    return {"accuracy": float(accuracy_score(labels, predicted)), "macro_f1": float(macro_f1)}


def pair_scores(labels: Classes, predicted: Classes, positive: int = 1) -> dict[str, float]:
    """`scores`, Matthews's correlation, and the precision, recall and F1 of the class `positive`.

    A bootstrap calls this hundreds of times, and scikit-learn's input checks would make that fifty times slower. So
    these are read off the confusion matrix, and a test holds them equal to scikit-learn's.
    """
    matrix = confusion(labels, predicted, max(labels.max(), predicted.max(), positive) + 1).astype(float)
    true, answered, hits, total = matrix.sum(axis=1), matrix.sum(axis=0), matrix.diagonal(), matrix.sum()
    f1 = 2 * hits / np.maximum(true + answered, 1)
    spread = np.sqrt((total**2 - true @ true) * (total**2 - answered @ answered))
    return {
        "accuracy": float(hits.sum() / total),
        "macro_f1": float(f1[true + answered > 0].mean()),
        "precision": float(hits[positive] / max(answered[positive], 1)),
        "recall": float(hits[positive] / max(true[positive], 1)),
        "f1": float(f1[positive]),
        "matthews": float((hits.sum() * total - true @ answered) / max(spread, 1)),
    }


def min_recall(labels: Classes, predicted: Classes) -> float:
    """The recall of the worst class that occurs."""
    sizes = np.bincount(labels)
    return float((np.bincount(labels, labels == predicted)[sizes > 0] / sizes[sizes > 0]).min())


def majority(training_labels: Classes, texts: int) -> Classes:
    """The floor: the commonest training class, for every text."""
    return np.full(texts, np.bincount(training_labels).argmax())
