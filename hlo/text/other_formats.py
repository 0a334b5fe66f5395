"""Recognises what people bring in place of HLO text, to read it or say what to dump instead."""

import codecs
import re

HOW_TO_DUMP = (
    "Dump one with XLA_FLAGS='--xla_dump_to=DIR' and JAX_ENABLE_COMPILATION_CACHE=false (a cached "
    "program is not dumped, and MaxText caches) and give hlosim that directory, or save "
    "jax.jit(f).lower(*args).compile().as_text()."
)

_AS_TEXT = (
    "which hlosim does not read. Use the after_optimizations.txt file of the same program, which "
    f"XLA writes with --xla_dump_hlo_as_text. {HOW_TO_DUMP}"
)
IS_ARCHIVE = "is an archive. Unpack it, and give hlosim the directory or the module's own file."
IS_BINARY = f"is not UTF-8 text. Save the module as UTF-8. {HOW_TO_DUMP}"

# Field tags and lengths make these at the very start of a proto. Text has none of them.
_CONTROL_BYTE = re.compile(rb"[\x00-\x06\x10-\x19]")
_ARCHIVE_START = re.compile(rb"PK\x03\x04|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar", re.S)
# All three protos start with field 1 and its length. What that holds tells them apart: a plane's id
# or name, a module whose own field 1 follows, or the letters of a module's name.
_FIRST_FIELD = rb"\n[\x80-\xff]{0,4}[\x00-\x7f]"
_XPLANE_START = re.compile(_FIRST_FIELD + rb"[\x08\x12]")
_WRAPPED_MODULE_START = re.compile(_FIRST_FIELD + rb"\n")
_TEXT_FORMATS = {
    r"func\.func": "is StableHLO with other text on its lines. Save it in a file of its own.",
    r"^IR \{": (
        "is PyTorch/XLA's own IR, and hlosim reads HLO. Save it with XLA_SAVE_TENSORS_FMT=hlo "
        "(to the name in XLA_SAVE_TENSORS_FILE plus `.0`; delete that first, since runs append), "
        "or dump the compiled module with XLA_FLAGS='--xla_dump_to=DIR'."
    ),
    r"^(?:hlo_module \{|entry_computation_name: )": f"is a text proto, {_AS_TEXT}",
    r"^digraph |(?i:<!DOCTYPE html)": f"is a graph or a web page, {_AS_TEXT}",
    r"^(?:BufferAssignment|allocation \d+: size|Total bytes used)": (
        f"is a report on a module's memory, {_AS_TEXT}"
    ),
}


def is_stablehlo_bytecode(data: bytes, name: str) -> bool:
    return data.startswith(b"ML\xefR")


def is_archive(data: bytes, name: str) -> bool:
    return bool(_ARCHIVE_START.match(data))


def is_binary(data: bytes, name: str) -> bool:
    is_wide_text = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not is_wide_text and bool(_CONTROL_BYTE.search(data, 0, 512))


def is_binary_proto(data: bytes, name: str) -> bool:
    is_named_so = name.endswith((".pb", ".pb.gz", ".pb.xz"))
    return is_named_so or (data.startswith(b"\n") and is_binary(data, name))


def is_xplane(data: bytes, name: str) -> bool:
    return is_binary_proto(data, name) and bool(_XPLANE_START.match(data))


def is_wrapped_module(data: bytes) -> bool:
    """Tell an `HloProto` from a bare `HloModuleProto`."""
    return bool(_WRAPPED_MODULE_START.match(data))


def text_complaint(text: str) -> str | None:
    """Say what a text that did not parse as HLO is, in words that follow the file's name."""
    if not text.strip():
        return f"is empty. {HOW_TO_DUMP}"
    if re.search(r"^\s*HloModule\b", text, re.MULTILINE):
        return None
    matching = (each for key, each in _TEXT_FORMATS.items() if re.search(key, text, re.MULTILINE))
    return next(matching, None)
