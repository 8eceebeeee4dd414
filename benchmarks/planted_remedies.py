"""Plants one fault at a time, and asks how much of the lost accuracy its aimed remedy wins back.

python benchmarks/planted_remedies.py --data_root=$TRADER_DATA --workdir=runs/planted --sets=ag_news,yelp

It shares its models and flags with planted_faults.py. Every figure is on test rows that nothing else has read.
"""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import planted_data as plant
import planted_faults as faults
from absl import app, logging

from trader_jax.config.repair import MethodOptions
from trader_jax.repairs.methods.recipes import RECIPES, recipe_steps, train_recipe
from trader_jax.repairs.preparation import prepare
from trader_jax.repairs.remedies.base import REMEDIES, RemedyNotApplicable, RemedyTarget
from trader_jax.repairs.remedy_trials import find_causes
from trader_jax.stats.resampling import Resampler
from trader_jax.training.tasks.single_label import SingleLabelTask

KINDS = ("shortcut", "bad_vectors", "unknown_words", "truncation", "rare_class", "weak_slice", "wrong_labels")
TEST_ROWS = 3000
TASK = SingleLabelTask()


def right(model, rows) -> list[bool]:
    return (model.probabilities(rows.texts).argmax(axis=1) == model.classes(rows.labels)).tolist()


def by_recipe(text_problem, inputs, validation):
    """The general recipe, for as many steps whatever the inputs."""
    changed = text_problem.with_inputs(inputs, TASK, validation)
    steps = recipe_steps(text_problem.problem)
    return changed.template.retrained(
        train_recipe(changed.problem, RECIPES["distilled"], changed.problem.data.train, steps, "")
    )


@functools.cache
def without_fault(data: str):
    model, train = faults.trained(faults.Case(data, "lstm", "none"))
    train = faults.dataset(train)
    validation = faults.dataset(faults.rows_of(data)[plant.TRAIN :][: plant.TUNE])
    text_problem = prepare(TASK, model, train, validation, MethodOptions())
    return model, by_recipe(text_problem, text_problem.training_inputs(train), validation)


def run(case: faults.Case) -> dict:
    model, rows = faults.trained(case)
    model = faults.with_bad_vectors(model, rows, int(case.strength)) if case.fault == "bad_vectors" else model
    validation = faults.held_out_of(case, rows)
    examined = set(faults.clean_rows(case))
    clean = [row for row in faults.rows_of(case.data)[plant.TRAIN + plant.TUNE :] if row not in examined][:TEST_ROWS]
    # Wrong labels are a fault of the training and validation rows. A model is judged by the true ones.
    test = faults.dataset(clean) if case.fault == "wrong_labels" else faults.held_out_of(case, rows, clean)
    train = faults.dataset(rows, columns={name: [""] * len(rows) for name in validation.columns})

    text_problem = prepare(TASK, model, train, validation, MethodOptions())
    inputs = text_problem.training_inputs(train)
    found = find_causes(text_problem, train, validation, False, None)
    models = {"faulty": model, "general": by_recipe(text_problem, inputs, validation)}
    outcome = dataclasses.asdict(case) | {"remedy": "Not found"}
    if cause := next((cause for cause in found.causes if cause.kind == case.kind), None):
        try:
            proposal = REMEDIES[case.kind](
                inputs, RemedyTarget(cause, found.inputs, next(iter(found.label_doubts), None))
            )
            variants = {"aimed": proposal.inputs, "control": proposal.control}
            outcome["remedy"] = proposal.action
            models |= {name: by_recipe(text_problem, each, validation) for name, each in variants.items()}
        except RemedyNotApplicable as reason:
            outcome["remedy"] = str(reason)
    outcome |= {name: right(each, test) for name, each in models.items()}
    references = zip(("clean", "clean_general"), without_fault(case.data), strict=True)
    return outcome | {name: right(each, faults.dataset(clean)) for name, each in references}


def line(outcome: dict) -> str:
    names = ("clean", "faulty", "clean_general", "general", "aimed")
    scores = {name: 100 * np.mean(outcome[name]) for name in names if name in outcome}
    cells = [outcome["data"], outcome["fault"], *(f"{score:.1f}" for score in scores.values())]
    if "aimed" not in outcome:
        return f"| {' | '.join(cells)} | {outcome['remedy']} | | | |"
    for rival in ("general", "control"):
        gain = Resampler(np.arange(len(outcome[rival]))).accuracy_gain(
            np.array(outcome[rival]), np.array(outcome["aimed"])
        )
        cells.append("{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * np.array(gain))))
    lost = scores["clean_general"] - scores["general"]
    cells.append(f"{(scores['aimed'] - scores['general']) / lost:.0%}" if lost >= 1 else "Under a point was lost")
    return f"| {' | '.join(cells)} |"


def main(_):
    print(
        "| Data | Fault | Clean | Faulty | Clean, recipe | Recipe | Aimed | Over the recipe | Over control | Won back |"
    )
    for kind in faults.FAULTS.value or KINDS:
        for data in faults.SETS.value:
            path = Path(faults.WORKDIR.value) / data / f"remedy-{kind}.json"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(run(faults.Case(data, "lstm", kind, faults.STRENGTHS[kind][1]))))
            print(line(json.loads(path.read_text())), flush=True)


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
