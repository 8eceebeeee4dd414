"""Classification metrics, from true and predicted class indices. A negative prediction is wrong, and of no class."""

import numpy as np
from jaxtyping import Float, Int

Classes = Int[np.ndarray, " texts"]


def confusion(labels: Classes, predicted: Classes, classes: int) -> Int[np.ndarray, "true predicted"]:
    """The confusion matrix, with a row for each true class."""
    cells = (labels * classes + predicted)[predicted >= 0]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def scores(labels: Classes, predicted: Classes) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that occur among the labels or the predictions."""
    return {"accuracy": float(np.mean(labels == predicted)), "macro_f1": macro_f1(labels, predicted)}


def macro_f1(labels: Classes, predicted: Classes) -> float:
    """F1 averaged over the classes that occur.

    A bootstrap calls this hundreds of times, and scikit-learn's input checks would make it fifty times slower.
    """
    mentions = np.bincount(np.concatenate([labels, predicted[predicted >= 0]]))
    hits = np.bincount(labels[labels == predicted], minlength=len(mentions))
    return float((2 * hits[mentions > 0] / mentions[mentions > 0]).mean())


def pair_scores(labels: Classes, predicted: Classes, positive: int = 1) -> dict[str, float]:
    """`scores`, Matthews's correlation, and the precision, recall and F1 of the class `positive`."""
    classes = max(labels.max(), predicted.max(), positive) + 1
    true = np.bincount(labels, minlength=classes).astype(float)
    answered = np.bincount(predicted, minlength=classes).astype(float)
    hits = np.bincount(labels, labels == predicted, minlength=classes)
    total = float(len(labels))
    f1 = 2 * hits / np.maximum(true + answered, 1)
    spread = np.sqrt((total**2 - true @ true) * (total**2 - answered @ answered))
    return {
        **scores(labels, predicted),
        "precision": float(hits[positive] / max(answered[positive], 1)),
        "recall": float(hits[positive] / max(true[positive], 1)),
        "f1": float(f1[positive]),
        "matthews": float((hits.sum() * total - true @ answered) / max(spread, 1)),
    }


def min_recall(labels: Classes, predicted: Classes) -> float:
    """The recall of the worst class that occurs."""
    return float(_recalls(labels, predicted).min())


def mean_recall(labels: Classes, predicted: Classes) -> float:
    """The recall averaged over the classes that occur, which is also called balanced accuracy."""
    return float(_recalls(labels, predicted).mean())


def _recalls(labels: Classes, predicted: Classes) -> Float[np.ndarray, " occurring"]:
    sizes = np.bincount(labels)
    return np.bincount(labels, labels == predicted)[sizes > 0] / sizes[sizes > 0]


def majority(training_labels: Classes, texts: int) -> Classes:
    """The majority-class baseline: the commonest training class, predicted for every text."""
    return np.full(texts, np.bincount(training_labels).argmax())
