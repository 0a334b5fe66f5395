"""What `hlosim capture` says and writes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hlosim.hlo.units import bytes_text
from hlosim.reports.folders import OutFolder
from hlosim.reports.summaries.summary import Summary
from hlosim.scenarios.compilers.records import BEFORE_CSE, CAPTURE_FORMAT, MANIFEST
from hlosim.scenarios.workloads.capture import Capture


def capture_dict(found: Capture) -> dict[str, Any]:
    return {"format": CAPTURE_FORMAT, **asdict(found)}


def write_capture(found: Capture, folder: Path) -> Capture:
    """Copy a capture out of the cache, and give the copy."""
    copies = {
        key: folder / path.name
        for key in ("scheduled", "before_cse")
        if (path := getattr(found, key))
    }
    copy = Capture(**asdict(found) | copies)
    files = {path.name: getattr(found, key).read_bytes() for key, path in copies.items()}
    files[MANIFEST] = json.dumps(capture_dict(copy), default=str).encode()
    out = OutFolder(folder, inputs=[found.scheduled])
    earlier = [BEFORE_CSE] if out.earlier_record(MANIFEST).get("before_cse") else []
    out.write(files, stale=out.written_with(MANIFEST, earlier))
    return copy


def summarise_capture(found: Capture, target: str, hardware: str) -> Summary:
    lines = [f"The scheduled module: {found.scheduled}"]
    if found.before_cse:
        lines.append(f"The module before CSE: {found.before_cse}")
    if peak := found.xla_memory.get("peak_memory_in_bytes"):
        lines.append(f"XLA's peak memory is {bytes_text(peak)}.")
    lines.append(f"Next: hlosim run {found.scheduled} --hardware {hardware}")
    origin = " (from the cache)" if found.was_cached else ""
    return Summary(f"{target} for {hardware}{origin}", lines, [], found.notes)
