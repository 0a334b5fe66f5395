"""What `hlosim capture` says and writes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hlosim.hlo.units import bytes_text
from hlosim.reports.files import write_files
from hlosim.reports.summaries.summary import Summary
from hlosim.scenarios.compilers.records import CAPTURE_FORMAT
from hlosim.scenarios.workloads.capture import Capture


def capture_dict(found: Capture) -> dict[str, Any]:
    return {"format": CAPTURE_FORMAT, **asdict(found)}


def write_capture(found: Capture, folder: Path) -> Capture:
    """Copies it out of the cache."""
    copies = {
        key: folder / path.name
        for key in ("scheduled", "before_cse")
        if (path := getattr(found, key))
    }
    copy = Capture(**asdict(found) | copies)
    files = {path.name: getattr(found, key).read_bytes() for key, path in copies.items()}
    write_files(
        folder, files | {"capture.json": json.dumps(capture_dict(copy), default=str).encode()}
    )
    return copy


def summarise_capture(found: Capture, target: str, hardware: str) -> Summary:
    lines = [f"The scheduled module: {found.scheduled}"]
    lines += [f"The module before CSE: {found.before_cse}"] * bool(found.before_cse)
    if peak := found.xla_memory.get("peak_memory_in_bytes"):
        lines.append(f"XLA's peak memory is {bytes_text(peak)}.")
    lines.append(f"Next: hlosim run {found.scheduled} --hardware {hardware}")
    return Summary(
        f"{target} for {hardware}" + " (from the cache)" * found.was_cached, lines, [], found.notes
    )
