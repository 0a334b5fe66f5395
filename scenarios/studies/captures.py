"""The answer of `capture`."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hlosim.scenarios.compilers.records import CAPTURE_FORMAT, Capture
from hlosim.sim.answers import Answer


@dataclass(frozen=True, repr=False)
class Captured(Capture, Answer):
    """A capture, with the function and the hardware as the user named them."""

    target: str
    hardware: str

    def __repr__(self) -> str:
        return f"<Captured {Path(self.target).name} for {self.hardware}>"

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim capture --json` prints."""
        content = {part.name: getattr(self, part.name) for part in fields(Capture)}
        return {"format": CAPTURE_FORMAT, **json.loads(json.dumps(content, default=str))}
