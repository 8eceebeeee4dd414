"""A study's figures over its data sets, and whether they bear out "within 10% when most is masked"."""

from typing import Any

import numpy as np

Result = dict[str, Any]
CLOSE = 0.9


def study_findings(sets: dict[str, Result]) -> Result:
    """The top-level scores are means over the data sets, each in its own metric."""

    def mean(pick: Any) -> float:
        return float(np.mean([pick(found) for found in sets.values()]))

    def mean_score(name: str, side: str) -> float:
        return mean(lambda found: found["variants"][name].get(side, found["variants"][name]["text"])["score"])

    names = list(next(iter(sets.values()))["variants"])
    scores, masked = ({name: mean_score(name, side) for name in names} for side in ("text", "masked"))
    floor, metrics = mean(lambda found: found["floor"]["score"]), {found["metric"] for found in sets.values()}
    weak = [name for name, found in sets.items() if found["variants"]["full"]["text"]["low"] <= found["floor"]["score"]]
    result: Result = {
        "metric": metrics.pop() if len(metrics) == 1 else "mean of the tasks' metrics",
        "scores": scores,
        "scores_masked": masked,
        "floor": floor,
        "baseline": mean(lambda found: found["baseline"]["score"]),
        "all_masked": mean(lambda found: found["test_time"][-1]["score"]),
        "at_floor": weak,
    }
    notes = [f"{name}: {note}" if len(sets) > 1 else note for name, found in sets.items() for note in found["notes"]]
    return result | _claim(result, sets) | {"sets": _without_resamples(sets), "notes": notes}


def _without_resamples(found: Any) -> Any:
    if not isinstance(found, dict):
        return found
    return {name: _without_resamples(value) for name, value in found.items() if name != "resampled"}


def _kept(sets: dict[str, Result], variant: str, side: str) -> dict[str, float]:
    """A variant's share of the full score, and of its lead over the floor, with a paired interval for the second."""

    def mean(pick: Any) -> np.ndarray:
        return np.mean([[pick(found)["score"], *pick(found)["resampled"]] for found in sets.values()], axis=0)

    own, full = (
        mean(lambda found: found["variants"][variant][side]),
        mean(lambda found: found["variants"]["full"]["text"]),
    )
    floor = mean(lambda found: found["floor"])
    share, *resampled = (own - floor) / np.maximum(full - floor, 1e-9)
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return {"raw": float(own[0] / full[0]), "above_floor": float(share), "low": low, "high": high}


def _claim(result: Result, sets: dict[str, Result]) -> Result:
    rates = [int(name.removeprefix("mask")) for name in result["scores"] if name.startswith("mask")]
    if len(result["at_floor"]) == len(sets) or result["scores"]["full"] <= max(result["floor"], 0):
        return {
            "kept": None,
            "verdict": "The model is not clearly above its floor, so masking shows nothing. Train longer.",
        }
    if not rates:
        return {"kept": None, "verdict": "No masking rate was run."}
    on_full, on_masked = (_kept(sets, f"mask{max(rates)}", side) for side in ("text", "masked"))
    if on_masked["low"] >= CLOSE:
        reading = "So most of this input is not needed, which is a sign of overinterpretation or of an easy task."
    elif on_masked["high"] < CLOSE:
        reading = "So it is not within 10% once the floor is counted: the masked words matter."
    else:
        reading = "These test rows cannot tell whether that is within 10%."
    shown = "{above_floor:.0%} ({low:.0%} to {high:.0%})".format_map
    verdict = (
        f"Trained and scored with {max(rates)}% masked, a model keeps {shown(on_masked)} of the full model's lead over "
        f"the floor. {reading} Scored on full text it keeps {shown(on_full)}."
    )
    return {"kept": {"full_text": on_full, "masked_text": on_masked}, "verdict": verdict}
