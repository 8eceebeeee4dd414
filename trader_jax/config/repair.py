"""Settings for diagnosing and repairing."""

import dataclasses
import math

from trader_jax.config.base import Options, option, seed_option
from trader_jax.config.check import ENGLISH_TEACHER, encoder_option
from trader_jax.config.training import TrainingOptions
from trader_jax.errors import UserError

LINEAR_TEACHER = "linear"
GOALS = ("accuracy", "macro_f1", "min_recall")
METHODS = "trader_jax.repairs.methods:METHODS"


def parse_theta(theta: float | str) -> tuple[str, float]:
    """Reads the threshold on a dimension's score as `("value", x)`, `("mean", 0)` or `("top", share)`."""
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
class DiagnosisOptions(Options):
    """TRADER's search for the faulty dimensions of a model's state."""

    seed: int = seed_option()
    theta: str | None = option(None, "The faulty threshold: a score, 'mean', or a top share. By default '10%'.")
    aggregation: str = option("steps", "Take absolute values at each step, or of the sum.", choices=("steps", "sum"))
    ridge: float = option(0.0, "The machines' ridge, in units of the states' mean variance.", at_least=0)
    resamples: int = option(20, "Resamples of the texts, to measure the diagnosis's stability.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.theta is not None:
            parse_theta(self.theta)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegulationOptions(Options):
    """The search of `trader` and of its controls."""

    epsilon: float | None = option(None, "The deviation of the input noise. By default it is searched.", at_least=0)
    candidates: int = option(10, "Pairs of theta and epsilon to try.", at_least=1)
    regulation_steps: int | None = option(
        None, "Steps of regulation. By default an epoch, from 500 to 1,000.", at_least=1
    )
    search_steps: int = option(1500, "The most steps of retraining for a candidate; the winner gets all.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoOptions(Options):
    """What `auto` aims for."""

    optimize: str = option("accuracy", "What to raise. min_recall is the worst class's recall.", choices=GOALS)
    remedies: tuple[str, ...] = option(
        (),
        "Causes whose remedies auto applies even if validation rows show no gain. 'none' seeks no cause.",
        choices="trader_jax.repairs.remedy_trials:REMEDY_CHOICES",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodOptions(Options):
    """All settings of the repair methods."""

    diagnosis: DiagnosisOptions = dataclasses.field(default_factory=DiagnosisOptions)
    training: TrainingOptions = dataclasses.field(default_factory=TrainingOptions)
    regulation: RegulationOptions = dataclasses.field(default_factory=RegulationOptions)
    auto: AutoOptions = dataclasses.field(default_factory=AutoOptions)

    def with_seed_offset(self, offset: int) -> "MethodOptions":
        """The same settings, with `offset` added to the seed."""
        seed = (self.training.seed + offset) % 2**31
        diagnosis = dataclasses.replace(self.diagnosis, seed=seed)
        training = dataclasses.replace(self.training, seed=seed)
        return dataclasses.replace(self, diagnosis=diagnosis, training=training)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeacherOptions(Options):
    """Knowledge from outside the labelled rows, for `auto`."""

    seed: int = seed_option()
    teacher: str | None = option(
        None, f"An encoder to fine-tune and learn from, such as {ENGLISH_TEACHER}. 'linear' downloads nothing at all."
    )
    encoder: str | None = encoder_option()
    teacher_epochs: float | None = option(
        None, "Epochs of fine-tuning it. By default 3, or fewer on much data.", above=0
    )
    unlabelled_data: str | None = option(None, "More texts of the same kind, for the teacher to label.")
