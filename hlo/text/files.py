"""Finds and reads a module in any format: a file, packed or not, a directory, or `-`.

What only a binary format needs is imported when one is met, so that text loads quickly.
"""

import heapq
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import ParseError, SettingError, located
from hlosim.hlo.support.reading import as_path, decode_text, read_bytes, read_stream, unzipped
from hlosim.hlo.support.words import counted
from hlosim.hlo.text import directories
from hlosim.hlo.text import other_formats as other
from hlosim.hlo.text.choosing import importance, importance_of_opcodes
from hlosim.hlo.text.other_formats import HOW_TO_DUMP, text_complaint
from hlosim.hlo.text.parser import parse_module
from hlosim.hlo.text.surroundings import module_texts, stablehlo_in

_FILES_COMPARED = 32


def load_module(source: str | os.PathLike[str]) -> Module:
    if str(source) == "-":
        return parse_bytes(read_stream(sys.stdin.buffer, "standard input"), "standard input")
    path = as_path(source)
    if not path.is_dir():
        return parse_bytes(read_bytes(path), str(path))
    chosen, note = _choose_in(path)
    module = load_module(chosen)
    module.notes.append(note)
    return module


def parse_text(text: str, source: str = "") -> Module:
    text = text.removeprefix("\ufeff")
    with located(source):
        found = module_texts(text)
    lines_above, chosen = (
        found[0] if len(found) == 1 else max(found, key=lambda each: importance(each[1]))
    )
    try:
        module = parse_module("\n" * lines_above + chosen, source)
    except ParseError as error:
        if stablehlo := stablehlo_in("\n" * lines_above + chosen):
            return _read_stablehlo_text(stablehlo, source)
        if complaint := text_complaint(chosen):
            raise ParseError(f"{source or 'the text'} {complaint}") from None
        if "parameter(" not in text and "HloModule" not in text:
            raise ParseError(f"{error} Is this an HLO module? {HOW_TO_DUMP}") from None
        raise
    if len(found) > 1:
        module.notes.append(
            f"Chose `{module.name}` on line {lines_above + 1}, which does the most work of "
            f"{len(found)} modules in the text. Save another in a file of its own to choose it."
        )
    return module


@dataclass(frozen=True)
class FileFormat:
    """A form in which a module may come. Both functions take the file's bytes and its name."""

    recognises: Callable[[bytes, str], bool]
    read: Callable[[bytes, str], Module]


def _refusal(complaint: str) -> Callable[[bytes, str], Module]:
    """Make the reader of a format that hlosim knows but cannot read."""

    def refuse(data: bytes, source: str) -> Module:
        raise ParseError(f"{source} {complaint}")

    return refuse


def _read_text(data: bytes, source: str) -> Module:
    return parse_text(decode_text(data, source), source)


def _read_stablehlo(data: bytes, source: str) -> Module:
    from hlosim.hlo.text.translation import translate

    return translate("stablehlo", data, source)


def _read_stablehlo_text(text: str, source: str) -> Module:
    from hlosim.hlo.text.stablehlo_text import restore_constants, translatable

    module = _read_stablehlo(translatable(text).encode(errors="replace"), source)
    restore_constants(module)
    return module


def _read_proto(data: bytes, source: str) -> Module:
    from hlosim.hlo.text.translation import translate

    return translate("proto", _module_proto(data, source or "the input")[0], source)


def _read_xplane(data: bytes, source: str) -> Module:
    from hlosim.hlo.text.xplanes import main_module

    proto, notes = main_module(data, source or "the input")
    module = _read_proto(proto, source)
    module.notes += notes
    return module


def _module_proto(data: bytes, source: str) -> tuple[bytes, list[str]]:
    """Return the bare `HloModuleProto` and its opcodes. A damaged one never reaches jaxlib."""
    from hlosim.hlo.text.protos import bare_module, opcodes_of

    proto = bare_module(data, source) if other.is_wrapped_module(data) else data
    return proto, opcodes_of(proto, source)


FORMATS = {
    "StableHLO bytecode": FileFormat(other.is_stablehlo_bytecode, _read_stablehlo),
    "archive": FileFormat(other.is_archive, _refusal(other.IS_ARCHIVE)),
    "xplane": FileFormat(other.is_xplane, _read_xplane),
    "HLO proto": FileFormat(other.is_binary_proto, _read_proto),
    "other binary": FileFormat(other.is_binary, _refusal(other.IS_BINARY)),
    "HLO or StableHLO text": FileFormat(lambda data, source: True, _read_text),
}
"""The formats of a module's file. The first that recognises a file reads it."""


def parse_bytes(data: bytes, source: str) -> Module:
    data = unzipped(data, source)
    form = next(each for each in FORMATS.values() if each.recognises(data, source))
    return form.read(data, source)


def _choose_in(directory: Path) -> tuple[Path, str]:
    """Return the file of the program that matters, and a note that says why."""
    if files := directories.dumped_modules(directory):
        largest = heapq.nlargest(_FILES_COMPARED, files, key=lambda path: path.stat().st_size)
        chosen = max(largest, key=_importance_of) if len(files) > 1 else files[0]
        reason = f"which does the most work of {counted(len(files), 'such module')}"
    elif files := directories.profiles(directory):
        chosen, reason = files[-1], f"the latest of {counted(len(files), 'profile')}"
    else:
        raise SettingError(
            f"{directory} holds no file named like *after_optimizations.txt or *.xplane.pb. Name "
            f"the module's own file. {HOW_TO_DUMP}"
        )
    name = chosen.relative_to(directory)
    return chosen, f"Chose {name}, {reason} in the directory. Name a file to choose another."


def _importance_of(path: Path) -> tuple[int, int, int]:
    data = unzipped(read_bytes(path), str(path))
    if other.is_binary_proto(data, path.name):
        proto, opcodes = _module_proto(data, str(path))
        return importance_of_opcodes(opcodes, 1, len(proto))
    return importance(decode_text(data, str(path)))
