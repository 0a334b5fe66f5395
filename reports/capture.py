"""What `hlosim capture` says and writes."""

import json
import shlex
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from hlosim.hlo.support.units import bytes_text
from hlosim.reports.folders import OutFolder
from hlosim.reports.summaries.summary import Summary
from hlosim.scenarios.compilers.records import CAPTURE_FORMAT, MANIFEST
from hlosim.scenarios.workloads.capture import Capture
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
        content = {each.name: getattr(self, each.name) for each in fields(Capture)}
        return {"format": CAPTURE_FORMAT, **json.loads(json.dumps(content, default=str))}


def write_capture(found: Captured, folder: Path) -> Captured:
    """Copy a capture out of the cache, and give the copy."""
    copies: dict[str, Any] = {
        key: folder / path.name
        for key in ("scheduled", "before_cse")
        if (path := getattr(found, key))
    }
    copy = replace(found, **copies)
    files = {path.name: getattr(found, key).read_bytes() for key, path in copies.items()}
    OutFolder(folder, [found.scheduled], MANIFEST).write_with_record(copy.to_dict(), files)
    return copy


def summarise_capture(found: Captured) -> Summary:
    lines = [f"The scheduled module: {found.scheduled}"]
    if found.before_cse:
        lines.append(f"The module before CSE: {found.before_cse}")
    if peak := found.xla_memory.get("peak_memory_in_bytes"):
        lines.append(f"XLA's peak memory is {bytes_text(peak)}.")
    command = shlex.join(["hlosim", "run", str(found.scheduled), "--hardware", found.hardware])
    origin = " (from the cache)" if found.was_cached else ""
    return Summary(
        f"{found.target} for {found.hardware}{origin}", lines, [], found.notes, {"Next": command}
    )
