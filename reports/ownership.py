"""Tells the files that hlosim wrote, and that nobody has changed since, from all others.

A folder's record, such as `result.json`, lists the hash of each file that came with it. The record
and a hardware file also hold their own hash, which is their seal.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

SEAL = "own_sha256"
BLANK_SEAL = "0" * 64
_SEAL_VALUE = re.compile(rf'{SEAL}"?: "?([0-9a-f]{{64}})'.encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def sealed(content: bytes) -> bytes:
    """Fill in a file's seal: the hash that the file has while the seal is blank."""
    *_, place = _SEAL_VALUE.finditer(content)
    before, after = content[: place.start(1)], content[place.end(1) :]
    return before + digest(before + BLANK_SEAL.encode() + after).encode() + after


def record_of(content: Mapping[str, Any], files: Mapping[str, bytes]) -> bytes:
    """Make the record of an answer and of the files that come with it."""
    hashes = {name: digest(data) for name, data in files.items()}
    record = {**content, "files": hashes, SEAL: BLANK_SEAL}
    return sealed(json.dumps(record, indent=2, default=str).encode() + b"\n")


def pending_file(record: Path) -> Path:
    """Name the list that vouches for old and new files alike while they are being exchanged."""
    return record.with_name(f".{digest(record.name.encode(errors='replace'))[:8]}.hlosim-pending")


def own_files(record: Path) -> dict[str, str]:
    """Give the hash of each file beside a record, itself included, that is as hlosim wrote it."""
    content = content_of(record)
    vouched = list(json_object(content_of(pending_file(record))).get("files", ()))
    if _SEAL_VALUE.search(content) and sealed(content) == content:
        files = json_object(content).get("files", {})
        vouched += [(record.name, digest(content)), *files.items()]
    return {
        name: expected
        for name, expected in vouched
        if name == Path(name).name and has_hash(record.parent / name, expected)
    }


def content_of(file: Path) -> bytes:
    """Read a plain file. Anything else, such as a link, is not hlosim's and gives nothing."""
    with suppress(OSError):
        if _is_plain(file):
            return file.read_bytes()
    return b""


def json_object(content: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def has_hash(file: Path, expected: str) -> bool:
    with suppress(OSError):
        if _is_plain(file):
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest() == expected
    return False


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()
