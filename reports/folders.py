"""The folder that `--out` names: what may be written there, and what has gone stale."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.running.journal import JOURNAL_NAME

REPORT_FILES = ("report.html", "result.json")
RUN_FILES = (*REPORT_FILES, "trace.json", "profile.pbtxt", "roofline.svg")
POINTS_FILES = (*REPORT_FILES, "points.csv", JOURNAL_NAME)
"""What each kind of command may write, plots aside, to be checked before it starts."""

# The files of one answer are written within moments. One that is later has been edited.
_WRITTEN_TOGETHER_SECONDS = 2


@dataclass(frozen=True)
class OutFolder:
    """A folder to write in, with the command's own inputs, which are never replaced or removed."""

    path: Path
    inputs: Sequence[Path] = ()

    def check(self, names: Iterable[str]) -> None:
        """Refuse what cannot be written. Call it before the work, so that none of that is lost."""
        files = [self.path / name for name in names]
        try:
            existing = _nearest_existing(self.path)
            longest = os.pathconf(existing, "PC_NAME_MAX") if hasattr(os, "pathconf") else 255
        except OSError as error:
            raise self._refusal(error) from None
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise SettingError(
                f"cannot write in {existing}. Give --out a folder that you can write to."
            )
        for file in files:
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

    def write(self, files: Mapping[str, bytes], stale: Collection[str] = ()) -> list[str]:
        """Write the files, remove those of `stale` that they do not replace, and list the new."""
        self.check(files)
        drafts = {name: self.path / f".{os.getpid()}.{n}.part" for n, name in enumerate(files)}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                drafts[name].write_bytes(content)
            for name, draft in drafts.items():
                draft.replace(self.path / name)
            for name in stale:
                if name not in files and not self._is_input(self.path / name):
                    (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            for draft in filter(os.path.exists, drafts.values()):
                draft.unlink()
            raise self._refusal(error) from None
        return list(files)

    def earlier_record(self, name: str) -> dict[str, Any]:
        """Read a JSON file that hlosim wrote here before. It is empty if there is no such file."""
        try:
            content = json.loads((self.path / name).read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return content if isinstance(content, dict) and "format" in content else {}

    def written_with(self, record: str, names: Iterable[str]) -> list[str]:
        """Pick the files that are here and have not been changed since `record` was written."""
        return [
            name
            for name in names
            if (file := self.path / name).is_file()
            and file.stat().st_mtime - (self.path / record).stat().st_mtime
            <= _WRITTEN_TOGETHER_SECONDS
        ]

    def _is_input(self, file: Path) -> bool:
        # `new/../t.csv` does not exist yet, but will once the folder has been made.
        real = Path(os.path.realpath(file))
        present = filter(os.path.exists, self.inputs)
        return os.path.exists(real) and any(map(real.samefile, present))  # noqa: PTH110

    def _refusal(self, error: OSError) -> SettingError:
        return SettingError(f"cannot write to {self.path}: {error.strerror}. Choose another --out.")


def hardware_file(out: Path) -> Path:
    """Name the file that a calibration goes in: `out`, or one inside it if it is a folder."""
    is_folder = not out.suffix or os.path.isdir(out)  # noqa: PTH112 (a long name must not raise)
    return out / "hardware.yaml" if is_folder else out


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.absolute().parents) if each.exists())
