"""The one form that the events of every kind of profile are read into."""

from collections.abc import Mapping
from typing import NamedTuple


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


def tagged_event(
    process: str, line: str, name: str, span: tuple[float, float], tags: Mapping[str, object]
) -> Event:
    """Make an event from its start and length in seconds, and the tags that XLA gave it."""
    # A TPU's event has no tag for its instruction, and may be named by its whole text.
    instruction = str(tags.get("hlo_op", name)).partition(" = ")[0].removeprefix("%")
    module = str(tags["hlo_module"]) if "hlo_module" in tags else None
    return Event(process, line, name, *span, instruction, module, str(tags.get("device_ordinal")))
