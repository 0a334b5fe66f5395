"""Completed points, written as they come, so that an interrupted sweep resumes."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from hlosim import hlo, scenarios, schedules, sim
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.words import counted
from hlosim.hlo.support.writing import write_atomically
from hlosim.sim.result import Result

JOURNAL_FORMAT = 1
JOURNAL_NAME = "unfinished.jsonl"
_ENTRY_START = b'{"format": '


@cache
def model_digest() -> str:
    """Hash the code and the presets that compute a result.

    Unlike a version number, this changes with the model whether or not anybody remembers it.
    """
    digest = hashlib.sha256()
    for layer in (hlo, schedules, sim, scenarios):
        folder = Path(layer.__path__[0])
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.yaml")]):
            digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


class Journal:
    """A file with a line for each completed point, keyed by all the input that decided its result.

    Each line also names the model that computed it, and only this model's points are used.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL_NAME
        self.results: dict[str, Result] = {}
        self._by_other_models: set[str] = set()
        self._model = model_digest()
        self._version = version("hlosim")
        self._own: set[str] = set()
        lines = self._lines()
        is_journal = self.path.is_file() and (not lines or any(map(_is_entry, lines)))
        if os.path.lexists(self.path) and not is_journal:
            raise SettingError(
                f"finished points would be kept in {self.path}, which hlosim did not write. Move "
                "or delete it, or choose another --out."
            )
        for line in lines:
            try:
                entry = json.loads(line)
                if entry["format"] > JOURNAL_FORMAT:
                    raise SettingError(
                        f"{self.path} is from a newer hlosim. Upgrade, or choose another --out."
                    )
                if entry.get("model") == self._model:
                    self.results[entry["key"]] = Result.from_dict(entry["result"])
                else:
                    self._by_other_models.add(entry["key"])
            except (ValueError, LookupError, TypeError):
                continue  # cut off as it was written, so that point runs again

    def claim(self, keys: list[str]) -> dict[int, Result]:
        """Mark these points as this sweep's, and give those already simulated, by number."""
        self._own.update(keys)
        return {n: self.results[key] for n, key in enumerate(keys) if key in self.results}

    @property
    def claimed(self) -> list[str]:
        return list(self._own)

    def notes(self, keys: list[str]) -> list[str]:
        """Say how many of these points are resumed, and how many have to be run again."""
        notes = []
        if resumed := sum(key in self.results for key in keys):
            notes.append(f"Resumed: {counted(resumed, 'point')} from {JOURNAL_NAME}.")
        if outdated := sum(k in self._by_other_models and k not in self.results for k in keys):
            notes.append(
                f"Run again: {counted(outdated, 'point')} in {JOURNAL_NAME} came from another "
                "version of hlosim's model."
            )
        return notes

    def add(self, key: str, result: Result) -> None:
        entry = {
            "format": JOURNAL_FORMAT,
            "hlosim": self._version,
            "model": self._model,
            "key": key,
            "result": result.to_dict(),
        }
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(
                    f"\n{json.dumps(entry)}"
                )  # the break first, in case the last line is torn
        except OSError as error:
            raise SettingError(
                f"cannot write {self.path}: {error.strerror}. Choose another --out."
            ) from None

    def discard(self) -> None:
        """Remove this sweep's points. Any others belong to a sweep that may yet resume."""
        kept = [line for line in self._lines() if self._is_foreign(line)]
        # The results are written by now, and points left behind do no harm.
        with suppress(OSError):
            if kept:
                write_atomically({self.path: b"".join(b"\n" + line for line in kept)})
            else:
                self.path.unlink(missing_ok=True)

    def _lines(self) -> list[bytes]:
        content = self.path.read_bytes() if os.path.isfile(self.path) else b""  # noqa: PTH113
        return [line for line in content.splitlines() if line.strip(b"\0")]

    def _is_foreign(self, line: bytes) -> bool:
        if not _is_entry(line):
            return True  # the user's
        try:
            return json.loads(line)["key"] not in self._own
        except (ValueError, LookupError, TypeError):
            return False  # torn, so of use to nobody


def _is_entry(line: bytes) -> bool:
    """Say whether a line is one of a journal's, even if it was cut off as it was written."""
    return _ENTRY_START.startswith(line[: len(_ENTRY_START)])
