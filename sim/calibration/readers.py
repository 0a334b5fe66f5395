"""Tells which kind of timings each file holds, and has each read."""

import re
from collections.abc import Sequence
from pathlib import Path

from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.hlo.text.files import decode_text, load_module, read_bytes, unzipped
from hlosim.hlo.text.other_formats import is_binary_proto, is_xplane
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
    modules = [path for path, text in others.items() if re.search("HloModule|ENTRY", text)]
    protos = [path for path, text in texts.items() if text is None and _is_hlo_proto(path)]
    traces = [path for path in texts if path not in others and path not in protos]
    paired = _with_modules(traces, [path for path in texts if path in modules + protos])
    timings = Timings()
    for path in [*others, *(each for each in paired if each not in others)]:
        text = others.get(path, "")
        if path in paired:
            found = read_trace(*paired[path], hardware)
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


def _is_hlo_proto(path: Path) -> bool:
    return not path.is_dir() and not is_xplane(unzipped(read_bytes(path), str(path)), path.name)


def _with_modules(traces: list[Path], modules: list[Path]) -> dict[Path, tuple[Module, Path]]:
    """Pair modules and traces in order. Where no module is given, an xplane brings its own."""
    if len(modules) == len(traces):
        pairs = zip(modules, traces, strict=True)
        return {path: (load_module(path), trace) for path, trace in pairs}
    if modules or not all(each.is_dir() or _text(each) is None for each in traces):
        raise SettingError("give each module with its trace: hlosim calibrate MODULE TRACE.")
    loaded = ((load_module(trace), trace) for trace in traces)
    return {Path(module.source): (module, trace) for module, trace in loaded}


def _gpus_per_node(hardware: Hardware) -> int | None:
    size = hardware.size or ()
    return size[1] if hardware.chip.kind == "gpu" and len(size) == 2 else None
