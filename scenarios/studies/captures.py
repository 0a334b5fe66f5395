"""The answer of `capture`."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from hlosim.scenarios.compilers.records import CAPTURE_FORMAT, Capture
from hlosim.scenarios.settings.sources import hardware_files
from hlosim.sim.answers import Answer
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware


@dataclass(frozen=True, repr=False)
class Captured(Capture, Answer):
    """A capture, with the function and the hardware as the user named them."""

    target: str
    hardware: str
    described_hardware: Hardware | None = field(default=None, kw_only=True)
    folder: Path | None = field(default=None, kw_only=True)
    """Where `--out` has put the modules and their record."""

    def __repr__(self) -> str:
        return f"<Captured {Path(self.target).name} for {self.hardware}>"

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim capture --json` prints."""
        content = {part.name: getattr(self, part.name) for part in fields(Capture)}
        content["hardware"] = self._portable_hardware()
        return {"format": CAPTURE_FORMAT, **json.loads(json.dumps(content, default=str))}

    def _portable_hardware(self) -> str | dict[str, Any]:
        """Give a preset's name, or else all the figures, since a file may be left behind."""
        described = self.described_hardware
        if not described or (
            described.name == described.preset
            and not hardware_files(self.hardware)
            and load_hardware(self.hardware) == described
        ):
            return self.hardware
        return described.model_dump(mode="json", exclude={"extends"})
