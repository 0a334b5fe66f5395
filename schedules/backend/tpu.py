"""What XLA's TPU compiler does to a partitioned module before it schedules it."""

from hlosim.hlo.ir import Module
from hlosim.schedules.backend import plain
from hlosim.schedules.flags import FlagValue
from hlosim.schedules.target import Target


def tuned_flags(preset: str | None) -> dict[str, FlagValue]:
    """Return the flags that a tuned job sets on this chip."""
    return {}


def prepare(module: Module, target: Target) -> None:
    plain.prepare(module, target)
