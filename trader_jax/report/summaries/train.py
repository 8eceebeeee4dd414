"""The summary sentences of `train`. The "floor" is a trivial predictor, such as the majority class."""

from trader_jax.errors import counted
from trader_jax.report.summaries.base import metric_name, shown_on
from trader_jax.training.pipeline import Training


@shown_on("train")
def _train(found: Training) -> list[str]:
    test = found.test
    test_rows = (found.context.data.splits or {})["test"]
    score = f"Test {metric_name(found.metric)} {test.score:.1%} (95% interval {test.low:.1%} to {test.high:.1%})"
    if "macro_f1" in test.metrics:
        score += f", macro-F1 {test.metrics['macro_f1']:.1%}"
    comparison = f"The floor, {found.floor.name}, scores {found.floor.score:.1%}"
    if found.baseline:
        comparison += f", and {found.baseline.name} {found.baseline.score:.1%}"
    return [f"{score}, on {counted(test_rows, 'row')}.", f"{comparison}."]
