"""The process that finishes a module, and what it shares with the one that captures."""

import faulthandler
import gzip
import json
import os
import pickle
import resource
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers import xla
from hlosim.scenarios.compilers.inputs import Inputs, fingerprint
from hlosim.scenarios.compilers.records import (
    BEFORE_CSE,
    CAPTURE_FORMAT,
    FAILURE,
    FILES,
    MANIFEST,
    REQUEST,
    SCHEDULED,
    STACK,
    WORKER_REVISION,
    Delivery,
    Program,
    Topology,
)


def serve(work: Callable[[Any, Delivery, Path], None]) -> None:
    """Do the work that is asked for in the folder on the command line, and end the process."""
    out = Path(sys.argv[1])
    _end_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # XLA aborts on a mistyped flag
    request, delivery = pickle.loads((out / REQUEST).read_bytes())
    with tempfile.TemporaryDirectory(dir=out) as files, (out / STACK).open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGUSR1, stack, chain=True)  # and then it ends the process
        delivery = _with_files(delivery, Path(files))
        add_variables(delivery)
        try:
            work(request, delivery, out)
        except HlosimError as error:
            (out / FAILURE).write_text(str(error), encoding="utf-8", errors="backslashreplace")
    os._exit(0)  # without waiting for threads that the user's code left running


def add_variables(delivery: Delivery) -> None:
    """Put the flags last in their variables, where they prevail."""
    for name, text in delivery.variables.items():
        if not (earlier := os.environ.get(name, "")).endswith(text):
            os.environ[name] = f"{earlier} {text}".strip()


def write_entry(
    compiled: xla.Compiled,
    inputs: Inputs,
    target: str,
    topology: Topology,
    out: Path,
    argument_elements: int | None = None,
) -> None:
    modules = {}
    for name, text in ((SCHEDULED, compiled.scheduled), (BEFORE_CSE, compiled.before_cse)):
        if text is not None:
            (out / name).write_bytes(gzip.compress(text.encode(), compresslevel=6, mtime=0))
            modules[name] = fingerprint(out / name)
    manifest = {
        "format": CAPTURE_FORMAT,
        "revision": WORKER_REVISION,
        "target": target,
        "hardware": topology.label,
        "modules": modules,
        "placement": compiled.placement,
        "xla_memory": compiled.xla_memory,
        "argument_elements": argument_elements,
        "notes": compiled.notes,
        "inputs": asdict(inputs),
    }
    (out / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def _with_files(delivery: Delivery, folder: Path) -> Delivery:
    for name, content in delivery.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    def placed(values: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value.replace(FILES, str(folder)) if isinstance(value, str) else value
            for name, value in values.items()
        }

    return Delivery(placed(delivery.variables), placed(delivery.options))


def _end_with_parent() -> None:
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _finish(program: Program, delivery: Delivery, out: Path) -> None:
    devices = xla.compile_only_devices(program.topology)
    compiled = xla.compile_program(program, devices, delivery.options, out)
    write_entry(compiled, Inputs(), program.text.partition("\n")[0][:200], program.topology, out)


if __name__ == "__main__":
    serve(_finish)
