"""Finds and decodes the text of a module: a file, gzip or not, a dump directory, or `-`."""

import codecs
import gzip
import os
import sys
import zlib
from pathlib import Path

from hlosim.hlo.errors import ParseError, SettingError, suggest
from hlosim.hlo.ir import Module
from hlosim.hlo.text.parser import parse_module

HOW_TO_DUMP = (
    "Dump one with XLA_FLAGS='--xla_dump_to=DIR' and give hlosim that directory, or save "
    "jax.jit(f).lower(*args).compile().as_text()."
)

# Of the files that XLA dumps for one program, the ones that can be simulated, best first.
_DUMP_PATTERNS = ("*after_optimizations.txt", "*after_spmd*.txt", "*before_optimizations.txt")


def load_module(source: str | os.PathLike[str]) -> Module:
    if str(source) == "-":
        return parse_bytes(sys.stdin.buffer.read(), "standard input")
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
    if not text.strip():
        raise ParseError(f"{source or 'the text'} is empty. {HOW_TO_DUMP}")
    if "func.func" in text and "HloModule" not in text:
        raise ParseError(
            f"{source or 'the text'} is StableHLO, and hlosim reads HLO. {HOW_TO_DUMP}"
        )
    return parse_module(text.removeprefix("\ufeff"), source)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise missing_file(path) from None
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}.") from None


def missing_file(path: Path) -> SettingError:
    siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = suggest(path.name, siblings)
    return SettingError(
        f"there is no file {path}. {hint if hint.endswith('?') else 'Check the path.'}"
    )


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, or UTF-16 with its byte-order mark, as PowerShell writes."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ParseError(
            f"{source}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None


def unzipped(data: bytes, source: str) -> bytes:
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error):
        raise ParseError(f"{source}: the gzip data is damaged or cut off. Copy it again.") from None


def parse_bytes(data: bytes, source: str) -> Module:
    data = unzipped(data, source)
    if source.endswith((".pb", ".pb.gz")):
        raise ParseError(f"{source} is a binary proto, and hlosim reads HLO text. {HOW_TO_DUMP}")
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
