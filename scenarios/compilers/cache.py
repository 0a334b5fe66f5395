"""The cache of compiles: a folder for each request, and in it one for each state of its inputs."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers import process
from hlosim.scenarios.compilers.inputs import Inputs, digest, fingerprint
from hlosim.scenarios.compilers.keys import capture_key, compile_key
from hlosim.scenarios.compilers.outdated import is_outdated
from hlosim.scenarios.compilers.records import (
    BEFORE_CSE,
    CAPTURE_FORMAT,
    MANIFEST,
    SCHEDULED,
    Capture,
    Delivery,
    Program,
    Request,
)

# A change to how the worker compiles the same program needs a new number here.
_COMPILE_FORMAT = 2
_WORKER = f"{__package__}.worker"


def cache_folder() -> Path:
    if chosen := os.environ.get("HLOSIM_CACHE"):
        return Path(chosen).expanduser().absolute()
    return user_cache_path("hlosim", appauthor=False).absolute()


def captures_of(
    request: Request,
    delivery: Delivery,
    versions: Mapping[str, str],
    environment: Mapping[str, str],
    needs_before_cse: bool = False,
) -> "Entries":
    key = digest(capture_key(request, delivery, versions, environment))
    folder = cache_folder() / f"captures-{CAPTURE_FORMAT}" / key
    return Entries(folder, environment, partial(is_outdated, request, needs_before_cse))


def compiled(program: Program, delivery: Delivery, versions: Mapping[str, str]) -> Capture:
    """Give what the compiler makes of a module, compiling it only if the cache lacks that."""
    key = digest(compile_key(program, delivery, versions))
    entries = Entries(cache_folder() / f"compiles-{_COMPILE_FORMAT}" / key, {})
    variables = process.neutral_environment()
    return entries.find_or_make(partial(process.run_worker, _WORKER, program, delivery, variables))


class Entries:
    """The results that the cache holds for one request, compiler and set of flags."""

    def __init__(
        self,
        folder: Path,
        environment: Mapping[str, str],
        is_outdated: Callable[[Capture, Inputs], bool] = lambda capture, inputs: False,
    ) -> None:
        self._is_outdated = is_outdated
        self._folder = folder
        self._environment = environment

    def find_or_make(self, make: Callable[[Path], None]) -> Capture:
        """Give the entry that still holds, or else the one that `make` writes in a folder."""
        if found := self.find():
            return found
        with self.draft() as draft:
            make(draft)
            return self.keep(draft)

    def find(self) -> Capture | None:
        with self._explained():
            entries = sorted(self._folder.glob("[!.]*"))
        for entry in entries:
            manifest = _manifest(entry)
            if manifest and manifest["inputs"].are_unchanged(self._environment):
                found = _capture(entry, manifest, was_cached=True)
                if manifest["revision"] or not self._is_outdated(found, manifest["inputs"]):
                    return found
        return None

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Make an empty folder that `find` does not see, and that one rename can publish."""
        with self._explained():
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=self._folder.parent))
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def keep(self, draft: Path) -> Capture:
        manifest = _manifest(draft)
        if manifest is None:
            raise SettingError(f"the capture in {self._folder} was cut off. Check the free space.")
        entry = self._folder / digest(repr((manifest["inputs"], manifest["revision"])))
        if entry.exists() and not _manifest(entry):
            shutil.rmtree(entry, ignore_errors=True)
        with self._explained():
            self._folder.mkdir(exist_ok=True)
            try:
                draft.rename(entry)
            except OSError:
                if not _manifest(entry):  # otherwise another process was first
                    raise
        return _capture(entry, manifest, was_cached=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SettingError(
                f"cannot use the cache in {cache_folder()}: {error.strerror}. "
                "Set HLOSIM_CACHE to a folder that you can write to."
            ) from None


def _manifest(entry: Path) -> dict[str, Any] | None:
    """Read an entry's manifest. A damaged entry gives None, and is then captured again."""
    try:
        content = json.loads((entry / MANIFEST).read_bytes())
        is_whole = content["format"] == CAPTURE_FORMAT and all(
            fingerprint(entry / name) == was for name, was in content["modules"].items()
        )
        manifest = {key: content[key] for key in ("modules", "placement", "xla_memory", "notes")}
        manifest |= {key: content.get(key) for key in ("revision", "argument_elements")}
        return manifest | {"inputs": Inputs(**content["inputs"])} if is_whole else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _capture(entry: Path, manifest: Mapping[str, Any], was_cached: bool) -> Capture:
    placement = manifest["placement"]
    return Capture(
        argument_elements=manifest["argument_elements"],
        scheduled=entry / SCHEDULED,
        before_cse=entry / BEFORE_CSE if BEFORE_CSE in manifest["modules"] else None,
        placement=tuple(map(tuple, placement)) if placement else None,
        xla_memory=manifest["xla_memory"],
        was_cached=was_cached,
        notes=manifest["notes"],
    )
