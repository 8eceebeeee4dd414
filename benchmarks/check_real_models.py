"""Runs `tj.check` on real models, follows its first advice as a user would, and scores the outcome on test rows.

python benchmarks/check_real_models.py --data_root=$TRADER_DATA --out=runs/real_models --half=development

The cases are in `real_cases.py`. Work on `check` with the development half, and run the held-out half only when that
work is over. A finished case is run again only if the package or this benchmark has changed. The reports under
`--out` quote the texts, and some of those are offensive.
"""

import hashlib
import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import real_cases
from absl import app, flags, logging
from real_cases import ACCEPTED_KINDS, BASELINE, HALF, OUT, Answers, Case, Rows, Trained, train
from sklearn.metrics import average_precision_score

import trader_jax as tj

ENCODER = flags.DEFINE_string("encoder", real_cases.MINILM, "The encoder of the reference model, or none.")
DOUBLE_REFERENCE = flags.DEFINE_bool(
    "double_reference", False, "Also fit the reference on twice the rows, by a second check. It triples the time."
)
flags.mark_flag_as_required("half")

GENERAL_REASONS = {"reference_is_right", "doubtful_label", "borderline", "unlike_training"}
ONE_POINT = 0.01
MOST_FLAGGED = 0.03
# Differences of accuracies are compared with bounds, and must not cross one by rounding.
ROUNDING = 1e-9


def rows_named(table: pd.DataFrame, frame: pd.DataFrame) -> np.ndarray:
    """The positions in `frame` of the rows of one of the result's tables."""
    positions = table["row"].to_numpy(int)
    if list(frame.text.iloc[positions].str.strip()) != [text.strip() for text in table["text"]]:
        raise ValueError("The column 'row' does not lead back to the texts that were given.")
    return positions


def training_labels(result: tj.Result) -> pd.DataFrame:
    labels = result.table("labels")
    return labels[labels["split"] == "train"]


# Following advice.


def relabelled(rows: Rows, result: tj.Result) -> Rows:
    """Gives each flagged training row its suggested label."""
    labels = training_labels(result)
    flagged = labels[labels["flagged"]]
    corrected = rows.train.copy()
    corrected.loc[rows_named(flagged, rows.train), "label"] = flagged["suggested"].to_numpy()
    return rows.with_train(corrected)


def without_phrases(rows: Rows, items: list[str]) -> Rows:
    """Removes phrases from the texts of every split. An item `a + b` stands for two that act together."""
    phrases = sorted({phrase for item in items for phrase in item.split(" + ")}, key=len, reverse=True)
    patterns = []
    for phrase in phrases:
        # The tokenizer may have put spaces around punctuation that the text does not have.
        pattern = r"\s*".join(re.escape(token) for token in phrase.split())
        if phrase[0].isalnum():
            pattern = r"\b" + pattern
        if phrase[-1].isalnum():
            pattern += r"\b"
        patterns.append(pattern)
    any_phrase = re.compile("|".join(patterns), re.IGNORECASE)

    def remove(text: str) -> str:
        # An empty text would be dropped when the data is read.
        return " ".join(any_phrase.sub(" ", text).split()) or "."

    def cleaned(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{column: frame[column].map(remove) for column in real_cases.text_columns(frame)})

    return Rows(cleaned(rows.train), cleaned(rows.validation), cleaned(rows.test))


def with_classes_repeated(rows: Rows, classes: list[str]) -> Rows:
    """Repeats the rows of some classes up to the mean size of a class, and at least once."""
    mean_size = rows.train.label.value_counts().mean()
    parts = [rows.train]
    for label, members in rows.train.groupby("label"):
        if label in classes:
            parts += [members] * max(round(mean_size / len(members)) - 1, 1)
    return rows.with_train(pd.concat(parts))


