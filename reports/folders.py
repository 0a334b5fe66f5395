"""The folder that `--out` names: what may be written there, and which old files are removed."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.writing import write_atomically
from hlosim.reports import ownership

RESULT = "result.json"
TUNED_PROFILES = "profile-*.pbtxt"
"""The profiles that `tune` leaves. They are never removed, since a job's script may name one."""


@dataclass(frozen=True)
class OutFolder:
    """A folder to write in. Only hlosim's own, unchanged files are ever replaced or removed."""

    path: Path
    inputs: Sequence[Path] = ()
    """The command's inputs, which stay even if hlosim wrote them."""
    record: str = RESULT
    """The file that says which files are hlosim's."""

    def check(self, names: Collection[str]) -> None:
        """Refuse what cannot be written. Call it before the work, so that none of that is lost."""
        self._check_paths(names)
        self._check_owner(names, self._own_files())

    def write_with_record(
        self, content: Mapping[str, Any], files: Mapping[str, bytes]
    ) -> list[str]:
        """Write the files and their record, which also holds `content`."""
        return self.write({**files, self.record: ownership.record_of(content, files)})

    def write(self, files: Mapping[str, bytes]) -> list[str]:
        """Write files, the record last, and remove what is left of the earlier ones."""
        self._check_paths(files)
        old, new = self._own_files(), {n: ownership.digest(data) for n, data in files.items()}
        # A file that is right already needs no writing, whoever put it there.
        changed = [name for name in files if not ownership.has_hash(self._real / name, new[name])]
        self._check_owner(changed, old)
        stale = [
            self.path / name
            for name in old.keys() - files.keys()
            if not fnmatch(name, TUNED_PROFILES) and not self._is_input(self.path / name)
        ]
        # If this is interrupted, the pending list tells the next command which files are hlosim's.
        pending = ownership.pending_file(self.path / self.record)
        contents = {pending: json.dumps({"files": [*old.items(), *new.items()]}).encode()}
        contents |= {self.path / name: files[name] for name in changed}
        try:
            write_atomically(contents)
            for file in (*stale, pending):
                file.unlink(missing_ok=True)
        except OSError as error:
            raise self._refusal(error) from None
        return list(files)

    @property
    def _real(self) -> Path:
        """The folder itself. `new/..` does not exist yet, but will once `new` has been made."""
        return Path(os.path.realpath(self.path))

    def _own_files(self) -> dict[str, str]:
        """Give the name and hash of each file that hlosim wrote and nobody has changed."""
        record = self._real / self.record
        own = ownership.own_files(record)
        if record.name in own or not os.path.lexists(record):
            return own
        from hlosim.reports.legacy_folders import unchanged_files

        return unchanged_files(record) | own

    def _check_paths(self, names: Iterable[str]) -> None:
        try:
            existing = _nearest_existing(self.path)
            longest = os.pathconf(existing, "PC_NAME_MAX") if hasattr(os, "pathconf") else 255
        except OSError as error:
            raise self._refusal(error) from None
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise SettingError(
                f"cannot write in {existing}. Give --out a folder that you can write to."
            )
        for file in (self.path / name for name in names):
            if any(len(os.fsencode(part)) > longest for part in file.parts):
                raise SettingError(
                    f"a name in --out is over the limit of {longest} bytes. Choose a shorter one."
                )
            if self._is_input(file):
                raise SettingError(
                    f"--out would overwrite {file}, which is an input. Choose another --out."
                )
            if os.path.isdir(file):  # noqa: PTH112 (`Path.is_dir` raises for some bad paths)
                raise SettingError(f"cannot write {file}, which is a folder. Choose another --out.")

    def _check_owner(self, names: Iterable[str], own: Collection[str]) -> None:
        others = [
            str(self.path / name)
            for name in names
            if name not in own and os.path.lexists(self._real / name)
        ]
        if others:
            has, them = ("have", "them") if others[1:] else ("has", "it")
            raise SettingError(
                f"--out would overwrite {', '.join(others)}, which hlosim has no record of "
                f"writing, or which {has} been changed since. Move or delete {them}, or choose "
                "another --out."
            )

    def _is_input(self, file: Path) -> bool:
        real = Path(os.path.realpath(file))
        present = filter(os.path.exists, self.inputs)
        return os.path.exists(real) and any(map(real.samefile, present))  # noqa: PTH110

    def _refusal(self, error: OSError) -> SettingError:
        return SettingError(f"cannot write to {self.path}: {error.strerror}. Choose another --out.")


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())
