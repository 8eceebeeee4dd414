"""Diagnoses and scores in the form of `result.json`: words in place of ids, and plain statements of trust."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from trader_jax.data.examples import Example
from trader_jax.diagnosis.analysis import Diagnosis
from trader_jax.models.text_model import TextModel
from trader_jax.stats.intervals import proportion
from trader_jax.stats.scores import confusion, scores

_OUTCOMES = {
    "no_misclassified_text": "The model got every text right, so there is no wrong run to compare with.",
    "no_correct_text": "The model got every text wrong, so there is no right run to compare with. Check the labels.",
    "no_diverged_step": "The two machines agree at every step of the misclassified texts, so no dimension stands out.",
}
FEW_MISCLASSIFIED = 20


def scored(labels: Int[np.ndarray, " texts"], predicted: Int[np.ndarray, " texts"], classes: int) -> dict[str, Any]:
    interval = proportion(int((labels == predicted).sum()), len(labels))
    matrix = confusion(labels, predicted, classes).tolist()
    return scores(labels, predicted) | {"low": interval.low, "high": interval.high, "confusion": matrix}


def diagnosis_findings(
    diagnosis: Diagnosis,
    model: TextModel,
    rows: Sequence[Example],
    blocks: dict[str, int] | None = None,
    unit: str = "texts",
) -> dict[str, Any]:
    """A decoder has `blocks` of its own, and is right or wrong in `steps`."""
    blocks = blocks or model.rnn.architecture.blocks
    names = [f"{block}[{index}]" for block, width in blocks.items() for index in range(width)]
    faulty, machines = np.flatnonzero(diagnosis.faulty).tolist(), diagnosis.machines
    trust, reasons = _trust(diagnosis)
    return {
        "outcome": diagnosis.outcome,
        "message": _OUTCOMES.get(
            diagnosis.outcome,
            f"{len(faulty)} of {len(names)} state dimensions stand out in the {diagnosis.misclassified} "
            f"misclassified {unit} of {diagnosis.texts}.",
        ),
        "texts": diagnosis.texts,
        "misclassified": diagnosis.misclassified,
        "diverged_steps": diagnosis.diverged_words.total(),
        "r2_oracle": machines.oracle.r2 if machines else None,
        "r2_buggy": machines.buggy.r2 if machines else None,
        "machines": {
            name: {
                "steps": machine.steps,
                "unknowns": len(names) + 1,
                "rank": machine.rank,
                "underdetermined": machine.underdetermined,
            }
            for name, machine in (machines._asdict() if machines else {}).items()
        },
        "faulty": faulty,
        "faulty_names": [names[index] for index in faulty],
        "blocks": blocks,
        "scores": diagnosis.scores.tolist(),
        "stability": diagnosis.stability._asdict() if diagnosis.stability else None,
        "trust": trust,
        "trust_reasons": reasons,
        "diverged_words": _diverged_words(diagnosis, model),
        "diverged_texts": [
            {
                "words": model.tokenizer.encode(rows[text.row].text).tokens,
                "label": rows[text.row].label,
                "prediction": model.labels[text.prediction],
                "positions": list(text.positions),
            }
            for text in diagnosis.diverged_texts
        ],
    }


def _diverged_words(diagnosis: Diagnosis, model: TextModel, count: int = 25) -> list[dict[str, Any]]:
    """Ranked by how far a word's diverged steps exceed the usual rate, in deviations, so that `the` does not lead."""
    rate = diagnosis.diverged_words.total() / max(diagnosis.buggy_words.total(), 1)

    def excess(word: int) -> float:
        expected = rate * diagnosis.buggy_words[word]
        return (diagnosis.diverged_words[word] - expected) / np.sqrt(expected + 1)

    return [
        {
            "word": model.tokenizer.vocabulary[word],
            "count": diagnosis.diverged_words[word],
            "of": diagnosis.buggy_words[word],
        }
        for word in sorted(diagnosis.diverged_words, key=lambda word: (-excess(word), word))[:count]
    ]


def _trust(diagnosis: Diagnosis) -> tuple[str, list[str]]:
    """`none`, `low`, `moderate` or `high`, and why."""
    if diagnosis.outcome != "diagnosed" or diagnosis.machines is None:
        return "none", []
    doubts = [
        f"The {name} machine has {machine.steps} steps for {len(diagnosis.scores) + 1} unknowns: its R² means nothing."
        for name, machine in diagnosis.machines._asdict().items()
        if machine.underdetermined
    ]
    if diagnosis.misclassified < FEW_MISCLASSIFIED:
        doubts.append(f"The buggy machine rests on few misclassified texts ({diagnosis.misclassified}).")
    if (stability := diagnosis.stability) is None:
        return "low", [*doubts, "The stability of the faulty set was not measured."]
    if stability.r2_buggy is not None and stability.r2_buggy < 0.5:
        doubts.append(f"On texts that it was not fitted to, the buggy machine's R² is {stability.r2_buggy:.2f}.")
    found = (
        f"Resampling the texts finds {stability.overlap:.0%} of the faulty set again; chance is {stability.chance:.0%}."
    )
    above_chance = (stability.overlap - stability.chance) / max(1 - stability.chance, 1e-9)
    if doubts or above_chance < 0.5:
        return "low", [*doubts, found]
    return "high" if above_chance >= 0.8 else "moderate", [found]
