"""The findings of `demo`."""

import dataclasses

from trader_jax.api.audit import Audit
from trader_jax.api.repair import Repaired
from trader_jax.serial import FLAT


@dataclasses.dataclass(frozen=True)
class Demo:
    """A repair, and an audit of its model."""

    repair: Repaired = dataclasses.field(metadata=FLAT)
    audit: Audit