def right_when_declining(cause: dict, model, reference: Answers, test: pd.DataFrame) -> np.ndarray:
    """A declined text is right only if it is out of scope. The user's model answers the others."""
    answers = Answers.of(model, test)
    confidence = reference.confidence if cause["declined_by"] == "reference" else answers.confidence
    is_out_of_scope = ~test.label.isin(model.labels).to_numpy()
    return np.where(confidence < cause["threshold"], is_out_of_scope, answers.right(test))


def follow(cause: dict, case: Case, model, result: tj.Result, reference: Answers) -> np.ndarray | None:
    """Which test rows are right once the advice is followed. None if it cannot be followed by a program."""
    recipe = case.recipe
    rows = case.rows
    match cause["kind"]:
        case "weak_model" | "unread_input":
            return reference.right(rows.test)
        case "out_of_scope":
            return right_when_declining(cause, model, reference, rows.test) if "threshold" in cause else None
        case "undertrained":
            recipe = recipe.trained_more()
        case "overfitted":
            recipe = recipe.regularised()
        case "truncation":
            recipe = recipe.with_longer_texts()
        case "wrong_labels":
            rows = relabelled(rows, result)
        case "shortcut":
            rows = without_phrases(rows, cause["items"])
        case "rare_class":
            rows = with_classes_repeated(rows, cause["items"])
        case _:
            return None
    if recipe is None:
        return None
    return train(recipe, rows).right_on_test


# Scoring one case.


def names_fault(fault: str, result: tj.Result) -> bool:
    """Whether one of the first two causes is the known fault."""
    accepted = ACCEPTED_KINDS[fault]
    if any(cause["kind"] in accepted for cause in result["causes"][:2]):
        return True
    more_data = result["more_data"]["gain"]
    if "more_data" not in accepted or more_data is None:
        return False
    gains = [cause["gain"] for cause in result["causes"] if cause["gain"] is not None]
    return more_data > max(gains, default=0.0)


def forecast(source: dict) -> dict:
    return {key: source[key] for key in ("gain", "low", "high")}


def score_reasons(case: Case, result: tj.Result, doubled: Trained | None) -> dict:
    """Counts the errors of each reason, and how many of them bear the reason out."""
    validation = case.rows.validation
    errors = result.table("errors")
    reasons = errors["reason"].to_numpy()
    unknown = set(reasons) - GENERAL_REASONS - {cause["kind"] for cause in result["causes"]}
    if unknown:
        raise ValueError(f"These reasons are neither general nor the kind of a cause: {sorted(unknown)}.")
    positions = rows_named(errors, validation)
    scores = {"reasons": errors["reason"].value_counts().to_dict()}
    if "true_label" in validation:
        is_wrong = (validation.label != validation.true_label).to_numpy()[positions]
        for reason in ("doubtful_label", "wrong_labels"):
            scores[reason] = tally(is_wrong[reasons == reason])
        scores["any_error"] = tally(is_wrong)
    if doubled:
        is_mended = doubled.right_on_validation[positions]
        scores["unlike_mended"] = tally(is_mended[reasons == "unlike_training"])
        scores["others_mended"] = tally(is_mended[reasons != "unlike_training"])
    return scores


def tally(outcomes) -> list[int]:
    """How many of the outcomes hold, and how many there are."""
    return [int(np.sum(outcomes)), len(outcomes)]


def label_precision(rows: Rows, result: tj.Result) -> float:
    """The average precision with which the order of `labels.csv` finds the wrong training labels."""
    ranked = rows_named(training_labels(result), rows.train)
    priority = np.zeros(len(rows.train))
    priority[ranked] = np.arange(len(ranked), 0, -1)
    return float(average_precision_score(rows.train.label != rows.train.true_label, priority))


