"""The one form that the events of every kind of profile are read into."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_FIRST_ARRAY = re.compile(r" = \(*(\w+\[[\d,]*\])")


class Event(NamedTuple):
    """A span of time on one line of a profile."""

    process: str
    """The name of the device or the host, such as `/device:GPU:0`, and its number in the file."""
    line: str
    """The name of the stream or the thread."""
    name: str
    start_seconds: float
    seconds: float
    instruction: str
    module: str | None
    device: str
    """Which device ran it, where several share a process, as on a CPU."""
    program: str = ""
    """What tells compiled programs of one name apart, if the profile says."""
    run: str = ""
    """Which execution of its program it belongs to, if the profile says."""
    shape: str = ""
    """The first array of its instruction's result, such as `f32[8,128]`, if the profile says."""

    @property
    def end_seconds(self) -> float:
        return self.start_seconds + self.seconds


def tagged_event(
    process: str, line: str, name: str, span: tuple[float, float], tags: Mapping[str, object]
) -> Event:
    """Make an event from its start and length in seconds, and the tags that XLA gave it."""
    # A TPU's event has no tag for its instruction, and may be named by its whole text.
    instruction = str(tags.get("hlo_op", name)).partition(" = ")[0].removeprefix("%")
    module = str(tags["hlo_module"]) if "hlo_module" in tags else None
    device = str(tags.get("device_ordinal"))
    program, run = str(tags.get("program_id", "")), str(tags.get("run_id", ""))
    array = _FIRST_ARRAY.search(str(tags.get("long_name", name)))
    shape = array[1] if array else ""
    return Event(process, line, name, *span, instruction, module, device, program, run, shape)
