"""Picks a module's own kernels out of a profile, and refuses a profile of another module."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.marks import wrapped_name
from hlosim.hlo.ops.async_forms import is_start, stem_of, wrapped_instructions
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.support.errors import SettingError, first_few
from hlosim.sim.profiles.events import Event
from hlosim.sim.profiles.traced_steps import places_in
from hlosim.sim.profiles.traces import HOW_TO_TRACE, OPS_LINE, kernel_events

_MOST_UNMATCHED_TIME = 0.1
_MOST_UNMATCHED_NAMES = 1 / 3
"""The shares of a program's time and names that may be unknown, as a runtime's own kernels are."""


@dataclass(frozen=True)
class _TracedProgram:
    """The kernels of one compiled program, split by whether the module has their instruction."""

    known: list[Event]
    unmatched: list[Event]

    @property
    def is_the_module(self) -> bool:
        every = self.known + self.unmatched
        return (
            bool(self.known)
            and not any(event.shape for event in self.unmatched)  # only instructions have shapes
            and _seconds(self.unmatched) <= _MOST_UNMATCHED_TIME * _seconds(every)
            and len(_names(self.unmatched)) <= _MOST_UNMATCHED_NAMES * len(_names(every))
        )


def require_finished(module: Module) -> None:
    if not module.is_scheduled:
        raise SettingError(
            f"a profile times a finished module, and this one is not. {HOW_TO_TRACE}"
        )


def scheduled_instructions(module: Module) -> dict[str, Instruction]:
    """Return the instructions of the schedule by name, and none from inside a fusion."""
    return {each.name: each for c in sequenced_computations(module) for each in c.instructions}


def traced_names(module: Module) -> dict[str, str]:
    """Map each name that a profile may use to the instruction of the schedule that it means.

    A GPU's profile names a start, or a fusion around a library call, by the instruction inside.
    """
    scheduled = scheduled_instructions(module).values()
    inner = {part.name: each.name for each in scheduled for part in wrapped_instructions(each)}
    inner |= {name: start.name for start in scheduled if (name := wrapped_name(start))}
    return inner | {instruction.name: instruction.name for instruction in scheduled}


def with_start_names(events: list[Event], module: Module) -> list[Event]:
    """Rename the kernels of starts whose wrapped instruction the module's text does not name.

    XLA prints `reduce-scatter-start` for a start around `reduce-scatter.7`, and traces only the
    second name. Where there are as many such names as starts, they pair up in order.
    """
    scheduled, places = scheduled_instructions(module), places_in(module)
    known = traced_names(module)
    own = [event.instruction for event in events if event.module in (None, module.name)]
    timed = {known[name] for name in own if name in known}
    first = min(timed & places.keys(), key=lambda name: places[name].rank, default="")
    opening = own.index(first) if first in own else 0  # the profile may begin within a step
    unknown = [name for name in dict.fromkeys(own[opening:] + own[:opening]) if name not in known]
    starts: dict[str, list[str]] = defaultdict(list)
    for name in places:
        if is_start(scheduled[name]) and name not in timed:
            starts[stem_of(scheduled[name])].append(name)
    renamed = {inner: start.name for start in scheduled.values() if (inner := wrapped_name(start))}
    for stem, names in starts.items():
        traced = [name for name in unknown if _opcode_in(name) == stem]
        if len(traced) == len(names):
            renamed.update(zip(traced, names, strict=True))
    return [
        e._replace(instruction=renamed[e.instruction]) if e.instruction in renamed else e
        for e in events
    ]


def _opcode_in(name: str) -> str:
    """Return the opcode that XLA named an instruction after, as in `loop_slice_fusion.2`."""
    stem = name.partition(".")[0].replace("_", "-")
    return "fusion" if stem.endswith("-slice-fusion") else stem


def own_kernels(path: Path, module: Module, notes: list[str]) -> list[Event]:
    """Return the module's kernels on all devices, and note what else the profile held."""
    require_finished(module)
    instructions = {instruction.name: instruction for instruction in module.instructions()}
    instructions |= scheduled_instructions(module)
    programs: dict[str, _TracedProgram] = defaultdict(lambda: _TracedProgram([], []))
    others: set[str] = set()
    for event in with_start_names(list(kernel_events(path)), module):
        if event.module and event.module != module.name:
            others.add(event.module)
        elif (named := instructions.get(event.instruction)) and _has_shape(named, event.shape):
            programs[event.program].known.append(event)
        elif _names_an_instruction(event):
            programs[event.program].unmatched.append(event)
    if not (fitting := [program for program in programs.values() if program.is_the_module]):
        raise SettingError(_refusal(path, module, list(programs.values()), others))
    chosen = max(fitting, key=lambda program: (len(_names(program.known)), _seconds(program.known)))
    if others:
        notes.append(f"Other modules in the profile are left out: {some_names(sorted(others))}.")
    if len(fitting) > 1:
        notes.append(
            f"WARNING: {len(fitting)} programs in the profile could be `{module.name}`. The one "
            "that ran the most of its instructions, and then the longest, is taken."
        )
    if chosen.unmatched:
        notes.append(
            "WARNING: these kernels are not in the module, and count as idle time: "
            f"{some_names(_names(chosen.unmatched))}."
        )
    if not any(each.module for each in chosen.known):
        notes.append("The profile names no module, so it is matched by instruction names alone.")
    return chosen.known


def some_names(names: list[str], most: int = 3) -> str:
    """Write the first few names for a sentence."""
    return first_few([f"`{name[:60]}`" for name in names], most)


def _has_shape(instruction: Instruction, shape: str) -> bool:
    return not shape or str(instruction.shape).lstrip("(").startswith(shape)


def _names_an_instruction(event: Event) -> bool:
    """Tell a program's kernel from the runtime's own events, such as a copy of its input."""
    is_tagged = bool(event.module) or event.instruction != event.name
    return is_tagged or event.line.startswith(OPS_LINE)


def _refusal(path: Path, module: Module, programs: list[_TracedProgram], others: set[str]) -> str:
    unmatched = _names(event for program in programs for event in program.unmatched)
    if any(name.startswith("command_buffer") for name in unmatched):
        return (
            f"in {path}, command buffers hide which instruction launched each kernel. Dump and "
            "trace again with XLA_FLAGS=--xla_gpu_enable_command_buffer=''."
        )
    if unmatched:
        return (
            f"{path} is a profile of another module: it times {some_names(unmatched)}, which "
            f"`{module.name}` lacks or has in another shape. {HOW_TO_TRACE}"
        )
    if others:
        return (
            f"{path} is a profile of another module: it times {some_names(sorted(others))}, and "
            f"not `{module.name}`. {HOW_TO_TRACE}"
        )
    return (
        f"{path} times no instruction of `{module.name}`, so it is empty or a profile of another "
        f"module. {HOW_TO_TRACE}"
    )


def _seconds(events: Iterable[Event]) -> float:
    return sum(event.seconds for event in events)


def _names(events: Iterable[Event]) -> list[str]:
    return [name for name, _ in Counter(event.instruction for event in events).most_common()]