def run_case(case: Case, folder: Path) -> dict:
    """Checks a case's model, saves the report in `folder`, and gives the scores."""
    rows = case.rows
    trained = train(case.recipe, rows)
    model = case.recipe.load(trained.folder)
    started = time.process_time()
    result = tj.check(model, **rows.arguments(), encoder=ENCODER.value)
    seconds = time.process_time() - started
    result.save(folder)

    reference = Answers.of(result.reference, rows.test)
    doubled = train(case.recipe, rows.doubled()) if case.can_double() else None
    accuracy = trained.right_on_test.mean()
    record = {
        "case": case.name,
        "fault": case.fault,
        "kinds": [cause["kind"] for cause in result["causes"]],
        "accuracy": accuracy,
        "reference": reference.right(rows.test).mean(),
        "reference_on_validation": result["reference"]["accuracy"],
        "tfidf": train(BASELINE, rows).right_on_test.mean(),
        "flagged": result.table("labels")["flagged"].mean(),
        "more_data": forecast(result["more_data"]),
        "check_seconds": seconds,
        **score_reasons(case, result, doubled),
    }
    if case.fault:
        record["found"] = names_fault(case.fault, result)
    if "true_label" in rows.train:
        record["average_precision"] = label_precision(rows, result)
    if result["causes"]:
        first = result["causes"][0]
        right = follow(first, case, model, result, reference)
        record["advice"] = forecast(first) | {"outcome": None if right is None else right.mean() - accuracy}
    if doubled:
        record["doubled_model"] = doubled.right_on_test.mean() - accuracy
    if doubled and DOUBLE_REFERENCE.value:
        larger = tj.check(model, **rows.doubled().arguments(), encoder=ENCODER.value).reference
        record["doubled_reference"] = Answers.of(larger, rows.test).right(rows.test).mean() - record["reference"]
    record["seconds"] = time.process_time() - started
    return record


