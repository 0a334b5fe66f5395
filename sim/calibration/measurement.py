"""Measures a module's typical step, and each instruction's time in it, from a profile."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hlosim.hlo.ir import Module
from hlosim.hlo.ops.async_forms import follows_start, start_of
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.units import seconds_text
from hlosim.hlo.support.words import counted
from hlosim.sim.analysis.kinds import kind_of
from hlosim.sim.profiles.events import Event
from hlosim.sim.profiles.traced_programs import own_kernels, scheduled_instructions, traced_names
from hlosim.sim.profiles.traced_steps import TracedStep, places_in, whole_steps

_WARM_UP_FACTOR = 1.1
_UNSTEADY_FACTOR = 1.25
_NEARLY_AS_LONG = 0.95


@dataclass(frozen=True)
class Measurement:
    """What a profile says of one step. Each figure is a median over the steps that count."""

    steps_seconds: list[float]
    """The span of each step that counts, on the device where it was longest."""
    devices: int
    idle_seconds: float
    seconds: dict[str, float]
    """The time of all of an instruction's runs. That of a done belongs to its start."""
    launches: dict[str, int]
    waits: frozenset[str]
    """The starts whose dones were timed, so that their time is a wait and not a transfer."""
    notes: list[str]

    @property
    def step_seconds(self) -> float:
        return statistics.median(self.steps_seconds)


def measure(path: Path, module: Module) -> Measurement:
    """Measure a step of `module`, and refuse a profile of another module or of no whole step."""
    notes: list[str] = []
    steps = _steady_steps(_steps_by_device(path, module, notes), notes)
    instructions = scheduled_instructions(module)
    timed = {event.instruction for step in steps for device in step for event in device}
    starts = {
        name: start.name
        for name in timed
        if follows_start(instructions[name]) and (start := start_of(instructions[name]))
    }
    owners = {name: starts.get(name, name) for name in sorted(timed)}
    kernels = {n for n, owner in owners.items() if kind_of(instructions[owner]) != "collective"}
    # The device with the most to compute is the one that the others wait for.
    busiest = [
        max(step, key=lambda device: sum(e.seconds for e in device if e.instruction in kernels))
        for step in steps
    ]
    waits = frozenset(starts.values())
    totals: dict[str, list[float]] = {owner: [] for owner in owners.values()}
    for step, device in zip(steps, busiest, strict=True):
        own, every = _sums(device, owners), [_sums(event, owners) for event in step]
        for name, times in totals.items():
            # A collective's kernel is shortest on the device that came last and waited for none.
            among = [own] if name in kernels or name in waits else every
            times.append(min((each[name] for each in among if name in each), default=0))
    counts = [Counter(event.instruction for event in device) for device in busiest]
    return Measurement(
        steps_seconds=list(map(_longest_span, steps)),
        devices=len(steps[0]),
        idle_seconds=statistics.median(map(_idle, steps)),
        seconds={name: statistics.median(each) for name, each in totals.items()},
        launches={name: statistics.median_high(each[name] for each in counts) for name in timed},
        waits=waits,
        notes=notes,
    )


def _steps_by_device(path: Path, module: Module, notes: list[str]) -> list[list[TracedStep]]:
    events = own_kernels(path, module, notes)
    names, places = traced_names(module), places_in(module)
    devices: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for event in events:
        if (name := names.get(event.instruction, "")) in places:
            devices[event.process, event.device].append(event._replace(instruction=name))
    found = [whole_steps(kernels, places) for kernels in devices.values()]
    if not (whole := [steps for steps, _ in found if steps and any(map(_span, steps))]):
        raise SettingError(f"{path} holds no whole step of `{module.name}`. Trace three or more.")
    if cut_off := max(count for _, count in found):
        notes.append(f"Left out: {counted(cut_off, 'step')} that the profile cuts off.")
    return whole


def _steady_steps(
    devices: list[list[TracedStep]], notes: list[str]
) -> list[tuple[TracedStep, ...]]:
    """Return each step after the warm-up, as all the devices ran it."""
    shared = min(map(len, devices))
    steps = list(zip(*(device[-shared:] for device in devices), strict=True))
    spans, first = list(map(_longest_span, steps)), 0
    while spans[first + 1 :] and spans[first] > _WARM_UP_FACTOR * statistics.median(
        spans[first + 1 :]
    ):
        first += 1
    if first:
        notes.append(
            f"Left out as warm-up: the first {counted(first, 'step')}, of up to "
            f"{seconds_text(max(spans[:first]))}."
        )
    if len(spans) - first == 1:
        notes.append("WARNING: only one step counts, and it may be warm-up. Trace three or more.")
    elif max(spans[first:]) > _UNSTEADY_FACTOR * min(spans[first:]):
        notes.append(f"WARNING: the measured steps differ by over {_UNSTEADY_FACTOR - 1:.0%}.")
    return steps[first:]


def _sums(step: TracedStep, owners: dict[str, str]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for event in step:
        seconds[owners[event.instruction]] += event.seconds
    return seconds


def _longest_span(devices: Iterable[TracedStep]) -> float:
    return max(map(_span, devices))


def _idle(devices: tuple[TracedStep, ...]) -> float:
    """Return the longest that a device ran nothing, of those that take about the whole step."""
    least = _NEARLY_AS_LONG * _longest_span(devices)
    return max(max(_span(step) - _busy(step), 0) for step in devices if _span(step) >= least)


def _span(step: TracedStep) -> float:
    return max(event.end_seconds for event in step) - step[0].start_seconds


def _busy(step: TracedStep) -> float:
    """Return the time in which at least one kernel ran, on any stream."""
    total, reached = 0.0, -math.inf
    for event in step:
        total += max(event.end_seconds - max(event.start_seconds, reached), 0)
        reached = max(reached, event.end_seconds)
    return total
