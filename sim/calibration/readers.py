"""Tells which kind of timings each file holds, and has each read."""

import re
from collections.abc import Sequence
from pathlib import Path

from hlosim.hlo.errors import SettingError
from hlosim.hlo.text.files import decode_text, load_module, read_bytes, unzipped
from hlosim.hlo.text.other_formats import is_binary_proto
from hlosim.sim.calibration.nccl_logs import is_nccl_output, read_nccl
from hlosim.sim.calibration.samples import (
    Timings,
)
from hlosim.sim.calibration.tables import read_csv
from hlosim.sim.calibration.traced_timings import read_trace
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.sizing import device_count

_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')


def read_texts(paths: Sequence[Path]) -> dict[Path, str | None]:
    """Read each file's text. A profile in binary form, or a directory of them, has none."""
    return {path: None if path.is_dir() else _text(path) for path in paths}


def _text(path: Path) -> str | None:
    data = unzipped(read_bytes(path), str(path))
    return None if is_binary_proto(data, path.name) else decode_text(data, str(path))


def read_timings(
    texts: dict[Path, str | None], collective: str | None, hardware: Hardware
) -> Timings:
    """Read every file. The other arguments stand in for what a log or a table leaves out."""
    others = {
        path: text
        for path, text in texts.items()
        if text is not None and not _JSON_START.match(text)
    }
    traces = [path for path in texts if path not in others]
    modules = [path for path, text in others.items() if re.search("HloModule|ENTRY", text)]
    if len(modules) != len(traces):
        raise SettingError("give each module with its trace: hlosim calibrate MODULE TRACE.")
    timings = Timings()
    for path, text in others.items():
        if path in modules:
            found = read_trace(load_module(path), traces[modules.index(path)], hardware)
        elif is_nccl_output(text):
            found = read_nccl(text, path, collective, device_count(hardware))
        else:
            found = read_csv(text, path, _gpus_per_node(hardware))
        if not found.samples:
            raise SettingError(
                f"{path} holds no timings that hlosim can use. Check that it is whole."
            )
        timings.samples += found.samples
        timings.launch_gaps += found.launch_gaps
        timings.notes += found.notes
        timings.gpu_models |= found.gpu_models
    return timings


def _gpus_per_node(hardware: Hardware) -> int | None:
    size = hardware.size or ()
    return size[1] if hardware.chip.kind == "gpu" and len(size) == 2 else None
