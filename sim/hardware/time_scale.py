"""Applies the factor by which one timed step showed a software stack to be slower or faster."""

from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import BytesPerSecond, FlopsPerSecond, Hertz, Latency
from hlosim.sim.hardware.schema import Hardware, Section

SectionType = TypeVar("SectionType", bound=Section)

_POWERS = ((Latency, 1), (BytesPerSecond, -1), (FlopsPerSecond, -1), (Hertz, -1))
"""Each kind of figure, with the power of time in its unit."""


def at_time_scale(hardware: Hardware, assumptions: list[str]) -> Hardware:
    """Return hardware on which every kernel and transfer takes `time_scale` times as long."""
    if not (scale := hardware.calibration.time_scale):
        return hardware
    assumptions.append(
        Assumption(
            "timed step",
            f"Kernels and transfers take {scale:g} times their usual time, as a timed step did.",
            "The range is for a job with the same software and kind of model as that step.",
            override="calibration.time_scale",
        )
    )
    return _scaled(hardware, scale)


def _scaled(section: SectionType, scale: float) -> SectionType:
    changes: dict[str, Any] = {}
    for name, value in section:
        if isinstance(value, Section):
            changes[name] = _scaled(value, scale)
        elif value and (power := _powers(type(section))[name]):
            changes[name] = value * scale**power
    return section.model_copy(update=changes)


@cache
def _powers(kind: type[Section]) -> dict[str, int]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: _power(hints[name]) for name in kind.model_fields}


def _power(hint: Any) -> int:
    """Find a unit in a type, which may be optional or have limits of its own."""
    for unit, power in _POWERS:
        if hint is get_args(unit)[1]:
            return power
    return next(filter(None, map(_power, get_args(hint))), 0)
