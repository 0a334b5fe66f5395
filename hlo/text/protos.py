"""Decodes the parts that hlosim needs of XLA's protos and of the profiler's `xplane.pb`.

The field numbers are those of `xla/service/hlo.proto` and `tsl/profiler/protobuf/xplane.proto` in
OpenXLA.
"""

from functools import cache
from typing import Any

from hlosim.hlo.support.errors import ParseError

# The fields that hlosim reads, as (number, type). A type in brackets is a repeated field.
_MESSAGES = {
    "HloProto": {"module": (1, "bytes")},
    "Module": {"name": (1, "string"), "computations": (3, "[Computation]")},
    "Unprinted": {
        "spmd_output_sharding": (12, "bytes"),
        "spmd_parameters_shardings": (14, "[bytes]"),
        "device_assignment": (15, "bytes"),
    },
    "Computation": {"instructions": (2, "[Instruction]")},
    "Instruction": {"opcode": (2, "string")},
    "Space": {"planes": (1, "[Plane]")},
    "Plane": {
        "name": (2, "string"),
        "lines": (3, "[Line]"),
        "event_metadata": (4, "[EventEntry]"),
        "stat_metadata": (5, "[StatEntry]"),
        "stats": (6, "[Stat]"),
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
        "data": (6, "bytes"),
        "reference": (7, "uint64"),
    },
    "EventEntry": {"key": (1, "int64"), "value": (2, "EventMetadata")},
    "EventMetadata": {"name": (2, "string"), "stats": (5, "[Stat]")},
    "StatEntry": {"key": (1, "int64"), "value": (2, "StatMetadata")},
    "StatMetadata": {"name": (2, "string")},
}


def decode_xplane(data: bytes, source: str) -> Any:
    return _decode("Space", data, source, "the profiler's xplane.pb")


def bare_module(data: bytes, source: str) -> bytes:
    """Take the `HloModuleProto` out of an `HloProto`."""
    return bytes(_decode("HloProto", data, source, "an HLO proto").module)


def name_of(module: bytes, source: str) -> str:
    return str(_decode("Module", module, source, "an HLO proto").name)


def unprinted_fields(module: bytes, source: str) -> bytes:
    """Give the fields of an `HloModuleProto` that its text lacks. Appending them restores them."""
    fields = _decode("Unprinted", module, source, "an HLO proto")
    fields.DiscardUnknownFields()
    return bytes(fields.SerializeToString())


def opcodes_of(module: bytes, source: str) -> list[str]:
    """List the opcode of each instruction of an `HloModuleProto`, and refuse one that has none."""
    computations = _decode("Module", module, source, "an HLO proto").computations
    if found := [str(each.opcode) for one in computations for each in one.instructions]:
        return found
    raise _damaged(source, "an HLO proto")


def _decode(message: str, data: bytes, source: str, expected: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _classes()[message].FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise _damaged(source, expected) from None


def _damaged(source: str, expected: str) -> ParseError:
    return ParseError(f"{source} is damaged or cut off, or is not {expected}. Copy it again.")


@cache
def _classes() -> dict[str, Any]:
    """Build the message classes from `_MESSAGES`, so that no generated code is needed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="hlosim.proto")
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
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in _MESSAGES
    }
