"""Finished points, written as they come, so that an interrupted sweep resumes."""

import json
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from hlosim.hlo.errors import SettingError
from hlosim.sim.result import Result

JOURNAL_FORMAT = 1
JOURNAL_NAME = "unfinished.jsonl"


class Journal:
    """A line for each point, under a key for all that decided its result."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL_NAME
        self.results: dict[str, Result] = {}
        self.versions: dict[str, str] = {}
        self._version = version("hlosim")
        self._own: set[str] = set()
        for line in self._lines():
            try:
                entry = json.loads(line)
                if entry["format"] > JOURNAL_FORMAT:
                    raise SettingError(
                        f"{self.path} is from a newer hlosim. Upgrade, or choose another --out."
                    )
                self.results[entry["key"]] = Result.from_dict(entry["result"])
                self.versions[entry["key"]] = entry["hlosim"]
            except (ValueError, LookupError, TypeError):
                continue  # cut off as it was written, so that point runs again

    def claim(self, keys: list[str]) -> dict[int, Result]:
        """Mark these points as this sweep's, and give those already finished, by number."""
        self._own.update(keys)
        return {n: self.results[key] for n, key in enumerate(keys) if key in self.results}

    def notes(self, keys: list[str]) -> list[str]:
        versions = [self.versions[key] for key in keys if key in self.versions]
        older = sorted(set(versions) - {self._version})
        by = f" Some are by hlosim {', '.join(older)}: delete the file to run them again." * bool(
            older
        )
        return (
            [f"Resumed: {len(versions)} point(s) were in {JOURNAL_NAME}.{by}"] if versions else []
        )

    def add(self, key: str, result: Result) -> None:
        entry = {
            "format": JOURNAL_FORMAT,
            "hlosim": self._version,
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
        draft = self.path.with_name(f".{JOURNAL_NAME}.{os.getpid()}")
        # The results are written by now, and points left behind do no harm.
        with suppress(OSError):
            if not kept:
                self.path.unlink(missing_ok=True)
                return
            try:
                draft.write_bytes(b"".join(b"\n" + line for line in kept))
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def _lines(self) -> list[bytes]:
        return self.path.read_bytes().splitlines() if self.path.is_file() else []

    def _is_foreign(self, line: bytes) -> bool:
        try:
            return json.loads(line)["key"] not in self._own
        except (ValueError, LookupError, TypeError):
            return False  # torn, so of use to nobody
