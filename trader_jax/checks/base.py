# TEMP: the whole file.
from trader_jax.checks.findings import Cause, LabelDoubts  # noqa: F401
from trader_jax.checks.registry import CheckInputs as Evidence  # noqa: F401
from trader_jax.checks.registry import SentenceEncoder  # noqa: F401
from trader_jax.checks.rows import ScoredRows as Scored  # noqa: F401
from trader_jax.checks.rows import one_hot as marks  # noqa: F401
