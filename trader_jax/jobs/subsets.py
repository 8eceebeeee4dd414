"""A model's sufficient input subsets on held-out rows, as words, with their controls."""

import dataclasses
import difflib
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trader_jax.config import AuditConfig
from trader_jax.data.examples import Example
from trader_jax.data.stop_words import is_filler
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.text_model import TextModel
from trader_jax.probes.search import Picks, Searched, random_subsets, search_subsets, subset_confidence
from trader_jax.stats.intervals import mean_interval
from trader_jax.training.corpus import Corpus
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress

RANDOM_DRAWS = 3
# The most texts, and words of them, that a result holds. `subsets.jsonl` has all.
EXAMPLES = 500
EXAMPLE_WORDS = 60_000


@dataclasses.dataclass(frozen=True)
class Subsets:
    """`corpus` is labelled with what a subset has to keep. `said` is each row's answer, `classes` its class.

    `rate` gives other subsets' confidence, and whether that suffices. `meaning` says what confidence is.
    """

    rows: Sequence[Any]
    words: list[list[str]]
    corpus: Corpus
    searched: list[Searched]
    said: Sequence[str]
    classes: Sequence[str]
    rate: Callable[[Picks], tuple[np.ndarray, np.ndarray]]
    threshold: float
    meaning: str = "probability"

    def pairs(self) -> list[tuple[int, tuple[int, ...]]]:
        return [(row, subset.positions) for row, text in enumerate(self.searched) for subset in text.subsets]


def find_subsets(
    model: TextModel, rows: Sequence[Example], config: AuditConfig, progress: Progress, memory: Memory
) -> Subsets:
    corpus = model.corpus(rows)
    searched = search_subsets(
        model.scorer(config.replacement),
        corpus,
        config.threshold,
        exact=config.sis == "exact",
        max_subsets=config.max_subsets or None,
        progress=progress,
        memory=memory,
    )
    words = [model.tokenizer.encode(row.text).words for row in rows]
    corpus, score = corpus.relabelled(np.array([text.target for text in searched])), model.scorer(config.replacement)

    def rate(picks: Picks) -> tuple[np.ndarray, np.ndarray]:
        values = subset_confidence(score, corpus, picks)
        return values, values >= config.threshold

    said = [model.labels[text.target] for text in searched]
    return Subsets(rows, words, corpus, searched, said, said, rate, config.threshold)


def _mean(values: Sequence[float] | np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None


def subset_findings(found: Subsets, seed: int) -> dict[str, Any]:
    pairs = found.pairs()
    status = Counter(text.status for text in found.searched)
    sizes = [len(positions) for _, positions in pairs]
    spelled = [[found.words[row][place].lower() for place in positions] for row, positions in pairs]
    targets = [found.classes[row] for row, _ in pairs]
    counts = Counter((word, label) for words, label in zip(spelled, targets, strict=True) for word in set(words))
    alone = Counter((words[0], label) for words, label in zip(spelled, targets, strict=True) if len(words) == 1)
    fillers = sum(all(map(is_filler, words)) for words in spelled)
    confident = len(found.rows) - status["below_threshold"]
    chance, suffices = found.rate(random_subsets(found.corpus, found.searched, jax.random.key(seed), RANDOM_DRAWS))
    return {
        "threshold": found.threshold,
        "meaning": found.meaning,
        "texts": len(found.rows),
        "confident": confident,
        "count": len(pairs),
        "empty": status["empty"],
        "empty_share": status["empty"] / confident if confident else None,
        "empty_labels": sorted(
            {name for name, text in zip(found.classes, found.searched, strict=True) if name and text.status == "empty"}
        ),
        "unconfirmed": status["unconfirmed"],
        "mean_size": _mean(sizes),
        "mean_fraction": _mean([len(positions) / len(found.words[row]) for row, positions in pairs]),
        "sizes": np.bincount(sizes, minlength=1).tolist(),
        "stop_words_only": fillers,
        "stop_words_share": fillers / len(pairs) if pairs else None,
        "mean_confidence": _mean([subset.confidence for text in found.searched for subset in text.subsets]),
        "random": {"mean_confidence": _mean(chance), "sufficient": _mean(suffices)},
        "passes": sum(text.passes for text in found.searched),
        "words": [
            {"word": word, "label": label, "count": count, "alone": alone[word, label]}
            for (word, label), count in sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))[:200]
        ],
    }


def subset_records(found: Subsets) -> list[dict[str, Any]]:
    """One line of `subsets.jsonl` for each text."""
    return [
        {
            "text": row.text.replace(PAIR_MARK, "\n"),
            "label": row.label,
            "prediction": said,
            "confidence": text.confidence,
            "status": text.status,
            "words": words,
            "subsets": [
                {"positions": positions, "words": [words[place] for place in positions], "confidence": confidence}
                for positions, confidence in text.subsets
            ],
        }
        for row, words, text, said in zip(found.rows, found.words, found.searched, found.said, strict=True)
    ]


def examples_of(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = [record for record in records if record["subsets"]][:EXAMPLES]
    fit = np.cumsum([len(record["words"]) for record in found]) <= EXAMPLE_WORDS
    return found[: max(int(fit.sum()), 1)]


def compare_subsets(ours: Subsets, theirs: Subsets, other: TextModel, config: AuditConfig) -> dict[str, Any]:
    """Whether the other model accepts our subsets, and how its first subsets' sizes differ on the same texts."""
    targets = np.array(other.classes(ours.said))
    confidence = functools.partial(
        subset_confidence, other.scorer(config.replacement), theirs.corpus.relabelled(targets)
    )
    moved = [(row, _same_words(ours.words[row], theirs.words[row], positions)) for row, positions in ours.pairs()]
    accepted = confidence(moved)
    drawn = random_subsets(ours.corpus, ours.searched, jax.random.key(config.seed), 1)
    chance = confidence([(row, _same_words(ours.words[row], theirs.words[row], some)) for row, some in drawn])
    changes = [
        len(second.subsets[0].positions) - len(first.subsets[0].positions)
        for first, second, target in zip(ours.searched, theirs.searched, targets, strict=True)
        if first.subsets and second.subsets and second.target == target
    ]
    return {
        "accepts": _mean(accepted >= config.threshold),
        "accepts_random": _mean(chance >= config.threshold),
        "mean_confidence": _mean(accepted),
        "paired_texts": len(changes),
        "size_change": mean_interval(np.array(changes))._asdict() if len(changes) > 1 else None,
    }


def _same_words(ours: list[str], theirs: list[str], positions: Sequence[int]) -> list[int]:
    """Carries word positions over to a tokenizer that may split the text differently."""
    first, second = ([word.lower() for word in words] for words in (ours, theirs))
    matcher = difflib.SequenceMatcher(None, first, second, autojunk=False)
    places: set[int] = set()
    for kind, start, end, their_start, their_end in matcher.get_opcodes():
        for place in (place for place in positions if start <= place < end):
            places.update([their_start + place - start] if kind == "equal" else range(their_start, their_end))
    return sorted(places)