def code_hash() -> str:
    files = [*sorted(Path(tj.__file__).parent.rglob("*.py")), Path(__file__), Path(real_cases.__file__)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def record_of(case: Case, version: dict) -> dict:
    """A case's scores, from an earlier run of the same `version` if there is one."""
    folder = Path(OUT.value) / "checks" / Path(ENCODER.value).name / case.name
    file = folder / "scores.json"
    if file.exists():
        saved = json.loads(file.read_text())
        if saved["version"] == version:
            return saved
    shutil.rmtree(folder, ignore_errors=True)
    record = run_case(case, folder) | {"version": version}
    file.write_text(json.dumps(record, indent=1))
    return record


# The report.


def points(value: float | None) -> str:
    return "none" if value is None else f"{100 * value:+.1f}"


def describe(prediction: dict) -> str:
    if prediction["gain"] is None:
        return "none"
    return f"{points(prediction['gain'])} ({points(prediction['low'])} to {points(prediction['high'])})"


def share(outcomes: list[bool]) -> str:
    return fraction(*tally(outcomes))


def fraction(count: float, total: int) -> str:
    return f"{count:g} of {total} ({count / total:.0%})" if total else "0 of 0"


def inside(prediction: dict, outcome: float) -> bool:
    return prediction["low"] - ROUNDING <= outcome <= prediction["high"] + ROUNDING


def print_case(record: dict) -> None:
    status = "sound"
    if record["fault"]:
        status = f"{record['fault']}, {'found' if record['found'] else 'MISSED'}"
    print(f"{record['case']} ({status}): {', '.join(record['kinds']) or 'no cause'}")
    print(f"  test: model {record['accuracy']:.1%}, reference {record['reference']:.1%}, TF-IDF {record['tfidf']:.1%}")
    if "advice" in record:
        print(f"  first advice: forecast {describe(record['advice'])}, outcome {points(record['advice']['outcome'])}")
    print(
        f"  twice the rows: forecast {describe(record['more_data'])}, model {points(record.get('doubled_model'))}, "
        f"reference {points(record.get('doubled_reference'))}"
    )
    print(f"  reasons: {record['reasons']}")
    print(f"  {record['flagged']:.1%} of the rows flagged; {record['check_seconds']:.0f} CPU-seconds", flush=True)


def print_causes(records: list[dict]) -> None:
    found = [record["found"] for record in records if record["fault"]]
    sound = [record for record in records if not record["fault"]]
    print(f"Known fault among the first two causes: {share(found)}")
    print(f"Sound models without a shortcut: {share(['shortcut' not in record['kinds'] for record in sound])}")
    print(f"Sound models with under 3% flagged: {share([record['flagged'] < MOST_FLAGGED for record in sound])}")


def print_advice(records: list[dict]) -> None:
    advised = [record for record in records if "advice" in record]
    followed = [record["advice"] for record in advised if record["advice"]["outcome"] is not None]
    not_followed = [record["kinds"][0] for record in advised if record["advice"]["outcome"] is None]
    outcomes = [advice["outcome"] for advice in followed]
    covered = [inside(advice, advice["outcome"]) for advice in followed if advice["gain"] is not None]
    print(
        f"First advice: {len(followed)} followed, {len(not_followed)} not followed {not_followed}, "
        f"{len(records) - len(advised)} cases without any"
    )
    print(f"  loses over a point: {share([outcome < -ONE_POINT - ROUNDING for outcome in outcomes])}")
    print(f"  loses anything: {share([outcome < -ROUNDING for outcome in outcomes])}")
    print(f"  outcome inside the forecast: {share(covered)}; {len(followed) - len(covered)} had no forecast")


def print_reasons(records: list[dict]) -> None:
    def pooled(key: str) -> str:
        tallies = [record[key] for record in records if key in record]
        return fraction(sum(count for count, _ in tallies), sum(total for _, total in tallies))

    print(f"Errors whose label is truly wrong: {pooled('any_error')}")
    print(f"  with the reason doubtful_label: {pooled('doubtful_label')}; wrong_labels: {pooled('wrong_labels')}")
    # Cases differ in how much more data mends, so the pooled rates alone could mislead.
    expected = 0.0
    for record in records:
        if "unlike_mended" in record:
            mended, others = record["others_mended"]
            expected += record["unlike_mended"][1] * mended / max(others, 1)
    print(f"Errors that twice the rows mend: unlike_training {pooled('unlike_mended')}")
    print(f"  others {pooled('others_mended')}; at their rate in each case, unlike_training would have {expected:.0f}")
    for record in records:
        if "average_precision" in record:
            print(f"Average precision of labels.csv, {record['case']}: {record['average_precision']:.3f}")


def print_reference(records: list[dict]) -> None:
    leads = np.array([record["reference"] - record["tfidf"] for record in records])
    print(f"Reference against TF-IDF on test rows: mean {points(leads.mean())}, worst {points(leads.min())}")
    print(f"  over a point below: {share(list(leads < -ONE_POINT - ROUNDING))}")
    for subject in ("reference", "model"):
        key = f"doubled_{subject}"
        measured = [record for record in records if key in record and record["more_data"]["gain"] is not None]
        if not measured:
            print(f"more_data against the {subject} on twice the rows: not measured")
            continue
        misses = np.array([record["more_data"]["gain"] - record[key] for record in measured])
        covered = [inside(record["more_data"], record[key]) for record in measured]
        print(
            f"more_data against the {subject} on twice the rows: inside {share(covered)}, "
            f"bias {points(misses.mean())}, mean distance {100 * np.abs(misses).mean():.1f}"
        )


def main(_):
    version = {"code": code_hash(), "double_reference": DOUBLE_REFERENCE.value}
    records = []
    for case in real_cases.chosen_cases():
        records.append(record_of(case, version))
        print_case(records[-1])
    print(f"\n{HALF.value}, {len(records)} cases, encoder {ENCODER.value}")
    print_causes(records)
    print_advice(records)
    print_reasons(records)
    print_reference(records)
    checks = [record["check_seconds"] for record in records]
    total = sum(record["seconds"] for record in records)
    print(f"CPU-seconds: {sum(checks):.0f} in checks (longest {max(checks):.0f}), {total:.0f} with the follow-ups")


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
