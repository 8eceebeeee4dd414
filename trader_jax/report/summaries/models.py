"""Summaries of making and using a model."""

from trader_jax.commands.importing import Imported
from trader_jax.commands.predict_pipeline import Predicted
from trader_jax.report.summaries.base import metric_name, shown_on
from trader_jax.training.pipeline import Training


@shown_on("train")
def _train(found: Training) -> list[str]:
    test, floor, baseline = found.test, found.floor, found.baseline
    macro_f1 = f"macro-F1 {test.metrics['macro_f1']:.1%}, " if "macro_f1" in test.metrics else ""
    return [
        f"Test {metric_name(found.metric)} {test.score:.1%} (95% interval {test.low:.1%} to {test.high:.1%}), "
        f"{macro_f1}on {(found.context.data.splits or {})['test']} rows.",
        f"The floor, {floor.name}, scores {floor.score:.1%}"
        + (f", and {baseline.name} {baseline.score:.1%}." if baseline else "."),
    ]


@shown_on("import")
def _import(found: Imported) -> list[str]:
    shape = found.model["architecture"]
    lines = [
        f"Imported: {shape['cell']['kind'].upper()}, layers {shape['layers']}, units {shape['hidden']}, "
        f"{'both directions' if shape['bidirectional'] else 'one direction'}, {shape['pooling']} pooling, "
        f"{found.model['words']} words."
    ]
    return lines + ([f"It agrees with your predictions on all {found.verified.texts} texts."] if found.verified else [])


@shown_on("base")
def _predict(found: Predicted) -> list[str]:
    return [f"Wrote {found.rows} rows to {found.out}" if found.out else f"Answered {found.rows} rows."]
