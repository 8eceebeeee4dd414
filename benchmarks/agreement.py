"""Whether the two sides of a benchmark job found the same. Each function gives that, and the figures that say so."""

import numpy as np


def repaired_tables(ours, theirs):
    # The noise differs, so the tables cannot be equal. They have to move as far, and the same way. The retrained
    # loss is only reported: between two seeds of that noise, PyTorch's own differs by 10%.
    loss, moved = (ours[name] / theirs[name][ours["chosen"]] for name in ("loss", "moved"))
    own, other = ours["direction"], theirs["direction"][ours["chosen"]]
    cosine = float(np.vdot(own, other) / np.linalg.norm(own) / np.linalg.norm(other))
    return cosine > 0.95 and abs(moved - 1) < 0.05, {"cosine": cosine, "movement_ratio": moved, "loss_ratio": loss}


def probabilities(ours, theirs):
    gap = float(np.abs(ours["probabilities"] - theirs["probabilities"]).max())
    return gap < 1e-4, {"largest_gap": gap}


def _no_lower(name, margin):
    def compare(ours, theirs):
        return ours[name] > theirs[name] - margin, {f"our_{name}": ours[name], f"their_{name}": theirs[name]}

    return compare


# Heads, batches and dropout are drawn apart. Five points are about two standard errors on 400 sentences.
short_fine_tuning = _no_lower("accuracy", 0.05)
# Half a point is one standard error on Banking77's 3,080 test rows.
best_models = _no_lower("accuracy", 0.005)
word_weights = _no_lower("fall", 0.01)


def losses(ours, theirs):
    return abs(ours["loss"] - theirs["loss"]) < 0.001, {"our_loss": ours["loss"], "their_loss": theirs["loss"]}


def diagnoses(ours, theirs):
    shared = len(set(ours["faulty"]) & set(theirs["faulty"])) / len(theirs["faulty"])
    return shared >= 0.9 and abs(ours["r2"] - theirs["r2"]) < 1e-3, {"shared_faulty": shared}


def _subset_figures(ours, theirs):
    pairs = list(zip(ours["subsets"], theirs["subsets"], strict=True))
    size_ratio = sum(len(own) for own, _ in pairs) / sum(len(other) for _, other in pairs)
    equal = float(np.mean([own == other for own, other in pairs]))
    return {"texts": len(pairs), "equal": equal, "size_ratio": size_ratio}


def equal_subsets(ours, theirs):
    figures = _subset_figures(ours, theirs)
    return figures["equal"] >= 0.98, figures


def small_subsets(ours, theirs):
    figures = _subset_figures(ours, theirs)
    same_texts = list(map(bool, ours["subsets"])) == list(map(bool, theirs["subsets"]))
    return same_texts and figures["size_ratio"] <= 1.15, figures


def doubted_labels(ours, theirs):
    """Half of the most doubted tenth of the rows must be shared, and we must rank the wrong labels about as well."""
    from scipy.stats import spearmanr
    from sklearn.metrics import average_precision_score

    top = len(ours["doubt"]) // 10
    own, other = (np.argsort(-side["doubt"], kind="stable")[:top] for side in (ours, theirs))
    figures = {
        "shared_top_tenth": len(np.intersect1d(own, other)) / top,
        "rank_correlation": float(spearmanr(ours["doubt"], theirs["doubt"]).statistic),
        "our_average_precision": float(average_precision_score(ours["is_wrong"], ours["doubt"])),
        "their_average_precision": float(average_precision_score(ours["is_wrong"], theirs["doubt"])),
        "our_flags": int(ours["flagged"].sum()),
        "their_flags": int(theirs["flagged"].sum()),
        "shared_flags": int((ours["flagged"] & theirs["flagged"]).sum()),
    }
    as_good = figures["our_average_precision"] > figures["their_average_precision"] - 0.03
    return as_good and figures["shared_top_tenth"] >= 0.5, figures
