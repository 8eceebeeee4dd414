"""The planted-fault benchmark's outcomes, as Markdown tables."""

import pandas as pd
from planted_data import DEVELOPMENT

# A fault bites if it adds this many errors to the 500 held-out rows. A shortcut is learned if it has this pull.
BITES = 10
LEARNED = 0.05
SUBTLE = ("rare_word", "rare_signature")
KINDS_WITH_NULLS = ("shortcut", "weak_slice", "bad_vectors")
RANDOM_COLUMNS = ("channel=", "region=", "age<=", "age>=")


def judged(outcome: dict) -> dict:
    """Whether the planted kind, and for a shortcut its words, were named."""
    causes = outcome["causes"]
    words = outcome["words"]
    own = [cause for cause in causes if cause["kind"] == outcome["kind"]]
    items = {kind: [item for c in causes if c["kind"] == kind for item in c["items"]] for kind in KINDS_WITH_NULLS}
    return outcome | {
        "sets": "development" if outcome["data"] in DEVELOPMENT else "frozen",
        "first": bool(causes) and causes[0]["kind"] == outcome["kind"],
        "in first two": any(cause["kind"] == outcome["kind"] for cause in causes[:2]),
        "named": bool(own),
        "estimate": sum(cause["errors"] for cause in own),
        "in first three": any(all(word in item for word in words) for item in items["shortcut"][:3]),
        "a planted word": any(word in item for listed in items.values() for item in listed for word in words),
        "a random column": any(item.startswith(RANDOM_COLUMNS) for item in items["weak_slice"]),
        "any shortcut": bool(items["shortcut"]),
        "any weak slice": bool(items["weak_slice"]),
        "any bad vectors": bool(items["bad_vectors"]),
    }


def count(hits: pd.Series) -> str:
    return f"{hits.sum()}/{len(hits)}"


def table(title: str, cases: pd.DataFrame, by: list[str], columns: list[str]) -> str:
    counts = cases.groupby(by, sort=False)[columns].agg(count).reset_index()
    rows = [counts.columns, ["---"] * len(counts.columns), *counts.itertuples(index=False)]
    return "\n".join([f"\n{title}\n", *(f"| {' | '.join(map(str, row))} |" for row in rows)])


def tables(outcomes: list[dict]) -> str:
    cases = pd.DataFrame(map(judged, outcomes)).sort_values("sets", kind="stable")
    null = cases[cases.fault == "even_words"]
    subtle = cases[cases.fault.isin(SUBTLE)]
    main = cases.drop(null.index.union(subtle.index))
    biting = main[main.harm >= BITES]
    alarms = list(cases.columns[-5:])
    ratios = (biting.estimate / biting.harm)[biting.named].quantile([0.25, 0.5, 0.75]).round(2).tolist()
    return "\n".join(
        [
            table("All faults", main, ["sets", "model"], ["first", "in first two", "named"]),
            table(
                f"Faults that add {BITES} errors or more", biting, ["sets", "model"], ["first", "in first two", "named"]
            ),
            table("By fault", main, ["sets", "fault"], ["first", "in first two", "named"]),
            table("Subtle shortcuts", subtle, ["sets", "fault"], ["in first three"]),
            table("Those that were learned", subtle[subtle.pull >= LEARNED], ["sets", "fault"], ["in first three"]),
            table("Nothing planted", null, ["sets"], alarms),
            f"\nEstimated errors over true ones, in quartiles: {ratios}",
        ]
    )
