"""Reads the profiler's own binary file, `xplane.pb`, which holds both events and modules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hlosim.hlo.support.errors import ParseError
from hlosim.hlo.support.units import seconds_text
from hlosim.hlo.support.words import counted
from hlosim.hlo.text.other_formats import HOW_TO_DUMP
from hlosim.hlo.text.protos import bare_module, decode_xplane

MODULE_LINE = "XLA Modules"
_MOST_OTHERS_NAMED = 3


class XplaneEvent(NamedTuple):
    """An event as the file has it."""

    process: str
    line: str
    name: str
    span: tuple[float, float]
    """Its start and its length, in seconds."""
    tags: dict[str, object]


def xplane_records(space: Any, line_prefix: str = "") -> Iterator[XplaneEvent]:
    """Yield the events of every device and host, from the lines whose names start so."""
    for number, plane in enumerate(space.planes):
        # Times count from the first line's start: a float cannot hold nanoseconds since 1970.
        origin_ns = min((line.timestamp_ns for line in plane.lines), default=0)
        words = _words(plane)
        names = {entry.key: str(entry.value.name) for entry in plane.event_metadata}
        shared = {entry.key: _tags(entry.value.stats, words) for entry in plane.event_metadata}
        process = f"{plane.name} {number}"
        for line in plane.lines:
            line_name, start_ps = str(line.name), (line.timestamp_ns - origin_ns) * 1000
            for event in line.events if line_name.startswith(line_prefix) else ():
                span = ((start_ps + event.offset_ps) * 1e-12, event.duration_ps * 1e-12)
                tags = shared.get(event.metadata_id, {}) | _tags(event.stats, words)
                yield XplaneEvent(process, line_name, names.get(event.metadata_id, ""), span, tags)


def main_module(data: bytes, source: str) -> tuple[bytes, list[str]]:
    """Return the `HloModuleProto` that ran the longest, and notes that explain the choice."""
    space = decode_xplane(data, source)
    if not (protos := _hlo_protos(space)):
        raise ParseError(
            f"{source} is a profile that holds no module. Give the module's own dump as the "
            f"source, and this file as --profile. {HOW_TO_DUMP}"
        )
    seconds = _seconds_by_program(space)
    chosen, *others = sorted(protos, key=lambda name: (-seconds[name], -len(protos[name]), name))
    if seconds[chosen]:
        share = seconds[chosen] / sum(seconds.values())
        reason = f"which ran the longest ({share:.0%} of the time of all modules)"
    else:
        reason = "which is the largest (the profile times none)"
    notes = [f"Chose `{chosen}`, {reason} of {counted(len(protos), 'module')} in {source}."]
    if timed := [name for name in others[:_MOST_OTHERS_NAMED] if seconds[name]]:
        listed = ", ".join(f"`{name}` ({seconds_text(seconds[name])})" for name in timed)
        notes[0] += f" Next come {listed}. To choose another, trace it alone or give its dump."
    longest = max(seconds, key=lambda name: seconds[name], default=chosen)
    if seconds[longest] > seconds[chosen]:
        notes.append(f"WARNING: `{longest}` ran longer, but the profile does not hold its module.")
    notes.append(
        f"The source is a profile{_chip_text(space)}, and gives only the module. Its times count "
        "where it is also given as --profile, or as the PROFILE of `hlosim validate`."
    )
    return bare_module(protos[chosen], source), notes


def _hlo_protos(space: Any) -> dict[str, bytes]:
    """Return each `HloProto` by the name of its program, such as `jit_step(12)`."""
    protos = {}
    for plane in (each for each in space.planes if each.name == "/host:metadata"):
        words = _words(plane)
        for entry in plane.event_metadata:
            for stat in entry.value.stats:
                if words.get(stat.metadata_id) == "Hlo Proto" and stat.data:
                    protos[str(entry.value.name)] = stat.data
    return protos


def _seconds_by_program(space: Any) -> dict[str, float]:
    """Sum each program's executions where a line lists them, as on a TPU, or else its kernels."""
    seconds: dict[str, float] = defaultdict(float)
    for event in xplane_records(space, MODULE_LINE):
        seconds[event.name] += event.span[1]
    for each in () if seconds else xplane_records(space):
        if "hlo_module" in each.tags:
            seconds[f"{each.tags['hlo_module']}({each.tags.get('program_id')})"] += each.span[1]
    return seconds


def device_stats(space: Any) -> Iterator[dict[str, object]]:
    """Yield what the profile says of each device and host as a whole."""
    return (_tags(plane.stats, _words(plane)) for plane in space.planes)


def _chip_text(space: Any) -> str:
    chips = (stats.get("device_type_string") for stats in device_stats(space))
    chip = next(filter(None, chips), None)
    return f" of a {chip}" if chip else ""


def _words(plane: Any) -> dict[int, str]:
    return {entry.key: str(entry.value.name) for entry in plane.stat_metadata}


def _tags(stats: Iterable[Any], words: dict[int, str]) -> dict[str, object]:
    """Return stats by name. A text that repeats is stored once, as the name of another stat."""
    return {
        words.get(each.metadata_id, ""): (
            words.get(each.reference, "")
            if each.HasField("reference")
            else each.text or each.signed or each.unsigned
        )
        for each in stats
    }
