"""Detects which kind of timings each file holds, and calls its reader."""

import re
from collections.abc import Sequence
from pathlib import Path

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.reading import decode_text, read_bytes, unzipped
from hlosim.hlo.support.words import counted
from hlosim.hlo.text.files import load_module
from hlosim.hlo.text.other_formats import is_binary_proto, is_xplane
from hlosim.sim.calibration.nccl_logs import is_nccl_output, read_nccl
from hlosim.sim.calibration.nccl_reports import is_nccl_report, read_nccl_report
from hlosim.sim.calibration.samples import TimedCollective, Timings
from hlosim.sim.calibration.tables import read_csv
from hlosim.sim.calibration.traced_timings import read_trace
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.sizing import device_count

Texts = dict[Path, str | None]
TracedModules = dict[Path, tuple[Module, Path]]
"""By the path of each module: the module, and the path of its trace."""

_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')


def read_texts(paths: Sequence[Path]) -> Texts:
    """Read each file's text. A profile in binary form, or a directory of them, has none."""
    return {path: None if path.is_dir() else _text(path) for path in paths}


def _text(path: Path) -> str | None:
    data = unzipped(read_bytes(path), str(path))
    return None if is_binary_proto(data, path.name) else decode_text(data, str(path))


def traced_modules(texts: Texts) -> TracedModules:
    """Find the modules among the files, each with its trace."""
    modules = [
        path
        for path, text in texts.items()
        if (_is_hlo_proto(path) if text is None else _is_module(text))
    ]
    traces = [path for path, text in texts.items() if path not in modules and _is_trace(text)]
    return _with_modules(traces, modules)


def is_log_or_table(text: str | None) -> bool:
    return text is not None and not _is_trace(text) and not _is_module(text)


def read_timings(
    texts: Texts, traced: TracedModules, collective: str | None, hardware: Hardware
) -> Timings:
    """Read every file. The other arguments stand in for what a log or a table leaves out."""
    timings, devices = Timings(), device_count(hardware)
    tables = {
        path: text for path, text in texts.items() if text is not None and is_log_or_table(text)
    }
    alone: list[Path] = []
    for path in [*tables, *traced]:
        if path in traced:
            found = read_trace(*traced[path], hardware)
        elif is_nccl_report(tables[path]):
            found = read_nccl_report(tables[path], path, collective, devices)
        elif is_nccl_output(tables[path]):
            found = read_nccl(tables[path], path, collective, devices)
        else:
            found = read_csv(tables[path], path, _gpus_per_node(hardware))
        if not found.samples:
            raise SettingError(
                f"{path} holds no timings that hlosim can use. Check that it is whole."
            )
        usable = [
            sample
            for sample in found.samples
            if not (isinstance(sample, TimedCollective) and sample.is_within_one_device(hardware))
        ]
        if left_out := len(found.samples) - len(usable):
            alone.append(path)
            found.notes.append(f"{path}: left out {counted(left_out, 'timing')} of one rank alone.")
        if path in tables:
            timings.benchmarked += (s for s in usable if isinstance(s, TimedCollective))
        timings.samples += usable
        timings.launch_gaps += found.launch_gaps
        timings.notes += found.notes
        timings.gpu_models |= found.gpu_models
    if alone and not timings.samples:
        raise SettingError(
            f"in {alone[0]}, each group has one rank, which times no transfer. Time two GPUs or "
            "more. If mpirun started nccl-tests and each process is rank 0, build it with MPI=1."
        )
    return timings


def _is_trace(text: str | None) -> bool:
    return text is None or bool(_JSON_START.match(text) and not is_nccl_report(text))


def _is_module(text: str) -> bool:
    return not _JSON_START.match(text) and bool(re.search("HloModule|ENTRY", text))


def _is_hlo_proto(path: Path) -> bool:
    return not path.is_dir() and not is_xplane(unzipped(read_bytes(path), str(path)), path.name)


def _with_modules(traces: list[Path], modules: list[Path]) -> TracedModules:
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
