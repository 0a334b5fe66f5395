"""Reads what a user gives: a file as bytes or text, packed or not, and limits on resources."""

import gzip
import io
import json
import lzma
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from hlosim.hlo.support.errors import ParseError, SettingError, suggest

MAX_TEXT_BYTES = 1 << 30
MAX_XZ_BYTES = 1 << 28
"""xz packs 7,000 bytes into one and unpacks slowly, so it is stopped sooner."""
_CHUNK_BYTES = 1 << 24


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


def environment_limit(variable: str, default: float) -> float:
    """Read a limit on time or memory from an environment variable."""
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise SettingError(f"{variable} is `{text}`. Give a number above 0.")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size, str(path))
            return read_stream(file, str(path))
    except FileNotFoundError:
        raise missing_file(path) from None
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}.") from None


def read_stream(stream: IO[bytes] | gzip.GzipFile, source: str) -> bytes:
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
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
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
        return read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), source)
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
