"""BLEU, METEOR and ROUGE-L of summaries that are already split into words."""

import functools
import importlib.util
import types
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from trader_jax.errors import UserError, quoted

Words = Sequence[str]
# NLTK's METEOR would download WordNet. Without it, words match exactly or by their stems.
_NO_SYNONYMS = types.SimpleNamespace(synsets=lambda word: [])


def require_metrics() -> None:
    """Raises a `UserError` if a package that computes the metrics is missing."""
    if missing := [name for name in ("nltk", "rouge_score", "sacrebleu") if not importlib.util.find_spec(name)]:
        raise UserError(f"Scoring summaries needs {quoted(missing)}. In a clone, run: pip install '.[study]'")


def overlap_outcomes(references: Sequence[Words], summaries: Sequence[Words]) -> Float[np.ndarray, "texts 13"]:
    """For each text its METEOR, ROUGE-L and smoothed BLEU, and then the lengths and counts that corpus BLEU sums."""
    require_metrics()
    from nltk.stem import PorterStemmer
    from nltk.translate.meteor_score import single_meteor_score
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics import BLEU

    stemmer = types.SimpleNamespace(stem=functools.cache(PorterStemmer().stem))
    bleu = BLEU(tokenize="none", effective_order=True, force=True)
    # Lin and Och's smoothing: adds one to the matches and to the total of each n-gram order above 1.
    smoothed = BLEU(tokenize="none", effective_order=True, force=True, smooth_method="add-k")
    rouge = RougeScorer(["rougeL"], tokenizer=types.SimpleNamespace(tokenize=str.split))
    rows = []
    for reference, summary in zip(references, summaries, strict=True):
        reference_text = " ".join(reference)
        summary_text = " ".join(summary)
        meteor = single_meteor_score(reference, summary, stemmer=stemmer, wordnet=_NO_SYNONYMS)
        rouge_l = rouge.score(reference_text, summary_text)["rougeL"].fmeasure
        sentence_bleu = smoothed.sentence_score(summary_text, [reference_text]).score / 100
        counts = bleu.sentence_score(summary_text, [reference_text])
        rows.append([meteor, rouge_l, sentence_bleu, counts.sys_len, counts.ref_len, *counts.counts, *counts.totals])
    return np.array(rows, float)


def overlap_metrics(outcomes: Float[np.ndarray, "texts 13"]) -> dict[str, float]:
    """`bleu` is taken over the whole corpus, and the others are means over texts."""
    from sacrebleu.metrics import BLEU

    length, reference_length, *counts = outcomes[:, 3:].sum(axis=0).astype(int).tolist()
    bleu = BLEU.compute_bleu(counts[:4], counts[4:], length, reference_length, smooth_method="exp").score / 100
    meteor, rouge_l, sentence_bleu = outcomes[:, :3].mean(axis=0).tolist()
    return {"bleu": bleu, "sentence_bleu": sentence_bleu, "meteor": meteor, "rouge_l": rouge_l}
