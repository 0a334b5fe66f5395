"""The files and environment variables that the user's code read, and whether they have changed."""

import hashlib
import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

_LARGEST_HASHED = 2**26


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def fingerprint(path: Path) -> str | None:
    """Hash a file's content. A missing file gives None, since its arrival is a change too."""
    try:
        if not path.is_file():
            return None
        status = path.stat()
        if status.st_size > _LARGEST_HASHED:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    except OSError:
        return None


@dataclass
class Inputs:
    """The files and environment variables that the user's code read, with their digests."""

    files: dict[str, str | None] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """Each variable is kept as a digest, since its value may be a secret."""

    def are_unchanged(self, environment: Mapping[str, str]) -> bool:
        return all(
            digest(repr(environment.get(name))) == was for name, was in self.variables.items()
        ) and all(fingerprint(Path(name)) == was for name, was in self.files.items())


class Watcher:
    """Notes each input as it is first read, so that an edit during a long compile counts."""

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self.inputs = Inputs()
        self._is_on = True
        at_start, watcher = dict(os.environ), self

        class Watched(os._Environ[str]):
            def __getitem__(self, name: str) -> str:
                # `os.get_exec_path` tries a name in bytes too, and expects the TypeError.
                if watcher._is_on and isinstance(name, str) and name not in ignored:
                    watcher.inputs.variables[name] = digest(repr(at_start.get(name)))
                return super().__getitem__(name)

        os.environ.__class__ = Watched
        sys.addaudithook(self._on_event)

    def stop(self) -> Inputs:
        self._is_on = False
        return self.inputs

    def _on_event(self, event: str, details: tuple[Any, ...]) -> None:
        if event != "open" or not self._is_on:
            return
        given, _, flags = details
        if isinstance(given, int) or flags & (os.O_WRONLY | os.O_CREAT):
            return
        name = os.fsdecode(given)
        if name.endswith(".pyc"):
            with suppress(ValueError):
                name = source_from_cache(name)
        path = Path(name).absolute()
        name = str(path)
        if name not in self.inputs.files and not name.startswith(("/proc/", "/sys/", "/dev/")):
            self.inputs.files[name] = None  # first, because the next line opens it too
            self.inputs.files[name] = fingerprint(path)
