"""Finds and reads a module in any format: a file, packed or not, a directory, or `-`.

What only a binary format needs is imported when one is met, so that text loads quickly.
"""

import codecs
import gzip
import heapq
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hlosim.hlo.errors import ParseError, SettingError, located, suggest
from hlosim.hlo.ir import Module
from hlosim.hlo.text import directories
from hlosim.hlo.text import other_formats as other
from hlosim.hlo.text.choosing import importance, importance_of_opcodes
from hlosim.hlo.text.other_formats import HOW_TO_DUMP, text_complaint
from hlosim.hlo.text.parser import parse_module
from hlosim.hlo.text.surroundings import module_texts, stablehlo_in

MAX_TEXT_BYTES = 1 << 30
MAX_XZ_BYTES = 1 << 28
"""xz packs 7,000 bytes into one and unpacks slowly, so it is stopped sooner."""
_CHUNK_BYTES = 1 << 24
_FILES_COMPARED = 32


def load_module(source: str | os.PathLike[str]) -> Module:
    if str(source) == "-":
        return parse_bytes(_read_all(sys.stdin.buffer, "standard input"), "standard input")
    path = as_path(source)
    if not path.is_dir():
        return parse_bytes(read_bytes(path), str(path))
    chosen, note = _choose_in(path)
    module = load_module(chosen)
    module.notes.append(note)
    return module


def as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise SettingError(f"expected the path of a file, not a {type(given).__name__}.")
    name = os.fsdecode(given)
    if (
        "\n" in name
        or "\0" in name
        or any(len(part.encode(errors="replace")) > 255 for part in Path(name).parts)
    ):
        raise SettingError("expected the path of a file. For HLO text, use hlosim.parse(text).")
    return Path(name)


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


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size, str(path))
            return _read_all(file, str(path))
    except FileNotFoundError:
        raise missing_file(path) from None
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}.") from None


def _read_all(stream: IO[bytes] | gzip.GzipFile, source: str) -> bytes:
    """Read a stream in pieces up to the limit, since a pipe or gzip data hides its size."""
    chunks, size = [], 0
    while chunk := stream.read(_CHUNK_BYTES):
        size += len(chunk)
        _check_size(size, source)
        chunks.append(chunk)
    return b"".join(chunks)


def _check_size(size: int, source: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise ParseError(
            f"{source} is over the limit of {MAX_TEXT_BYTES / 2**30:g} GiB. Give one "
            "module alone, dumped without --xla_dump_large_constants, or a trace of fewer steps."
        )


def missing_file(path: Path) -> SettingError:
    siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = suggest(path.name, siblings)
    return SettingError(
        f"there is no file {path}. {hint if hint.endswith('?') else 'Check the path.'}"
    )


def decode_text(data: bytes, source: str) -> str:
    """Decode UTF-8, or UTF-16 with a byte-order mark as PowerShell writes, with any line ends."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-16" if is_wide else "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ParseError(
            f"{source}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None


def unzipped(data: bytes, source: str) -> bytes:
    """Unpack gzip or xz data, and leave any other as it is."""
    if data.startswith(b"\xfd7zXZ"):
        return _without_xz(data, source)
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return _read_all(gzip.GzipFile(fileobj=io.BytesIO(data)), source)
    except (OSError, EOFError, zlib.error):
        raise ParseError(f"{source}: the gzip data is damaged or cut off. Copy it again.") from None


def _without_xz(data: bytes, source: str) -> bytes:
    try:
        with lzma.LZMAFile(io.BytesIO(data)) as stream:
            unpacked = stream.read(MAX_XZ_BYTES + 1)
    except (EOFError, lzma.LZMAError):
        raise ParseError(f"{source}: the xz data is damaged or cut off. Copy it again.") from None
    if len(unpacked) > MAX_XZ_BYTES:
        raise ParseError(
            f"{source} unpacks to over the limit of {MAX_XZ_BYTES >> 20} MiB for xz. If it is "
            "really that large, unpack it first."
        )
    return unpacked


@dataclass(frozen=True)
class Format:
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
    "StableHLO bytecode": Format(other.is_stablehlo_bytecode, _read_stablehlo),
    "archive": Format(other.is_archive, _refusal(other.IS_ARCHIVE)),
    "xplane": Format(other.is_xplane, _read_xplane),
    "HLO proto": Format(other.is_binary_proto, _read_proto),
    "other binary": Format(other.is_binary, _refusal(other.IS_BINARY)),
    "HLO or StableHLO text": Format(lambda data, source: True, _read_text),
}
"""The formats of a module's file. The first that recognises a file reads it."""


def parse_bytes(data: bytes, source: str) -> Module:
    data = unzipped(data, source)
    form = next(each for each in FORMATS.values() if each.recognises(data, source))
    return form.read(data, source)


def _choose_in(directory: Path) -> tuple[Path, str]:
    """Return the file of the program that matters, and a note that says why."""
    if files := directories.dumped_modules(directory):
        largest = heapq.nlargest(_FILES_COMPARED, files, key=lambda each: each.stat().st_size)
        chosen = max(largest, key=_importance_of) if len(files) > 1 else files[0]
        reason = f"which does the most work of {len(files)} such module(s)"
    elif files := directories.profiles(directory):
        chosen, reason = files[-1], f"the latest of {len(files)} profile(s)"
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
