"""Writes files so that a reader, or a crash, never meets half of one."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write every file under a temporary name, and only then rename them all, in order."""
    drafts = {file: file.with_name(f".{os.getpid()}.{n}.part") for n, file in enumerate(contents)}
    try:
        for file, draft in drafts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[file])
        for file, draft in drafts.items():
            draft.replace(file)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
