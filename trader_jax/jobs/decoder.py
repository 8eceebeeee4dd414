"""`diagnose` and `repair` for CODE-NN. A step is right when it predicts the reference's next word."""

import dataclasses
from typing import Any

import numpy as np

from trader_jax.config import DiagnoseConfig, DiagnosisOptions, RepairConfig, SystemOptions, convert
from trader_jax.data.linked import Parts, held_out_items
from trader_jax.diagnosis.analysis import Diagnosis
from trader_jax.errors import UserError
from trader_jax.io.workdir import Result
from trader_jax.jobs.findings import diagnosis_findings
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.decoder_diagnosis import decoder_blocks, diagnose_decoder, right_steps
from trader_jax.papers.overinterpretation.decoder_regulation import DecoderDivergence
from trader_jax.remedies.trader import ARTIFACT_EPSILON
from trader_jax.stats.intervals import paired_gain, verdict
from trader_jax.systems.experiment import TUNING_ROWS, Experiment
from trader_jax.systems.summary import Summarization
from trader_jax.training.corpus import Corpus
from trader_jax.training.memory import Memory
from trader_jax.training.progress import Progress
from trader_jax.training.step import Optimizer

REGULATION_STEPS = 500
RETRAINING_STEPS = 500


def _diagnosis(config: DiagnosisOptions, model: Any, corpus: Corpus) -> Diagnosis:
    return diagnose_decoder(
        model, corpus, theta=config.theta or "10%", aggregation=config.aggregation, ridge=config.ridge
    )


def _findings(diagnosis: Diagnosis, model: Any) -> Result:
    return diagnosis_findings(diagnosis, model, [], decoder_blocks(model.classifier), "steps")


def diagnose_summarizer(config: DiagnoseConfig, given: Parts, model: TextModel) -> Result:
    corpus = Summarization().corpus(model, held_out_items(given, model.record, "validation", config.seed))
    found = _findings(_diagnosis(config, model.classifier, corpus), model)
    return {"diagnosis": found, "config": dataclasses.asdict(config), "data": {"rows": len(corpus)}, "notes": []}


def repair_summarizer(
    config: RepairConfig, given: Parts, model: TextModel, progress: Progress, memory: Memory
) -> tuple[Result, TextModel]:
    """Regulates both tables, and trains the network further on them. The controls take the same steps."""
    if config.method not in ("auto", "trader") or config.ignore_words:
        raise UserError("CODE-NN is repaired with --method=trader, beside its controls, and without --ignore_words.")
    task, record = Summarization(), model.record
    rows = {split: held_out_items(given, record, split, config.seed) for split in ("validation", "test")}
    rows["train"] = [item for items in given.values() for item in items if record.trained.issuperset(item.keys)]
    if not rows["train"]:
        raise UserError("None of the rows is a training row of this model. Give its training data with --data.")
    diagnosed, rows["validation"] = task.corpus(model, rows["validation"]), rows["validation"][:TUNING_ROWS]
    settings = convert(config, SystemOptions, steps=config.steps or RETRAINING_STEPS)
    experiment = Experiment(task, settings, task.focused(model, None), rows, [], progress, memory)
    diagnosis = _diagnosis(config, model.classifier, diagnosed)
    faulty, epsilon = diagnosis.faulty, ARTIFACT_EPSILON if config.epsilon is None else config.epsilon
    dimensions = {
        "trader": faulty,
        "finetune": faulty & False,
        "random_dims": np.random.default_rng(config.seed).permutation(faulty),
    }

    steps, table_only = config.regulation_steps or REGULATION_STEPS, Optimizer(None, experiment.rate)
    trials = [
        experiment.trial(objective=DecoderDivergence(own, epsilon), optimizer=table_only, steps=steps, judge=None)
        for own in dimensions.values()
    ]
    network_only = Optimizer(experiment.rate, None, decay_steps=experiment.steps)
    trials = [
        experiment.trial(params=each.params, optimizer=network_only) for each in experiment.fit(trials, "Regulating")
    ]
    models = dict(zip(dimensions, (each.params for each in experiment.fit(trials, "Retraining")), strict=True))

    # The test rows are read only from here on.
    old: Any = model.classifier
    test, methods = experiment.corpora["test"], dict[str, Result]()
    before, texts = right_steps(old, test)
    for name, own in ({"original": old} | models).items():
        right = right_steps(own, test)[0]
        gain = paired_gain(before, right, texts)
        methods[name] = experiment.scored([own]) | {"accuracy": float(right.mean()), "verdict": verdict(gain)}
        methods[name]["gain"] = {"accuracy": gain.value, "low": gain.low, "high": gain.high}
    repaired = model.retrained(models["trader"], record)
    result = {
        "method": "trader",
        "verdict": methods["trader"]["verdict"],
        "gain": methods["trader"]["gain"],
        "before": methods["original"],
        "after": methods["trader"],
        "methods": methods,
        "diagnosis": _findings(diagnosis, model),
        "diagnosis_after": _findings(_diagnosis(config, repaired.classifier, diagnosed), repaired),
        "config": dataclasses.asdict(config),
    }
    return result | experiment.facts(), repaired
