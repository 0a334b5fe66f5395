"""Reads the events of the profiler's own binary file, `xplane.pb`.

The field numbers are those of `tsl/profiler/protobuf/xplane.proto` in OpenXLA.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.sim.costs.events import Event, tagged_event

# The fields that hlosim reads, as (number, type). A type in brackets is a repeated field.
_MESSAGES = {
    "Space": {"planes": (1, "[Plane]")},
    "Plane": {
        "name": (2, "string"),
        "lines": (3, "[Line]"),
        "event_metadata": (4, "[EventEntry]"),
        "stat_metadata": (5, "[StatEntry]"),
    },
    "Line": {"name": (2, "string"), "timestamp_ns": (3, "int64"), "events": (4, "[Event]")},
    "Event": {
        "metadata_id": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, "[Stat]"),
    },
    "Stat": {
        "metadata_id": (1, "int64"),
        "unsigned": (3, "uint64"),
        "signed": (4, "int64"),
        "text": (5, "string"),
        "reference": (7, "uint64"),
    },
    "EventEntry": {"key": (1, "int64"), "value": (2, "EventMetadata")},
    "EventMetadata": {"name": (2, "string"), "stats": (5, "[Stat]")},
    "StatEntry": {"key": (1, "int64"), "value": (2, "StatMetadata")},
    "StatMetadata": {"name": (2, "string")},
}


def xplane_events(data: bytes, path: Path) -> Iterator[Event]:
    """Yield the events of every line of every device and host in the file."""
    for number, plane in enumerate(_parsed(data, path).planes):
        # Times count from the first line's start: a float cannot hold nanoseconds since 1970.
        origin_ns = min((line.timestamp_ns for line in plane.lines), default=0)
        words = {entry.key: str(entry.value.name) for entry in plane.stat_metadata}
        names = {entry.key: str(entry.value.name) for entry in plane.event_metadata}
        shared = {entry.key: _tags(entry.value.stats, words) for entry in plane.event_metadata}
        process = f"{plane.name} {number}"
        for line in plane.lines:
            line_name, start_ps = str(line.name), (line.timestamp_ns - origin_ns) * 1000
            for each in line.events:
                span = ((start_ps + each.offset_ps) * 1e-12, each.duration_ps * 1e-12)
                tags = shared.get(each.metadata_id, {}) | _tags(each.stats, words)
                yield tagged_event(process, line_name, names.get(each.metadata_id, ""), span, tags)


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


def _parsed(data: bytes, path: Path) -> Any:
    try:
        from google.protobuf.message import DecodeError
    except ImportError:
        raise SettingError(f"reading {path} needs protobuf. Run `pip install protobuf`.") from None
    try:
        return _space_class().FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise SettingError(
            f"{path} is damaged or cut off, or is not the profiler's xplane.pb. Copy it again."
        ) from None


@cache
def _space_class() -> Any:
    """Build the message class from `_MESSAGES`, so that no generated code is needed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="xplane.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, written) in fields.items():
            field, kind = message.field.add(name=field_name, number=number), written.strip("[]")
            field.label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Space"))
