"""`audit`: whether a model is right for the wrong reasons."""

import functools
from collections.abc import Sequence

from trader_jax.audits import pipeline
from trader_jax.audits.replies import require_new_texts
from trader_jax.commands.job import Job, execute
from trader_jax.commands.keywords import DataLike, ModelLike, PathLike, suggests_keywords
from trader_jax.commands.result import Result
from trader_jax.config.audit import ProbeOptions
from trader_jax.config.base import from_keywords
from trader_jax.config.commands import AuditConfig


@suggests_keywords
def audit(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    validation_data: DataLike = None,
    test_data: DataLike = None,
    encoding: str = "utf-8",
    data_format: str | None = None,
    column_separator: str | None = None,
    header_row: int | None = None,
    parts: str | None = None,
    text_column: str | int | None = None,
    pair_column: str | int | None = None,
    label_column: str | int | None = None,
    label_separator: str | None = None,
    group_column: str | int | None = None,
    allow_seen: bool = False,
    beam: int = 1,
    field: str | None = None,
    threshold: float | None = None,
    rank: int = 10,
    tolerance: float | None = None,
    sis: str = "fast",
    limit: int = 500,
    max_subsets: int = 1,
    mask_rates: Sequence[float] = (0.15, 0.4, 0.8),
    whole_words: bool = False,
    replacement: str = "auto",
    budget: int | None = None,
    labels: Sequence[str] | str = (),
    other_model: ModelLike = None,
    workdir: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Finds out whether a model is right for the wrong reasons.

    Every other keyword is a flag of `trader-jax audit`, whose `--help` describes it.

    Args:
        model: A wrapped model, an earlier result, a folder or a hub name.
        data: Labelled texts. Rows that the model was trained on are not scored.

    Returns:
        A `Result` with the `verdict`, the `masking` curve, the sufficient subsets and the `suspects`.

    Example:
        >>> import trader_jax as tj
        >>> model = tj.wrap(lambda texts: [0.5 + 0.45 * (("good" in t) - ("dull" in t)) for t in texts], ["neg", "pos"])
        >>> audited = tj.audit(model, {"text": ["a good film", "a dull film"], "label": ["pos", "neg"]})
        >>> [subsets[0]["words"] for subsets in audited.table("subsets")["subsets"]]
        [['good'], ['dull']]
    """
    return execute("audit", run_audit, from_keywords(AuditConfig, locals(), "audit"))


def run_audit(job: Job[AuditConfig]) -> Result:
    task, data, model, other = job.load()
    assert model is not None, "--model is required."
    require_new_texts(model, "audit")
    require_new_texts(other, "audit")
    options = job.options(ProbeOptions)
    work = functools.partial(pipeline.audit, task, model, data, job.splitter(task), options, other, job.progress)
    models = {"model": model, "other_model": other}
    return job.run(work, [data], models=models, tables=[pipeline.SUBSETS_FILE], asks_again=options.budget is None)
