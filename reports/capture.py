"""What `hlosim capture` says and writes."""

import shlex
from dataclasses import replace
from pathlib import Path

from hlosim.hlo.support.units import bytes_text
from hlosim.reports.folders import OutFolder
from hlosim.reports.summaries.summary import Summary
from hlosim.scenarios.compilers.records import MANIFEST
from hlosim.scenarios.studies.captures import Captured


def copied_to(found: Captured, folder: Path) -> Captured:
    """Give the capture with the paths that its modules have in a folder."""
    before_cse = found.before_cse and folder / found.before_cse.name
    scheduled = folder / found.scheduled.name
    return replace(found, scheduled=scheduled, before_cse=before_cse, folder=folder)


def write_capture(found: Captured, folder: Path) -> list[Path]:
    files = {path.name: path.read_bytes() for path in (found.scheduled, found.before_cse) if path}
    record = copied_to(found, folder).to_dict()
    names = OutFolder(folder, [found.scheduled], MANIFEST).write_with_record(record, files)
    return [folder / name for name in names]


def summarise_capture(found: Captured) -> Summary:
    lines = [f"The scheduled module: {found.scheduled}"]
    if found.before_cse:
        lines.append(f"The module before CSE: {found.before_cse}")
    if peak := found.xla_memory.get("peak_memory_in_bytes"):
        lines.append(f"XLA's peak memory is {bytes_text(peak)}.")
    source = [str(found.scheduled), "--hardware", found.hardware]
    if found.folder:
        lines.append(f"The folder {found.folder} is a source too, and remembers the hardware.")
        source = [str(found.folder)]
    command = shlex.join(["hlosim", "run", *source])
    origin = " (from the cache)" if found.was_cached else ""
    return Summary(
        f"{found.target} for {found.hardware}{origin}", lines, [], found.notes, {"Next": command}
    )
