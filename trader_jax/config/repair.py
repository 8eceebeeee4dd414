"""Settings for diagnosing and repairing."""

import dataclasses
import math

from trader_jax.config.base import Config, WorkOptions, option
from trader_jax.config.check import ENGLISH_TEACHER, KINDS
from trader_jax.config.data import DataOptions
from trader_jax.config.training import ModelOptions, TrainingOptions
from trader_jax.errors import UserError

LINEAR_TEACHER = "linear"
GOALS = ("accuracy", "macro_f1", "min_recall")
TREATED_KINDS = tuple(kind for kind in KINDS if kind not in ("confused_classes", "leak"))
METHODS = (
    *("auto", "distilled", "adversarial", "trader", "trader_artifact"),
    *("distilled_plain", "distilled_faulty", "distilled_random", "table_only"),
    *("original", "regularized", "finetune", "random_dims", "all_dims"),
    *("rs", "rs_weights", "rs_embeddings", "rs_reembedding", "rs_dropout"),
)


def parse_theta(theta: float | str) -> tuple[str, float]:
    """Reads θ as `("value", x)`, `("mean", 0)` or `("top", share)`."""
    text = str(theta).strip().lower()
    if text == "mean":
        return "mean", 0.0
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if text.endswith("%") and 0 < number <= 100:
        return "top", number / 100
    if not text.endswith("%") and 0 <= number < math.inf:
        return "value", number
    raise UserError(f"--theta is a score of 0 or more, 'mean', or a top share such as '10%', not {theta!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiagnosisOptions(Config):
    theta: str | None = option(None, "The faulty threshold: a score, 'mean', or a top share. By default '10%'.")
    aggregation: str = option("steps", "Take absolute values at each step, or of the sum.", choices=("steps", "sum"))
    ridge: float = option(0.0, "The machines' ridge, in units of the states' mean variance.", at_least=0)
    resamples: int = option(20, "Resamples of the texts, to measure the diagnosis's stability.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.theta is not None:
            parse_theta(self.theta)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiagnoseConfig(DataOptions, DiagnosisOptions, WorkOptions):
    model: str = option("", "A saved model's folder.", required=True)
    labels: tuple[str, ...] = option((), "Your names for the model's classes, in order, if its own do not match.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodOptions(TrainingOptions, DiagnosisOptions):
    """What the repair methods can be told."""

    epsilon: float | None = option(None, "The deviation of the input noise. By default it is searched.", at_least=0)
    candidates: int = option(10, "Pairs of theta and epsilon to try.", at_least=1)
    regulation_steps: int | None = option(
        None, "Steps of regulation. By default an epoch, from 500 to 1,000.", at_least=1
    )
    search_steps: int = option(1500, "The most steps of retraining for a candidate; the winner gets all.", at_least=1)
    optimize: str = option("accuracy", "What to raise. min_recall is the worst class's recall.", choices=GOALS)
    remedies: tuple[str, ...] = option(
        (),
        "Causes whose remedies auto applies even if validation rows show no gain. 'none' seeks no cause.",
        choices=("none", *TREATED_KINDS),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeacherOptions(Config):
    """Knowledge from outside the labelled rows, for `auto`."""

    teacher: str | None = option(
        None, f"An encoder to learn from, such as {ENGLISH_TEACHER}. By default 'linear', which downloads nothing."
    )
    teacher_epochs: float | None = option(
        None, "Epochs of fine-tuning it. By default 3, or fewer on much data.", above=0
    )
    unlabelled_data: str | None = option(None, "More texts of the same kind, for the teacher to label.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepairConfig(ModelOptions, MethodOptions, TeacherOptions):
    model: str | None = option(
        None, "A saved model, a Hugging Face classifier, or FILE.py:FUNCTION. By default one is trained first."
    )
    labels: tuple[str, ...] = option((), "Your names for the model's classes, in order, if its own do not match.")
    method: str = option("auto", "The repair method.", choices=METHODS)
    ignore_words: tuple[str, ...] = option((), "Words that the repaired model must not rely on, with commas between.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareConfig(ModelOptions, MethodOptions, TeacherOptions):
    model: str | None = option(None, "A saved model to start from. Its own splits then replace the folds.")
    labels: tuple[str, ...] = option((), "Your names for the model's classes, in order, if its own do not match.")
    methods: tuple[str, ...] = option(
        ("trader", "regularized", "auto"), "Methods to set beside 'original'.", choices=METHODS
    )
    folds: int = option(5, "Folds over all rows. 1 uses the splits of repair.", at_least=1, at_most=100)
    seeds: int = option(1, "How many times to repeat all folds, each time with a new shuffling.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemoConfig(MethodOptions, TeacherOptions, WorkOptions):
    workdir: str = option("runs/demo", "The folder for the results.")
