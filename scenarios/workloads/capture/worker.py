"""The process that runs the user's code: a request comes in, and a folder of files goes out."""

import gzip
import json
import os
import pickle
import sys
from dataclasses import asdict
from pathlib import Path

from hlosim.hlo.errors import HlosimError
from hlosim.scenarios.compilers import xla
from hlosim.scenarios.compilers.inputs import Watcher, fingerprint
from hlosim.scenarios.compilers.process import FORCED
from hlosim.scenarios.compilers.records import (
    BEFORE_CSE,
    CAPTURE_FORMAT,
    FAILURE,
    MANIFEST,
    SCHEDULED,
    Request,
)
from hlosim.scenarios.workloads.capture import user_code


def _capture(request: Request, out: Path) -> None:
    watcher = Watcher()
    # Before the compiler starts, since a script often sets its flags as it is imported.
    function = user_code.load_function(request)
    os.environ.update(FORCED)
    devices = xla.compile_only_devices(request.topology)
    lowered = user_code.lower(function, list(devices), request)
    inputs = watcher.stop()
    compiled = xla.compile_lowered(lowered, request.topology, devices, out)
    modules = {}
    for name, text in ((SCHEDULED, compiled.scheduled), (BEFORE_CSE, compiled.before_cse)):
        if text is not None:
            (out / name).write_bytes(gzip.compress(text.encode(), compresslevel=6, mtime=0))
            modules[name] = fingerprint(out / name)
    manifest = {
        "format": CAPTURE_FORMAT,
        "target": f"{request.file}:{request.function}",
        "hardware": request.topology.label,
        "modules": modules,
        "placement": compiled.placement,
        "xla_memory": compiled.xla_memory,
        "notes": compiled.notes,
        "inputs": asdict(inputs),
    }
    (out / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def main() -> None:
    out = Path(sys.argv[1])
    try:
        _capture(pickle.load(sys.stdin.buffer), out)
    except HlosimError as error:
        (out / FAILURE).write_text(str(error), encoding="utf-8", errors="backslashreplace")
    os._exit(0)  # without waiting for threads that the user's code left running


if __name__ == "__main__":
    main()
