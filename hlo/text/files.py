"""Finds and decodes the text of a module: a file, gzip or not, a dump directory, or `-`."""

import codecs
import gzip
import io
import os
import sys
import zlib
from pathlib import Path
from typing import IO

from hlosim.hlo.errors import ParseError, SettingError, located, suggest
from hlosim.hlo.ir import Module
from hlosim.hlo.text.other_formats import HOW_TO_DUMP, binary_complaint, text_complaint
from hlosim.hlo.text.parser import parse_module
from hlosim.hlo.text.surroundings import module_texts

MAX_TEXT_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 24

# Of the files that XLA dumps for one program, the ones that can be simulated, best first.
_DUMP_PATTERNS = ("*after_optimizations.txt", "*after_spmd*.txt", "*before_optimizations.txt")


def load_module(source: str | os.PathLike[str]) -> Module:
    if str(source) == "-":
        return parse_bytes(_read_all(sys.stdin.buffer, "standard input"), "standard input")
    path = as_path(source)
    if not path.is_dir():
        return parse_bytes(read_bytes(path), str(path))
    chosen, rivals = _choose_in_dump(path)
    module = load_module(chosen)
    module.notes.append(
        f"Chose {chosen.name}, the largest of {rivals} such module(s) in the directory. "
        "Name a file to choose another."
    )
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
    lines_above, largest = max(found, key=lambda each: len(each[1]))
    try:
        module = parse_module("\n" * lines_above + largest, source)
    except ParseError as error:
        if complaint := text_complaint(largest):
            raise ParseError(f"{source or 'the text'} {complaint}") from None
        if "parameter(" not in text and "HloModule" not in text:
            raise ParseError(f"{error} Is this an HLO module? {HOW_TO_DUMP}") from None
        raise
    if len(found) > 1:
        module.notes.append(
            f"Chose `{module.name}` on line {lines_above + 1}, the largest of {len(found)} modules "
            "in the text. Save another in a file of its own to choose it."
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
    """In pieces, because a pipe or gzip data does not tell its size beforehand."""
    chunks, size = [], 0
    while chunk := stream.read(_CHUNK_BYTES):
        size += len(chunk)
        _check_size(size, source)
        chunks.append(chunk)
    return b"".join(chunks)


def _check_size(size: int, source: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise ParseError(
            f"{source} is over the limit of {MAX_TEXT_BYTES / 2**30:g} GiB of text. Give one "
            "module alone, dumped without --xla_dump_large_constants."
        )


def missing_file(path: Path) -> SettingError:
    siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = suggest(path.name, siblings)
    return SettingError(
        f"there is no file {path}. {hint if hint.endswith('?') else 'Check the path.'}"
    )


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, or UTF-16 with its byte-order mark, as PowerShell writes. Any line ending will do."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-16" if is_wide else "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ParseError(
            f"{source}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None


def unzipped(data: bytes, source: str) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return _read_all(gzip.GzipFile(fileobj=io.BytesIO(data)), source)
    except (OSError, EOFError, zlib.error):
        raise ParseError(f"{source}: the gzip data is damaged or cut off. Copy it again.") from None


def parse_bytes(data: bytes, source: str) -> Module:
    data = unzipped(data, source)
    if complaint := binary_complaint(data, source):
        raise ParseError(f"{source} {complaint}")
    return parse_text(decode_text(data, source), source)


def _choose_in_dump(directory: Path) -> tuple[Path, int]:
    """A dump holds many tiny programs beside the one that matters, which is the largest."""
    for pattern in _DUMP_PATTERNS:
        if files := sorted([*directory.glob(pattern), *directory.glob(f"{pattern}.gz")]):
            return max(files, key=lambda each: each.stat().st_size), len(files)
    raise SettingError(
        f"{directory} holds no file named like {_DUMP_PATTERNS[0]}. Name the module's own file. "
        f"{HOW_TO_DUMP}"
    )
